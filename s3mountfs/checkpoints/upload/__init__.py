"""Copies a file or a folder to a bucket, at once or in the background."""
