"""How promptly the disk cache opens when it holds a million chunks.

python -m benchmarks.cache_start [--chunks N] [--directory DIR]
"""

import argparse
import json
import os
import random
import tempfile
import time
from pathlib import Path

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.disk import DiskCache
from s3mountfs.model import GIB, ObjectRef, Priority

ENDPOINT = "http://127.0.0.1"
CHUNK_SIZE = 100
BATCH = 128
LOOKUPS = 10_000


def key_of(number: int) -> ChunkKey:
    return ChunkKey(
        ObjectRef("bucket", f"train/{number // 1000:04}/{number}.jpg"), f"{number:032x}", 0, CHUNK_SIZE
    )


def data_of(number: int) -> bytes:
    return str(number).encode().ljust(CHUNK_SIZE)


def fill(directory: Path, chunks: int) -> None:
    cache = DiskCache(directory, GIB, ENDPOINT)
    for first in range(0, chunks, BATCH):
        numbers = range(first, min(first + BATCH, chunks))
        if not all(cache.write([ChunkWrite(key_of(n), data_of(n), Priority.DEMAND) for n in numbers])):
            raise RuntimeError("the cache turned chunks away; is the disk full?")
    cache.close()


def drop_from_page_cache(directory: Path) -> None:
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(directory: Path, chunks: int) -> dict[str, float]:
    """Fill a fresh cache below `directory`, and open it again as after a reboot."""
    sample = random.Random(0).choices(range(chunks), k=LOOKUPS)
    keys = list(map(key_of, sample))
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        began = time.perf_counter()
        fill(Path(scratch), chunks)
        fill_seconds = time.perf_counter() - began
        drop_from_page_cache(Path(scratch))

        began = time.perf_counter()
        cache = DiskCache(Path(scratch), GIB, ENDPOINT)
        opened = time.perf_counter()
        cache.read(keys[0], 0, CHUNK_SIZE)
        first_read = time.perf_counter()
        if any(cache.read(key_of(number), 0, CHUNK_SIZE) != data_of(number) for number in sample):
            raise RuntimeError("a cached chunk was lost or wrong")
        checked = time.perf_counter()
        found = sum(key in cache for key in keys)
        looked_up = time.perf_counter()
        cache.close()
    return {
        "fill_seconds": fill_seconds,
        "open_seconds": opened - began,
        "first_read_seconds": first_read - opened,
        "lookup_microseconds": (looked_up - checked) / found * 1e6,
        "disk_bytes": cache.used(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chunks", type=int, default=1_000_000)
    parser.add_argument("--directory", type=Path, default=Path(tempfile.gettempdir()))
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.directory, arguments.chunks), indent=2))
