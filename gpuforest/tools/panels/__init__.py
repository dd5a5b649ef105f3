"""Marker panels, by the method of NS-Forest: the fewest genes that define each cluster."""
