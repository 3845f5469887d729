"""The local side of an upload: which files it takes, and that they stay as they are."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import xxhash

from s3mountfs.checkpoints.records import is_bookkeeping
from s3mountfs.errors import ConfigError, StoreError
from s3mountfs.model import GIB, MIB, join

MAX_SIZE = 10_000 * 5 * GIB
"""S3's most parts, each of the largest size."""


class LocalFile:
    """A file that must stay as it is while it is read, or the object would mix two states of it."""

    def __init__(self, path: str) -> None:
        if os.path.islink(path) and not os.path.exists(path):
            raise ConfigError(
                f"{path!r} is a link to {os.readlink(path)!r}, which does not exist. "
                "Upload a list of the files without it, or point it at a file."
            )
        with reading(path):
            status = os.stat(path)
            self.path = _absolute(path)
        if not stat.S_ISREG(status.st_mode):
            raise ConfigError(f"{path!r} is not a regular file. Only files and folders can be uploaded.")
        if status.st_size > MAX_SIZE:
            raise ConfigError(f"{path!r} is larger than an object can be. Split it.")
        with reading(path):
            os.close(os.open(path, os.O_RDONLY))
        self.size = status.st_size
        self.mtime_ns = status.st_mtime_ns
        self.written = status.st_ctime_ns
        """When it took its present state. Unlike the mtime, a copy cannot bring this along."""
        self._state = _state(status)

    def _blocks(self) -> Iterator[bytes]:
        self.check_unchanged()
        with reading(self.path), open(self.path, "rb") as file:
            while file.tell() < self.size and (block := file.read(MIB)):
                yield block
        self.check_unchanged()

    def content(self) -> bytes:
        return b"".join(self._blocks())

    def digest(self, check_not_stopped: Callable[[], None]) -> str:
        digest = xxhash.xxh3_128()
        for block in self._blocks():
            check_not_stopped()
            digest.update(block)
        return f"xxh3-128:{digest.hexdigest()}"

    def check_unchanged(self) -> None:
        try:
            unchanged = _state(os.stat(self.path)) == self._state
        except FileNotFoundError:
            raise StoreError(
                f"{self.path!r} was deleted or moved before its upload had finished. If save_total_limit, "
                "save_top_k or the like removes old checkpoints, raise that limit, or wait for each upload."
            ) from None
        except OSError:
            unchanged = False
        if not unchanged:
            raise _changed(self.path)


class LocalFolder:
    """The contents of one folder, or several files and folders that each keep their name."""

    def __init__(self, paths: Sequence[str], *, keep_names: bool) -> None:
        self._roots: dict[str, str] = {}
        for path in paths:
            with reading(path):
                name = os.path.basename(os.path.abspath(path)) if keep_names else ""
                if name in self._roots:
                    raise ConfigError(f"Two of the files are named {name!r}. Upload the folder above them.")
                self._roots[name] = _absolute(path)
        self.files = {name: LocalFile(path) for name, path in self._find()}
        if not self.files:
            raise ConfigError(f"There are no files in {list(paths)!r}. Upload them once they are saved.")

    def check_unchanged(self) -> None:
        for file in self.files.values():
            file.check_unchanged()
        for name, path in self._find():
            if name not in self.files:
                raise _changed(os.path.dirname(path))

    def _find(self) -> Iterator[tuple[str, str]]:
        for name, path in self._roots.items():
            yield from _walk(name, path, ())


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Keeps a local failure from being taken for one of the network."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot read {path!r}: {error.strerror}.") from None


def _walk(name: str, path: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each file's name in the upload, and its path. Links are followed, since a bucket has none."""
    if not os.path.isdir(path):
        if not is_bookkeeping(name):  # A copy out of a mount brings an old marker along.
            yield name, path
        return
    if (real := os.path.realpath(path)) in above:
        raise ConfigError(f"{path!r} is a link to a folder that holds it. Remove the link.")
    with reading(path):
        children = sorted(os.listdir(path))
    for child in children:
        yield from _walk(join(name, child), os.path.join(path, child), (*above, real))


def _absolute(path: str) -> str:
    # The program may change its directory during the upload. abspath would misread "link/..".
    if not path:
        raise ConfigError("The path to upload is empty. Name a file or a folder.")
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _state(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino


def _changed(path: str) -> StoreError:
    return StoreError(f"{path!r} changed during the upload. Upload it once it is complete.")
