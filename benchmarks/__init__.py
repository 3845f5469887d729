"""s3mountfs beside its peers, on a simulated store. Run `python -m benchmarks --help`."""
