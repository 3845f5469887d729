"""Writing to a bucket, beside the mount."""
