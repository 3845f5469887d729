"""What `s3mountfs cache` does to a cache directory, with failures put in the user's options."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from s3mountfs.cache.disk import directory, limit
from s3mountfs.errors import ConfigError, S3MountError, printable


def report(cache_dir: Path) -> dict[str, Any]:
    """The keys are those of `s3mountfs cache info --json`, and are stable."""
    with _explained("read", cache_dir):
        files = {
            "chunks": directory.chunk_files(cache_dir),
            **{name: directory.side_files(cache_dir, (name,)) for name in directory.SIDE_FOLDERS},
        }
        parts = {name: {"count": len(each), "bytes": directory.size_of(each)} for name, each in files.items()}
        parts["chunks"]["count"] = directory.count_chunks(cache_dir)
        size = sum(part["bytes"] for part in parts.values())
        return {
            "directory": str(cache_dir),
            "format": directory.FORMAT,
            "bytes": size,
            **parts,
            "free_bytes": limit.free_space(cache_dir),
            "default_limit": limit.default_limit(cache_dir, size, limit.is_on_network(cache_dir)),
        }


def clear(cache_dir: Path) -> int:
    """Returns the bytes freed."""
    with _explained("clear", cache_dir):
        return directory.clear(cache_dir)


@contextmanager
def _explained(verb: str, cache_dir: Path) -> Iterator[None]:
    where = printable(str(cache_dir))
    try:
        if cache_dir.exists() and not cache_dir.is_dir():
            raise ConfigError(f"{where} is not a directory. Check --cache-dir.")
        yield
    except PermissionError:
        raise S3MountError(
            f"Cannot {verb} the cache in {where}: permission denied. Run as its owner."
        ) from None
    except OSError as error:
        raise S3MountError(f"Cannot {verb} the cache in {where}: {error.strerror or error}.") from None
