"""The CPU time that the disk cache takes for each chunk, in microseconds, the kernel's share included.

python -m benchmarks.cache_cpu [--directory DIR]
"""

import argparse
import json
import mmap
import random
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.disk import DiskCache
from s3mountfs.model import KIB, MIB, ObjectRef, Priority

LIMIT = 4096 * MIB
FILLED = 200 * MIB
BATCH_BYTES = 15 * MIB


def measure(directory: Path, size: int) -> dict[str, float]:
    memory = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
    memory[:] = random.Random(0).randbytes(size)
    keys = [
        ChunkKey(ObjectRef("bucket", f"train/{n}.jpg"), f"{n:032x}", 0, size) for n in range(FILLED // size)
    ]
    writes, step = [ChunkWrite(key, memory, Priority.DEMAND) for key in keys], BATCH_BYTES // size
    piece = min(size, 128 * KIB)

    def cost(job: Callable[[], bool]) -> float:
        began = time.thread_time()
        if not job():
            raise RuntimeError("the cache gave a wrong answer; is the disk full?")
        return round((time.thread_time() - began) / len(keys) * 1e6, 1)

    with (
        tempfile.TemporaryDirectory(dir=directory) as scratch,
        closing(DiskCache(Path(scratch), LIMIT, "http://127.0.0.1")) as cache,
    ):
        return {
            "write": cost(
                lambda: all(all(cache.write(writes[n : n + step])) for n in range(0, len(keys), step))
            ),
            "lookup": cost(lambda: all(key in cache for key in keys)),
            "read": cost(lambda: all(cache.read(key, 0, size) for key in keys)),
            "read_borrowed": cost(lambda: all(cache.read_borrowed(key, 0, size) for key in keys)),
            "read_borrowed_in_pieces": cost(
                lambda: all(
                    cache.read_borrowed(key, n, n + piece) for key in keys for n in range(0, size, piece)
                )
            ),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--directory", type=Path, default=Path(tempfile.gettempdir()))
    arguments = parser.parse_args()
    print(json.dumps({size: measure(arguments.directory, size) for size in (110_000, MIB)}))
