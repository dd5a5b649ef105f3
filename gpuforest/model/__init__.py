"""The trained trees as node arrays, the file that holds a model, and its migrations."""
