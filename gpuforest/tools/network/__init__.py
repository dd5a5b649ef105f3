"""Gene regulatory networks, by GRNBoost2 or GENIE3: a regression for each target gene."""
