"""Chunks to cache, ways to damage a cache directory, and a disk that fills up."""

import os
import random
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import pytest

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.disk import DiskCache
from s3mountfs.model import ObjectRef, Priority
from tests.support.helpers import random_bytes
from tests.support.messages import Request
from tests.support.server import FaultyS3

ENDPOINT = "http://127.0.0.1:1"
DAMAGE = ("delete", "empty", "cut", "flip", "zero", "scramble")
RELEASED_CACHE = Path(__file__).parents[1] / "released/1fa0a89/cache"
Opener = Callable[..., DiskCache]


def chunk(name: str, size: int, part: int = 0) -> ChunkWrite:
    key = ChunkKey(ObjectRef("bucket", name), "etag", part * size, (part + 1) * size)
    return ChunkWrite(key, random_bytes(size, f"{name}/{part}"), Priority.DEMAND)


def chunks(count: int, size: int, name: str = "a") -> list[ChunkWrite]:
    return [chunk(f"{name}{number}", size) for number in range(count)]


def fill(cache: DiskCache, chunks: Sequence[ChunkWrite]) -> int:
    return sum(cache.write(chunks))


def hits(cache: DiskCache, chunks: Sequence[ChunkWrite]) -> int:
    """How many of the chunks the cache serves. Wrong bytes fail the test."""
    found = 0
    for each in chunks:
        data = cache.read(each.key, 0, len(each.data))
        if data is not None and bytes(data) != each.data:
            raise AssertionError(f"wrong bytes for {each.key}")
        found += data is not None
    return found


def side_file(cache_dir: Path, folder: str, number: int, size: int = 0) -> Path:
    """Add a copy of a released parsed manifest or archive index, padded to `size`."""
    (sample,) = (RELEASED_CACHE / folder).iterdir()
    path = cache_dir / folder / f"{number:032x}{sample.suffix}"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(sample.read_bytes().ljust(size, b"\0"))
    return path


def access_checks(s3: FaultyS3) -> list[str]:
    """The keys of the GETs of one byte, by which a mount asks whether it may read what others cached."""
    return [request.key for request in s3.requests("GET") if _is_access_check(request)]


def fetches(s3: FaultyS3) -> list[str]:
    """The keys of all other GETs."""
    return [request.key for request in s3.requests("GET") if not _is_access_check(request)]


def _is_access_check(request: Request) -> bool:
    return request.headers.get("range") == "bytes=0-0" and "if-match" in request.headers


def du(folder: Path) -> int:
    total = 0
    for path in (folder, *folder.rglob("*")):
        with suppress(FileNotFoundError):
            total += path.lstat().st_blocks * 512
    return total


def damage(path: Path, harm: str, seed: int = 0) -> None:
    """Do one of `DAMAGE` to a file, in place, so that those who hold it open see it too."""
    choose, content = random.Random(seed), bytearray(path.read_bytes())
    if harm == "delete":
        path.unlink()
    elif harm in ("empty", "cut"):
        os.truncate(path, choose.randrange(len(content) or 1) if harm == "cut" else 0)
    else:
        for at in choose.sample(range(len(content)), min(len(content), 20)):
            content[at] ^= 1 << choose.randrange(8)
        size = len(content)
        with path.open("r+b") as file:
            file.write({"flip": content, "zero": bytes(size), "scramble": choose.randbytes(size)}[harm])


@contextmanager
def small_disk(parent: Path, size: int) -> Iterator[Path]:
    """A tmpfs in a mount namespace of its own, which takes no root and goes when its process does."""
    (path := parent / "disk").mkdir()
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && cd "$0" && echo mounted && exec cat'
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    with subprocess.Popen([*unshare, "sh", "-c", script, path], stdin=PIPE, stdout=PIPE) as holder:
        if not holder.stdout.readline():
            pytest.fail("Cannot mount a tmpfs. Allow user namespaces, or run this test as root.")
        yield Path(f"/proc/{holder.pid}/cwd")
