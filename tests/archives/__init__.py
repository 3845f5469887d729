"""Tar and zip files as folders."""
