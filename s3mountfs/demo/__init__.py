"""What `s3mountfs demo` runs: a local S3 server, sample datasets, and a tour that mounts and reads them."""
