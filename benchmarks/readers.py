"""Plain Python readers, the same for every contender. They check all that they read.

A reader that takes `cutoff` stops after that many seconds, and reports how far it got.
"""

import mmap
import os
import tarfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import islice
from multiprocessing import get_context

from benchmarks.data import MIB, Bucket, check_count, check_range, check_sample, number_of

BATCH = 32


def scan(root: str, cutoff: float = float("inf")) -> tuple[list[str], float]:
    """The calls that torchvision's ImageFolder makes. Gives the samples, and when the classes were known."""
    classes = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
    classes_known = time.monotonic()
    paths = []
    for name in classes:
        folder = os.path.join(root, name)
        if os.path.isdir(folder):
            for parent, _, files in sorted(os.walk(folder, followlinks=True)):
                paths += [os.path.join(parent, file) for file in sorted(files) if file.endswith(".jpg")]
        if time.monotonic() > classes_known + cutoff:
            break
    return paths, classes_known


def walk(root: str, stat: bool) -> int:
    found = 0
    for parent, _, files in os.walk(root):
        found += len(files)
        if stat:
            for file in files:
                os.stat(f"{parent}/{file}")
    return found


def read_files(paths: Sequence[str], cutoff: float = float("inf")) -> int:
    deadline = time.monotonic() + cutoff
    for done, path in enumerate(paths):
        if time.monotonic() > deadline:
            return done
        with open(path, "rb") as file:
            check_sample(path, file.read())
    return len(paths)


def read_sampled(sampler: Iterable[int], paths: Sequence[str], workers: int) -> int:
    """Draw from the sampler as a DataLoader does: two batches per worker ahead of the consumer."""
    indices = iter(sampler)
    pending = deque()
    done = 0
    with ProcessPoolExecutor(workers, mp_context=get_context("fork")) as pool:
        while batch := [paths[index] for index in islice(indices, BATCH)]:
            pending.append(pool.submit(read_files, batch))
            if len(pending) == 2 * workers:
                done += pending.popleft().result()
        return done + sum(future.result() for future in pending)


def stream(path: str, size: int, opened: threading.Barrier | None = None) -> int:
    offset = 0
    with open(path, "rb") as file:
        if opened:
            opened.wait()
        while data := file.read(MIB):
            check_range(number_of(path), offset, data)
            offset += len(data)
    check_count(f"bytes in {path}", offset, size)
    return size


def read_whole(paths: Sequence[str], bucket: Bucket, cutoff: float) -> int:
    """Files of any size. Gives the bytes read."""
    deadline = time.monotonic() + cutoff
    total = 0
    for path in paths:
        total += stream(path, bucket.body(number_of(path)).size)
        if time.monotonic() > deadline:
            break
    return total


def stream_together(paths: Sequence[str], size: int) -> int:
    opened = threading.Barrier(len(paths))
    with ThreadPoolExecutor(len(paths)) as pool:
        return sum(pool.map(lambda path: stream(path, size, opened), paths))


def read_shards(paths: Sequence[str], members: int) -> int:
    total = 0
    for path in paths:
        found = 0
        with open(path, "rb") as file, tarfile.open(fileobj=file, mode="r|") as archive:
            for member in archive:
                check_sample(member.name, archive.extractfile(member).read())
                total += member.size
                found += 1
        check_count(f"members in {path}", found, members)
    return total


def copy_mapped(path: str, size: int, cutoff: float, threads: int = 8, tensor: int = 16 * MIB) -> int:
    """Copy tensor after tensor out of a mapped file on a pool of threads, as checkpoint loaders do."""
    import numpy

    deadline = time.monotonic() + cutoff
    with open(path, "rb") as file:
        mapped = numpy.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), numpy.uint8)
    check_count(f"bytes in {path}", len(mapped), size)

    def copy(start: int) -> int:
        done = 0
        for offset in range(start, min(size, start + tensor), MIB):
            if time.monotonic() > deadline:
                break
            piece = mapped[offset : offset + MIB].copy()  # NumPy lets go of the GIL for this.
            check_range(number_of(path), offset, piece.data)
            done += len(piece)
        return done

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(copy, range(0, size, tensor)))
