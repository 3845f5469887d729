"""The workloads. Each runs on one contender, and leaves its figures in the trial."""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks import readers
from benchmarks.contenders import COPY, LOCAL, OURS, PEERS, RATARMOUNT, RCLONE_CACHED, S3FS, Mount
from benchmarks.data import Bucket, check_count, sample_size
from benchmarks.trial import Pass, Trial


def shuffled(count: int, seed: int = 0) -> list[int]:
    return random.Random(seed).sample(range(count), count)


def _samples(trial: Trial, mount: Mount, count: int) -> tuple[list[str], float]:
    """The samples in a shuffled order, and the seconds from the mount command to the end of the scan."""
    (paths, _), began, ended = trial.call(partial(readers.scan, mount.train))
    check_count("files", len(paths), count)
    return [paths[index] for index in shuffled(count)], mount.start_seconds + ended - began


def _read(trial: Trial, mount: Mount, paths: Sequence[str], workers: int, cutoff: float) -> Pass:
    shares = [paths[worker::workers] for worker in range(workers)]
    return trial.measure(mount, [partial(readers.read_files, share, cutoff) for share in shares])


def epoch(trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket) as mount:
        paths, preparation = _samples(trial, mount, bucket.count)
        first = _read(trial, mount, paths, 4, trial.cutoff)
        if trial.contender in (OURS, COPY):
            trial.figures["epoch.total"] = preparation + first.seconds
        if trial.contender not in (LOCAL, COPY):
            trial.record_files("epoch", first, bucket.count)
        if trial.contender in (OURS, LOCAL, RCLONE_CACHED, S3FS):  # The others keep nothing.
            if first.amount < bucket.count:
                _read(trial, mount, paths[::-1], 48, math.inf)
            trial.record_files("later", _read(trial, mount, paths, 4, trial.cutoff), bucket.count)


def first_epoch(figure: str, workers: int, trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket) as mount:
        paths, _ = _samples(trial, mount, bucket.count)
        trial.record_files(figure, _read(trial, mount, paths, workers, trial.cutoff), bucket.count)


def sizeless(trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket, "--manifest", str(trial.catalog.key_list(bucket)), can_list=False) as mount:
        paths, _ = _samples(trial, mount, bucket.count)
        trial.record_files("sizeless", _read(trial, mount, paths, 4, math.inf), bucket.count)


def sampler(trial: Trial, bucket: Bucket) -> None:
    from s3mountfs import PrefetchSampler

    quarter = sum(map(sample_size, range(bucket.count))) // 4
    # Memory is a cache too: the default limit would hold the whole dataset.
    limits = ("--cache-size", str(quarter), "--memory-limit", str(max(quarter, 32 << 20)))
    with trial.mount(bucket, *limits) as mount:
        paths = sorted(_samples(trial, mount, bucket.count)[0])
        order = shuffled(bucket.count)
        done = trial.measure(mount, [lambda: readers.read_sampled(PrefetchSampler(order, paths), paths, 4)])
        check_count("files", done.amount, bucket.count)
        trial.record_files("sampler", done, bucket.count)


def decoding(trial: Trial, bucket: Bucket) -> None:
    from benchmarks import images

    pixels = trial.call(partial(images.expected_pixels, bucket)).value
    with trial.mount(bucket) as mount:
        dataset = trial.call(partial(images.image_folder, mount.train)).value
        check_count("images", len(dataset), bucket.count)
        for seed, figure in enumerate(["images", "images-later"] if trial.contender == OURS else ["images"]):
            job = partial(images.read_images, dataset, shuffled(bucket.count, seed), pixels, trial.cutoff)
            trial.record_files(figure, trial.measure(mount, [job]), bucket.count)


def scan(trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket) as mount:
        cpu = mount.cpu_seconds()
        (paths, classes_known), began, ended = trial.call(partial(readers.scan, mount.train, trial.cutoff))
        if ended < classes_known + trial.cutoff:
            check_count("files", len(paths), bucket.count)
        # A scan that was cut off would have listed the root only once.
        seconds = classes_known - began + (ended - classes_known) * bucket.count / len(paths)
        done = Pass(len(paths), bucket.count / seconds, seconds, mount.cpu_seconds() - cpu, fetched=0)
        trial.record_files("scan", done, bucket.count)


def stream(trial: Trial, bucket: Bucket) -> None:
    size = bucket.body(0).size
    with trial.mount(bucket) as mount:
        job = partial(readers.stream, _paths(mount, bucket)[0], size)
        trial.record_bytes("stream", trial.measure(mount, [job]), size)


def mapped(trial: Trial, bucket: Bucket) -> None:
    import numpy  # noqa: F401 (before the clock starts)

    size = bucket.body(0).size
    with trial.mount(bucket) as mount:
        # A peer that downloads in the background speeds up late, so it gets longer.
        job = partial(readers.copy_mapped, _paths(mount, bucket)[0], size, 3 * trial.cutoff)
        done = trial.measure(mount, [job])
        trial.record_bytes("mapped", done, size)
        if done.amount == size:
            trial.figures["mapped.fetched"] = done.fetched / size


def shards(trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket) as mount:
        paths = _paths(mount, bucket)
        jobs = [partial(readers.read_shards, paths[n::4], trial.catalog.shard_members) for n in range(4)]
        done = trial.measure(mount, jobs)
        trial.record_bytes("shards", done, done.amount)


def members(workers: int, trial: Trial, bucket: Bucket) -> None:
    count = bucket.count * trial.catalog.tar_members
    with trial.mount(bucket, "--archives") as mount:
        paths, preparation = _samples(trial, mount, count)
        # No cutoff: indexing leaves a cache part full, and the rate rises as it fills.
        done = _read(trial, mount, paths, workers, math.inf)
        trial.record_files(f"members-{workers}", done, count)
        trial.figures[f"members-{workers}.total"] = preparation + done.seconds


def manifest(figure: str, trial: Trial, bucket: Bucket) -> None:
    flags = ("--manifest", str(trial.catalog.key_list(bucket)))
    with trial.mount(bucket, *flags) as mount:
        trial.figures[f"{figure}.cold"] = mount.start_seconds
        _walk(trial, mount, bucket, stat=False)
        trial.figures[f"{figure}.peak"] = mount.megabytes("VmHWM")
    with trial.mount(bucket, *flags) as mount:
        trial.figures[f"{figure}.warm"] = mount.start_seconds


def open_streams(trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket, "--memory-limit", "256MiB") as mount:
        trial.call(partial(readers.stream_together, _paths(mount, bucket), bucket.body(0).size))
        trial.figures["open-streams.peak"] = mount.megabytes("VmHWM")


def live_keys(trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket) as mount:
        for figure in ("live-keys.first", "live-keys.second"):
            _walk(trial, mount, bucket, stat=True)
            trial.figures[figure] = mount.megabytes("VmHWM")


def full_cache(trial: Trial, _bucket: Bucket) -> None:
    from benchmarks import cache_start

    job = partial(cache_start.measure, trial.launcher.scratch / "cache", trial.catalog.scaled(1_000_000))
    trial.figures |= {f"cache-start.{name}": value for name, value in trial.call(job).value.items()}


def _paths(mount: Mount, bucket: Bucket) -> list[str]:
    return [f"{mount.path}/{bucket.key(number)}" for number in range(bucket.count)]


def _walk(trial: Trial, mount: Mount, bucket: Bucket, *, stat: bool) -> None:
    check_count("files", trial.call(partial(readers.walk, mount.train, stat)).value, bucket.count)


class Workload(NamedTuple):
    run: Callable[[Trial, Bucket], None]
    bucket: str
    rivals: tuple[str, ...] = ()
    once: bool = False  # Long, and about memory or scale: its figures hardly vary.


WORKLOADS = {
    "epoch": Workload(epoch, "files", (*PEERS, LOCAL, COPY)),
    "epoch-16": Workload(partial(first_epoch, "epoch-16", 16), "files", PEERS),
    "images": Workload(decoding, "images", (*PEERS, LOCAL)),
    "scan": Workload(scan, "scan", PEERS),
    "stream": Workload(stream, "large", PEERS),
    "shards": Workload(shards, "shards", PEERS),
    "mapped": Workload(mapped, "large", PEERS),
    "sampler": Workload(sampler, "files"),
    "sizeless": Workload(sizeless, "files"),
    "members-1": Workload(partial(members, 1), "class-tars", (RATARMOUNT,)),
    "members-8": Workload(partial(members, 8), "class-tars", (RATARMOUNT,)),
    "epoch-100k": Workload(partial(first_epoch, "epoch-100k", 4), "many-files", once=True),
    "open-streams": Workload(open_streams, "streams", once=True),
    "cache-start": Workload(full_cache, "million", once=True),
    "manifest-1m": Workload(partial(manifest, "manifest-1m"), "million", once=True),
    "manifest-10m": Workload(partial(manifest, "manifest-10m"), "ten-million", once=True),
    "live-keys": Workload(live_keys, "million", once=True),
}
