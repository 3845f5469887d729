"""What `s3mountfs index` runs: writing an index of a prefix, and comparing one with the bucket."""
