"""The process that serves a mount: its parts, its life cycle and its control channel."""
