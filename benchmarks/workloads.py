"""The workloads. Each runs on one contender, and leaves its figures in the trial."""

import contextlib
import json
import math
import random
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks import installs, misses, models, no_harm, readers, shared_cache, unchanged
from benchmarks.contenders import (
    COPIES,
    LOCAL,
    OURS,
    PEERS,
    PREFETCH_OFF,
    RATARMOUNT,
    RCLONE_CACHED,
    RELEASE,
    RUNAI,
    S3FS,
    VERSIONS,
    Mount,
)
from benchmarks.data import Bucket, check_count, sample_size
from benchmarks.trial import Cpu, Pass, Trial
from benchmarks.usage import MemoryWatch

SPREAD_WORKERS = 4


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
    has_cache = trial.contender in (*VERSIONS, RCLONE_CACHED, S3FS)
    with trial.mount(bucket) as mount:
        paths, preparation = _samples(trial, mount, bucket.count)
        first = _read(trial, mount, paths, 4, trial.cutoff)
        if trial.contender in (*VERSIONS, *COPIES):
            trial.figures["epoch.total"] = preparation + first.seconds
        if trial.contender not in (LOCAL, *COPIES):
            trial.record_files("epoch", first, bucket.count)
        if has_cache or trial.contender == LOCAL:
            if first.amount < bucket.count:
                _read(trial, mount, paths[::-1], 48, math.inf)
            trial.record_files("later", _read(trial, mount, paths, 4, trial.cutoff), bucket.count)
    if has_cache:
        fetched = trial.store.counts()["bytes"]
        with trial.mount(bucket) as mount:
            paths, _ = _samples(trial, mount, bucket.count)
            trial.record_files("remount", _read(trial, mount, paths, 4, trial.cutoff), bucket.count)
        trial.figures["remount.fetched"] = (trial.store.counts()["bytes"] - fetched) / 1e6


def spread(trial: Trial, files: Bucket) -> None:
    flags = ("--workers", str(SPREAD_WORKERS))
    with trial.mount(files, *flags) as mount:
        paths, _ = _samples(trial, mount, files.count)
        _record_workers(trial, "spread.epoch", _read(trial, mount, paths, 4, math.inf))
    large = trial.catalog.prepare("large")
    with trial.mount(large, *flags) as mount:
        job = partial(readers.stream, _paths(mount, large)[0], large.body(0).size)
        _record_workers(trial, "spread.stream", trial.measure(mount, [job]))


def _record_workers(trial: Trial, figure: str, done: Pass) -> None:
    """Busiest first, so that a median over runs cannot even out what no run did."""
    seconds = sorted(done.cpu.by_role.get("worker", ()), reverse=True)
    check_count("workers", len(seconds), SPREAD_WORKERS)
    trial.figures |= {f"{figure}.{rank}": value for rank, value in enumerate(seconds)}


def first_epoch(figure: str, workers: int, trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket) as mount:
        paths, _ = _samples(trial, mount, bucket.count)
        trial.record_files(figure, _read(trial, mount, paths, workers, trial.cutoff), bucket.count)


def start(trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket) as mount:
        trial.figures["start.seconds"] = mount.start_seconds


def announced_epoch(figure: str, trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket) as mount:
        _read_announced(figure, trial, mount, _samples(trial, mount, bucket.count)[0])


def imagenet(trial: Trial, bucket: Bucket) -> None:
    memory = MemoryWatch()
    with trial.mount(bucket, memory=memory) as mount:
        paths, trial.figures["imagenet.scan"] = _samples(trial, mount, bucket.count)
        _read_announced("imagenet", trial, mount, paths[: trial.catalog.scaled(100_000)])
        trial.figures["imagenet.peak"] = memory.peak_megabytes()
        (server,) = (pid for pid, role in mount.roles.items() if role == "server")
        trial.figures["imagenet.server_memory"] = psutil.Process(server).memory_full_info().pss / 1e6


def _read_announced(figure: str, trial: Trial, mount: Mount, paths: list[str]) -> None:
    from s3mountfs import PrefetchSampler

    order = PrefetchSampler(range(len(paths)), paths)
    done = trial.measure(mount, [partial(readers.read_sampled, order, paths, 4)])
    check_count("files", done.amount, len(paths))
    trial.record_files(figure, done, len(paths))


def sizeless(trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket, "--manifest", str(trial.catalog.key_list(bucket)), can_list=False) as mount:
        paths, _ = _samples(trial, mount, bucket.count)
        trial.record_files("sizeless", _read(trial, mount, paths, 4, math.inf), bucket.count)


def sampler(trial: Trial, bucket: Bucket) -> None:
    is_release = trial.contender == RELEASE
    with installs.release_imports(trial.launcher.directory) if is_release else contextlib.nullcontext():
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
        figures = ["images", "images-later"] if trial.contender in VERSIONS else ["images"]
        for seed, figure in enumerate(figures):
            job = partial(images.read_images, dataset, shuffled(bucket.count, seed), pixels, trial.cutoff)
            trial.record_files(figure, trial.measure(mount, [job]), bucket.count)


def scan(trial: Trial, bucket: Bucket) -> None:
    with trial.mount(bucket) as mount:
        cpu = mount.cpu_by_process()
        (paths, classes_known), began, ended = trial.call(partial(readers.scan, mount.train, trial.cutoff))
        if ended < classes_known + trial.cutoff:
            check_count("files", len(paths), bucket.count)
        # A scan that was cut off would have listed the root only once.
        seconds = classes_known - began + (ended - classes_known) * bucket.count / len(paths)
        done = Pass(len(paths), bucket.count / seconds, seconds, Cpu.since(cpu, mount), fetched=0)
        trial.record_files("scan", done, bucket.count)


def stream(figure: str, trial: Trial, bucket: Bucket) -> None:
    size = bucket.body(0).size
    with trial.mount(bucket) as mount:
        job = partial(readers.stream, _paths(mount, bucket)[0], size)
        trial.record_bytes(figure, trial.measure(mount, [job]), size)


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
    memory = MemoryWatch()
    with trial.mount(bucket, *flags, memory=memory) as mount:
        trial.figures[f"{figure}.cold"] = mount.start_seconds
        _walk(trial, mount, bucket, stat=False)
        trial.figures[f"{figure}.peak"] = memory.peak_megabytes()
    with trial.mount(bucket, *flags) as mount:
        trial.figures[f"{figure}.warm"] = mount.start_seconds


def open_streams(trial: Trial, bucket: Bucket) -> None:
    memory = MemoryWatch()
    with trial.mount(bucket, "--memory-limit", "256MiB", "--workers", "2", memory=memory) as mount:
        trial.call(partial(readers.stream_together, _paths(mount, bucket), bucket.body(0).size))
        trial.figures["open-streams.peak"] = memory.peak_megabytes()


def live_keys(trial: Trial, bucket: Bucket) -> None:
    memory = MemoryWatch()
    with trial.mount(bucket, memory=memory) as mount:
        for figure in ("live-keys.first", "live-keys.second"):
            _walk(trial, mount, bucket, stat=True)
            trial.figures[figure] = memory.peak_megabytes()


def full_cache(trial: Trial, _bucket: Bucket) -> None:
    cache, chunks = trial.launcher.scratch / "cache", trial.catalog.scaled(1_000_000)
    if trial.contender == RELEASE:
        # This measurement calls into the package, so the release brings its own copy of it.
        script = installs.release_file("benchmarks/cache_start.py")
        command = [*installs.release_python(trial.launcher.directory), "-c", script]
        command += ["--chunks", str(chunks), "--directory", cache]
        figures = json.loads(trial.call(partial(subprocess.check_output, command)).value)
    else:
        from benchmarks import cache_start

        figures = trial.call(partial(cache_start.measure, cache, chunks)).value
    trial.figures |= {f"cache-start.{name}": value for name, value in figures.items()}


def _paths(mount: Mount, bucket: Bucket) -> list[str]:
    return [f"{mount.path}/{bucket.key(number)}" for number in range(bucket.count)]


def _walk(trial: Trial, mount: Mount, bucket: Bucket, *, stat: bool) -> None:
    check_count("files", trial.call(partial(readers.walk, mount.train, stat)).value, bucket.count)


class Workload(NamedTuple):
    run: Callable[[Trial, Bucket], None]
    bucket: str
    peers: tuple[str, ...] = ()
    once: bool = False  # Long, and about memory or scale: its figures hardly vary.
    tls: bool = False
    key_list: bool = False
    versions: tuple[str, ...] = VERSIONS


WORKLOADS = {
    "epoch": Workload(epoch, "files", (*PEERS, LOCAL, *COPIES)),
    "epoch-16": Workload(partial(first_epoch, "epoch-16", 16), "files", PEERS),
    "images": Workload(decoding, "images", (*PEERS, LOCAL)),
    "scan": Workload(scan, "scan", PEERS),
    "stream": Workload(partial(stream, "stream"), "large", PEERS),
    "epoch-https": Workload(partial(first_epoch, "epoch-https", 4), "files", PEERS, tls=True),
    "stream-https": Workload(partial(stream, "stream-https"), "large", PEERS, tls=True),
    "spread": Workload(spread, "files", versions=(OURS,)),
    "shards": Workload(shards, "shards", PEERS),
    "mapped": Workload(mapped, "large", PEERS),
    "sampler": Workload(sampler, "files"),
    "sizeless": Workload(sizeless, "files", key_list=True),
    "members-1": Workload(partial(members, 1), "class-tars", (RATARMOUNT,)),
    "members-8": Workload(partial(members, 8), "class-tars", (RATARMOUNT,)),
    "epoch-100k": Workload(partial(first_epoch, "epoch-100k", 4), "many-files", once=True),
    "announced": Workload(partial(announced_epoch, "announced"), "files", versions=(OURS,)),
    "announced-100k": Workload(
        partial(announced_epoch, "announced-100k"), "many-files", once=True, versions=(OURS,)
    ),
    "imagenet": Workload(imagenet, "imagenet", once=True, versions=(OURS,)),
    "start": Workload(start, "files", (RCLONE_CACHED, S3FS)),
    **{
        name: Workload(partial(models.measure, name), bucket, (RUNAI,) if bucket == "safetensors" else ())
        for name, bucket in models.ROWS.items()
    },
    "open-streams": Workload(open_streams, "streams", once=True),
    "cache-start": Workload(full_cache, "million", once=True),
    "manifest-1m": Workload(partial(manifest, "manifest-1m"), "million", once=True, key_list=True),
    "manifest-10m": Workload(partial(manifest, "manifest-10m"), "ten-million", once=True, key_list=True),
    "live-keys": Workload(live_keys, "million", once=True),
    **{
        name: Workload(partial(run, name), bucket, versions=(*VERSIONS, PREFETCH_OFF))
        for name, (_, bucket, run) in no_harm.ROWS.items()
    },
    **{name: Workload(partial(misses.measure, name), "announced", versions=(OURS,)) for name in misses.ROWS},
    **{
        name: Workload(
            partial(unchanged.measure, name),
            setup.bucket,
            (*PEERS, LOCAL) if name == unchanged.SPEED else (),
            versions=(OURS,),
        )
        for name, setup in unchanged.ROWS.items()
    },
    **{
        name: Workload(partial(run, name), bucket, versions=(OURS,))
        for name, (_, bucket, run) in shared_cache.ROWS.items()
    },
    shared_cache.NEW_NODE: Workload(
        partial(shared_cache.new_node, shared_cache.NEW_NODE), "files", versions=(OURS,)
    ),
}
GROUPS = {
    "models": list(models.ROWS),
    "no-harm": list(no_harm.ROWS),
    "misses": list(misses.ROWS),
    "unchanged": list(unchanged.ROWS),
    "shared": [*shared_cache.ROWS, shared_cache.NEW_NODE],
}
