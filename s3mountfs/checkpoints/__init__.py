"""Uploads files and folders, and finds the newest complete folder through a mount."""
