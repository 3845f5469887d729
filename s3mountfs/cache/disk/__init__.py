"""The disk cache: checksummed chunks in a directory that processes share. docs/formats.md has the format.

cache      DiskCache, the interface; turns every failure into a miss
reader     reads and verifies records, without a lock
writer     reserves, writes and publishes them, beside other writers
extent     the records of one write, and where each lies
space      the limit: what is free, eviction, and the index's growth
limit      the default limit
admission  whether a chunk may displace cached data
index, segments, records   the three formats on the disk
directory, direct, files   the file system beneath them
"""

from s3mountfs.cache.disk.cache import DiskCache

__all__ = ["DiskCache"]
