"""The cache directory as a whole: who may use it, what in it is ours, and how much that takes."""

import errno
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from s3mountfs.cache.disk.files import PAGE, OpenFile, discard, footprint
from s3mountfs.cache.disk.index import MAGIC, Index, IndexGone
from s3mountfs.cache.disk.segments import SEGMENT_NAME
from s3mountfs.control import find_mount
from s3mountfs.errors import ConfigError, printable
from s3mountfs.files import PRIVATE

FORMAT = 1
CHUNKS = f"chunks-v{FORMAT}"
SIDE_FOLDERS = ("manifests", "archives")
"""Hold parsed manifests and archive indexes, which other layers write and can make again."""
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)

_CHUNK_FILE = re.compile(rf"index|index\.new|ledger|{SEGMENT_NAME.pattern}")
_HASH = "[0-9a-f]{32}"
_SIDE_FILES = {
    "manifests": (
        re.compile(rf"{_HASH}\.sqlite|\.{_HASH}\.sqlite\.\w{{8}}"),
        b"TABLE blocks (number INTEGER",
    ),
    "archives": (re.compile(rf"{_HASH}\.(index|{_HASH})"), b"s3mountfs archive index "),
}
"""By folder: the names of our files and of 2b44ca2's drafts, and what their first page holds."""
_DRAFT = re.compile(rf"\.{_HASH}\.(sqlite|index)\.[0-9a-f]{{16}}\.tmp")


class CacheFile(NamedTuple):
    changed: float
    size: int
    path: Path


def prepare(directory: Path) -> None:
    """Create the directory, and make sure that no other user can read or plant cached data."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    status = _owned(directory)
    if status.st_mode & 0o077:
        if _holds_only_ours(directory):
            directory.chmod(0o700)
        elif status.st_mode & 0o022:  # It has other uses, so its mode is not ours to change.
            raise _unusable(directory, "other users can write to it")
    (directory / CHUNKS).mkdir(0o700, exist_ok=True)
    if (directory / CHUNKS).is_symlink():
        raise _unusable(directory, f"{CHUNKS} in it is a symbolic link")
    status = _owned(directory / CHUNKS)
    if not _is_our_chunk_folder(directory / CHUNKS):
        raise _unusable(directory, f"{CHUNKS} in it holds files that s3mountfs did not write")
    if status.st_mode & 0o077:
        (directory / CHUNKS).chmod(0o700)


def check(directory: Path) -> None:
    """Prepare the directory, or say why it won't do. A full disk is no reason: that may pass."""
    if find_mount(directory):
        raise _unusable(directory, "it lies on an s3mountfs mount")
    try:
        prepare(directory)
    except FileExistsError:
        raise _unusable(directory, "a file is in the way") from None
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise _unusable(directory, str(error.strerror).lower()) from None


def count_chunks(directory: Path) -> int:
    names = (file.path.name for file in chunk_files(directory))
    segments = {int(name[:8], 16) for name in names if SEGMENT_NAME.fullmatch(name)}
    try:
        return Index(directory / CHUNKS / "index").count(segments)
    except IndexGone:
        return 0


def size_of(files: list[CacheFile]) -> int:
    return sum(file.size for file in files)


def chunk_files(directory: Path) -> list[CacheFile]:
    folder = directory / CHUNKS
    return _files(folder, _CHUNK_FILE) if _is_our_chunk_folder(folder) else []


def side_files(directory: Path, folders: tuple[str, ...] = SIDE_FOLDERS) -> list[CacheFile]:
    files = []
    for folder in folders:
        name, signature = _SIDE_FILES[folder]
        files += [file for file in _files(directory / folder, name) if signature in _first_page(file.path)]
        files += _files(directory / folder, _DRAFT)
    return files


def prune_side_files(directory: Path, allowance: int) -> int:
    """Delete what can never fit, then the oldest. Returns what is left, with the folders' own size."""
    files = sorted(side_files(directory), key=lambda file: (file.size > allowance, -file.changed))
    total = size_of(files)
    while total > allowance:
        oldest = files.pop()
        oldest.path.unlink(missing_ok=True)  # Not emptied first: a mount may be using it.
        total -= oldest.size
    for folder in (".", CHUNKS, *SIDE_FOLDERS):
        with suppress(FileNotFoundError):
            total += footprint(os.stat(directory / folder))
    return total


def clear(directory: Path) -> int:
    """Delete all that is ours, and return its size. Running mounts carry on with an empty cache."""
    files = side_files(directory)
    for file in files:
        file.path.unlink(missing_ok=True)
    if _is_folder(directory / CHUNKS):
        with OpenFile(directory / CHUNKS, os.O_DIRECTORY).locked():
            for file in chunk_files(directory):
                discard(file.path)
                files.append(file)
    return size_of(files)


def _holds_only_ours(directory: Path) -> bool:
    if not set(os.listdir(directory)) <= {CHUNKS, *SIDE_FOLDERS}:
        return False
    present = {path for folder in SIDE_FOLDERS for path in (directory / folder).glob("*")}
    return present <= {file.path for file in side_files(directory)}


def _is_our_chunk_folder(folder: Path) -> bool:
    """The index's header says so. Where that is damaged, all files with our names have our mode."""
    if _first_page(folder / "index").startswith(MAGIC) or not _is_folder(folder):
        return True
    for name in filter(_CHUNK_FILE.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):
            if os.lstat(folder / name).st_mode != stat.S_IFREG | PRIVATE:
                return False
    return True


def _first_page(path: Path) -> bytes:
    try:
        file = OpenFile(path, os.O_RDONLY | os.O_NONBLOCK)
        return os.pread(file.fd, PAGE, 0)
    except OSError:
        return b""


def _files(folder: Path, ours: re.Pattern[str]) -> list[CacheFile]:
    files = []
    with suppress(FileNotFoundError):
        for name in filter(ours.fullmatch, os.listdir(folder) if _is_folder(folder) else ()):
            with suppress(FileNotFoundError):
                status = os.lstat(folder / name)
                if stat.S_ISREG(status.st_mode):
                    files.append(CacheFile(status.st_mtime, footprint(status), folder / name))
    return files


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _owned(directory: Path) -> os.stat_result:
    status = directory.stat()
    if status.st_uid != os.geteuid():
        raise _unusable(directory, f"it belongs to another user (uid {status.st_uid})")
    return status


def _unusable(directory: Path, cause: str) -> ConfigError:
    return ConfigError(
        f"Cannot keep the cache in {printable(str(directory))}: {cause}. "
        "Give --cache-dir a new directory of its own, or turn the disk cache off with --cache-size 0."
    )
