"""A fitted model, from its `Description`, as the model of another library."""
