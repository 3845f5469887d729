"""What to fetch or list next."""
