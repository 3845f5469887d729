"""Four mounts as the nodes of a cluster, with MinIO as their shared cache."""

import contextlib
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks import readers
from benchmarks.contenders import OURS, Mount
from benchmarks.data import Bucket, check_count, sample_size
from benchmarks.limits import Conditions
from benchmarks.trial import Job, Trial

NODES, EPOCHS, READERS = 4, 3, 4
_KEY = "benchmark"
_BUCKET = "shared"


@contextlib.contextmanager
def _minio(trial: Trial) -> Iterator[list[str]]:
    """Gives the flags that make it a mount's shared cache."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    scratch, url = trial.launcher.scratch, f"http://{address}"
    variables = {
        "MINIO_ROOT_USER": _KEY,
        "MINIO_ROOT_PASSWORD": _KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    # It competes with the nodes for the cores.
    variables |= {"GOGC": "800", "MINIO_SCANNER_SPEED": "slowest", "MINIO_API_ODIRECT": "off"}
    variables |= {"PATH": os.environ["PATH"], "HOME": str(scratch)}
    # A real one would not share a disk with the nodes' caches.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as data, trial.launcher.log.open("ab") as log:
        command = ["minio", "server", "--quiet", "--address", address, data]
        with subprocess.Popen(command, env=variables, stdout=log, stderr=log) as server:
            try:
                _make_bucket(url)
                yield ["--shared-cache", f"s3://{_BUCKET}", "--shared-cache-endpoint-url", url]
            finally:
                server.kill()


def _make_bucket(url: str) -> None:
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    client = boto3.Session(_KEY, _KEY, region_name="us-east-1").client("s3", endpoint_url=url, config=config)
    for _ in range(300):
        with contextlib.suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=_BUCKET)
            return
        time.sleep(0.1)
    raise RuntimeError("MinIO did not start")


def _node(
    trial: Trial, name: str, bucket: Bucket, flags: Sequence[str]
) -> contextlib.AbstractContextManager[Mount]:
    """A mount with a disk cache of its own."""
    launcher = replace(trial.launcher, scratch=trial.launcher.scratch / name)
    return launcher.start(OURS, bucket.name, [*flags, *trial.extra_flags])


@contextlib.contextmanager
def _cluster(figure: str, trial: Trial, bucket: Bucket, size: int) -> Iterator[list[Mount]]:
    """What the origin sends counts until the nodes have unmounted."""
    before = trial.store.counts()["bytes"]
    with _minio(trial) as flags, contextlib.ExitStack() as stack:
        flags += ["--nodes", str(NODES)]
        nodes = [stack.enter_context(_node(trial, f"node{n}", bucket, flags)) for n in range(NODES)]
        began = time.monotonic()
        yield nodes
        trial.figures[f"{figure}.seconds"] = time.monotonic() - began
        counters = [node.stats()["shared_cache"] for node in nodes]
        requests = sum(each["gets"] + each["puts"] for each in counters)
        trial.figures[f"{figure}.requests"] = requests / max(1, sum(each["writes"] for each in counters))
    trial.figures[figure] = (trial.store.counts()["bytes"] - before) / size


def _scanned(trial: Trial, mount: Mount, bucket: Bucket) -> list[str]:
    paths, _ = trial.call(partial(readers.scan, mount.train)).value
    check_count("files", len(paths), bucket.count)
    return paths


def _unannounced(paths: list[str], order: list[int]) -> list[Job]:
    return [
        partial(readers.read_files, [paths[index] for index in order[n::READERS]]) for n in range(READERS)
    ]


def _announced(paths: list[str], order: list[int]) -> list[Job]:
    from s3mountfs import PrefetchSampler

    return [lambda: readers.read_sampled(PrefetchSampler(order, paths), paths, READERS)]


def epochs(
    jobs_of: Callable[[list[str], list[int]], list[Job]], figure: str, trial: Trial, bucket: Bucket
) -> None:
    with _cluster(figure, trial, bucket, sum(map(sample_size, range(bucket.count)))) as nodes:
        scans = [_scanned(trial, node, bucket) for node in nodes]
        for epoch in range(EPOCHS):
            order = random.Random(epoch).sample(range(bucket.count), bucket.count)
            jobs = [job for n, paths in enumerate(scans) for job in jobs_of(paths, order[n::NODES])]
            check_count("files", sum(outcome.value for outcome in trial.together(jobs)), bucket.count)


def model(read: Callable[[str, int], int], figure: str, trial: Trial, bucket: Bucket) -> None:
    size = bucket.body(0).size
    with _cluster(figure, trial, bucket, size) as nodes:
        jobs = [partial(read, f"{node.path}/{bucket.key(0)}", size) for node in nodes]
        check_count("bytes", sum(outcome.value for outcome in trial.together(jobs)), NODES * size)


def new_node(figure: str, trial: Trial, bucket: Bucket) -> None:
    """The first epoch of a node without a shared cache, with an empty one, and with a full one."""
    order = random.Random(0).sample(range(bucket.count), bucket.count)
    with _minio(trial) as flags, trial.store.under(Conditions(first_byte=0.1)):
        for name, own in ((f"{figure}.without", []), (f"{figure}.filling", flags), (figure, flags)):
            os.sync()
            with _node(trial, name, bucket, own) as node:
                done = trial.measure(node, _unannounced(_scanned(trial, node, bucket), order))
            check_count("files", done.amount, bucket.count)
            trial.figures[name] = done.rate


ROWS = {
    "shared-epochs": ("Three reshuffled epochs", "files", partial(epochs, _unannounced)),
    "shared-sampler": ("The same, with PrefetchSampler", "files", partial(epochs, _announced)),
    "shared-stream": ("One model, streamed by all", "large", partial(model, readers.stream)),
    "shared-mapped": (
        "One model, mapped by all",
        "large",
        partial(model, partial(readers.copy_mapped, cutoff=float("inf"))),
    ),
}
"""By name: the title, the bucket and the function."""
NEW_NODE = "shared-new-node"
