"""Typed failures. A message names the cause and, where there is one, the cure."""


class S3MountError(Exception):
    """Base of every failure that s3mountfs reports."""


class ConfigError(S3MountError):
    """An option, config file or source is not valid."""


class MountError(S3MountError):
    """Mounting or unmounting failed, or a mount does not answer."""


class ManifestError(S3MountError):
    """A manifest is broken or past a limit."""


class ArchiveError(S3MountError):
    """An archive or one of its members is cut or corrupt."""


class StoreError(S3MountError):
    """The store refused a request, and asking again would not help."""


class NotFound(StoreError):
    """The bucket, object or path does not exist."""


class AccessDenied(StoreError):
    """Credentials are missing or refused, or lack a permission."""


class ObjectChanged(StoreError):
    """The version that was being read has been replaced or deleted."""


class CheckpointError(StoreError):
    """An upload would harm or mix a checkpoint, or it is in doubt which one is the latest."""


class Unavailable(StoreError):
    """The store kept failing until the retry deadline."""


def printable(text: str) -> str:
    """Escape whatever could forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
