"""The views whose names come from a catalog."""
