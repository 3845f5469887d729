"""Loads a sharded model into tensors of the process's own, and then checks every byte.

Usage: python -m benchmarks.models LOADER SCALE SHARD...
"""

import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import installs
from benchmarks.contenders import RUNAI
from benchmarks.data import Bucket, WrongBytes, check_count, tensor, tensors_of
from benchmarks.trial import Cpu, Pass, Trial

ROWS = {
    "model-ordered": "safetensors",
    "model-shuffled": "safetensors",
    "model-torch": "torch",
    "model-torch-mapped": "torch",
}
Loader = Callable[[list[str]], Iterator[tuple[str, Any]]]


def measure(figure: str, trial: Trial, bucket: Bucket) -> None:
    keys = [bucket.key(number) for number in range(bucket.count)]
    size = sum(bucket.body(number).size for number in range(bucket.count))
    if trial.contender == RUNAI:
        seconds = _load(trial, RUNAI, [f"s3://{bucket.name}/{key}" for key in keys])
        trial.figures[figure] = size / seconds / 1e6
        return
    with trial.mount(bucket) as mount:
        before = mount.cpu_by_process()
        seconds = _load(trial, figure, [f"{mount.path}/{key}" for key in keys])
        trial.record_bytes(figure, Pass(size, size / seconds, seconds, Cpu.since(before, mount), 0), size)


def _load(trial: Trial, loader: str, shards: list[str]) -> float:
    variables = {"AWS_ENDPOINT_URL": trial.launcher.url, "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0"}
    command = [sys.executable, "-m", "benchmarks.models", loader, str(trial.catalog.scale), *shards]
    environment = replace(trial.launcher, variables=variables).environment()
    job = partial(subprocess.check_output, command, cwd=installs.CHECKOUT, env=environment)
    return float(trial.call(job).value.split()[-1])


def _shuffled(names: Any) -> list[str]:
    return random.Random(0).sample(sorted(names), len(names))


def _loader(name: str) -> Loader:
    """The imports are not timed."""
    import torch
    from safetensors import safe_open

    def safetensors(shards: list[str]) -> Iterator[tuple[str, Any]]:
        for shard in shards:
            with safe_open(shard, "pt") as file:
                for key in file.offset_keys() if name == "model-ordered" else _shuffled(file.keys()):
                    yield key, file.get_tensor(key).clone()

    def torch_load(shards: list[str]) -> Iterator[tuple[str, Any]]:
        for shard in shards:
            if name == "model-torch":
                yield from torch.load(shard).items()
            else:
                state = torch.load(shard, mmap=True)
                yield from ((key, state[key].clone()) for key in _shuffled(state))

    def runai(shards: list[str]) -> Iterator[tuple[str, Any]]:
        with SafetensorsStreamer() as streamer:
            streamer.stream_files(shards)
            yield from (
                (key, value.clone()) for key, value in streamer.get_tensors()
            )  # It reuses its buffer.

    if name == RUNAI:
        from runai_model_streamer import SafetensorsStreamer

        return runai
    return safetensors if ROWS[name] == "safetensors" else torch_load


def main(name: str, scale: str, *shards: str) -> None:
    load = _loader(name)
    began = time.monotonic()
    state = dict(load(list(shards)))
    seconds = time.monotonic() - began
    expected = {key: place for n in range(len(shards)) for key, place in tensors_of(n, float(scale)).items()}
    check_count("tensors", len(state), len(expected))
    for key, place in expected.items():
        if state[key].numpy().tobytes() != tensor(*place):
            raise WrongBytes(f"tensor {key} differs")
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
