"""Tars and zips: what they hold, and how to read one member by range."""

from s3mountfs.archives.names import is_archive_name

__all__ = ["is_archive_name"]
