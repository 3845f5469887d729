"""This machine: what it needs in order to mount, and its mountpoints."""
