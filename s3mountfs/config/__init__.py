"""The settings of a mount. Flags, variables, YAML keys and Python options all come from `Settings`."""

from s3mountfs.config.settings import OPTIONS, Settings
from s3mountfs.config.source import parse_object_uri, parse_source

__all__ = ["OPTIONS", "Settings", "parse_object_uri", "parse_source"]
