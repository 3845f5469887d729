"""Mounts made from a list of objects."""
