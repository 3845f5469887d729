"""Small things that many tests need."""

import errno
import os
import random
import subprocess
import sys
import textwrap
import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

KiB = 1024
MiB = 1024 * KiB
T = TypeVar("T")


def random_bytes(size: int, seed: int | str = 0) -> bytes:
    return random.Random(seed).randbytes(size)


class Digest(NamedTuple):
    size: int
    crc: int


def digest(data: bytes) -> Digest:
    """Compare these: pytest would take minutes to explain how two large byte strings differ."""
    return Digest(len(data), zlib.crc32(data))


def open_uncached(path: Path) -> BinaryIO:
    """Open a file and drop its pages from the kernel's cache, so that reads reach the mount."""
    file = path.open("rb")
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return file


def wait_until(condition: Callable[[], T], timeout: float = 30, every: float = 0.02) -> T:
    """Poll until the condition gives a true value, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not true after {timeout} s")
        time.sleep(every)
    return value


def eventually(
    action: Callable[[], T], despite: Collection[int] = (errno.EIO, errno.ESTALE), timeout: float = 20
) -> T:
    """Repeat an action for as long as it fails with one of these errno values."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in despite or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def read_tree(root: Path) -> dict[str, bytes]:
    """Every file below `root`, by relative path. A folder that fails is an error, unlike in os.walk."""

    def fail(error: OSError) -> None:
        raise error

    paths = (Path(folder, name) for folder, _, names in os.walk(root, onerror=fail) for name in names)
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


@contextmanager
def listings_of(folder: Path, pause: float = 0) -> Iterator[set[tuple[str, ...]]]:
    """All that a reader sees who lists the folder over and over during the block, and ignores errors."""
    seen: set[tuple[str, ...]] = set()
    stop = threading.Event()

    def watch() -> None:
        while not stop.wait(pause):
            with suppress(OSError):
                seen.add(tuple(os.listdir(folder)))

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join(30)


@contextmanager
def fails_with(*numbers: int) -> Iterator[None]:
    """The block must raise an OSError with one of these errno values."""
    expected = " or ".join(errno.errorcode[number] for number in numbers)
    try:
        yield
    except OSError as error:
        if error.errno not in numbers:
            raise AssertionError(f"expected {expected}, got {error!r}") from error
    else:
        raise AssertionError(f"expected {expected}, but nothing failed")


def run_python(code: str, *arguments: object, timeout: float = 90) -> str:
    """Run code in a new interpreter, which must succeed, and return what it printed.

    Use it for mmap: a page fault holds the GIL, which the S3 server in this process needs in order to answer.
    """
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
    assert result.returncode == 0, f"status {result.returncode}\n{result.stderr}"
    return result.stdout.strip()
