"""Names, listings and attributes."""
