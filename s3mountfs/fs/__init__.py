"""The filesystem, whichever driver serves it."""
