"""Which cell types respond most to a condition, by the method of Augur."""
