"""The side of those who want a mount: starting it, joining it, and leaving it."""
