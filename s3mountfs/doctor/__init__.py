"""The checks of `s3mountfs doctor`, on this machine and on a bucket."""
