"""The processes of a mount: how they start, talk, die and end."""
