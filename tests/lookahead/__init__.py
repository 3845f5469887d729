"""What a mount fetches before it is asked."""
