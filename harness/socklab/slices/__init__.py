"""Decides whether and how trials are cut into slices, so that cases can take turns."""
