"""The view of a bucket as it is now, learned from LIST and HEAD."""
