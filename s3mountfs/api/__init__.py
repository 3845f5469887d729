"""The functions that `s3mountfs` exports. Importing them has to stay cheap, as DataLoader workers do it."""
