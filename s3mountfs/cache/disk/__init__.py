"""The disk tier: checksummed chunks in a directory that processes share. docs/cache.md has the format."""

from s3mountfs.cache.disk.tier import DiskCache

__all__ = ["DiskCache"]
