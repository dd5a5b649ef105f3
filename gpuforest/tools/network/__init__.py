"""Gene regulatory networks, by GENIE3: a regression forest for each target gene."""
