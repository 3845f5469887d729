"""Tells our mounts which files a program is about to read."""
