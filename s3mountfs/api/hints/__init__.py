"""Tells a mount which files are about to be read. Off our mounts this does nothing."""
