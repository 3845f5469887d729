"""Loaders of sharded models, and readers that want only a little of one."""

import random

import pytest

from s3mountfs.lookahead.models import next_shard
from tests.support import KiB, MiB, random_bytes

TENSOR, TENSORS = 4 * MiB, 16
SHARDS = [f"model/model-{number:05}-of-00003.safetensors" for number in (1, 2, 3)]
CONTENT = random_bytes(TENSOR) * TENSORS


@pytest.fixture
def mounted(s3, mount):
    s3.put_many(dict.fromkeys(SHARDS, CONTENT))
    return mount()


def load(path, tensors):
    with path.open("rb", buffering=0) as file:
        for number in tensors:
            file.seek(number * TENSOR)
            assert file.read(TENSOR) == CONTENT[:TENSOR]


def test_a_load_in_another_order_finds_the_next_shard_there(s3, mounted):
    order = random.Random(0).sample(range(TENSORS), TENSORS)
    load(mounted / SHARDS[0], order)
    mounted.settle()
    assert s3.bytes_sent(SHARDS[1]) > 0 == s3.bytes_sent(SHARDS[2])
    for shard in SHARDS[1:]:
        load(mounted / shard, order)
    mounted.settle()
    assert s3.bytes_sent() == len(SHARDS) * len(CONTENT)


def test_a_stream_runs_on_into_the_next_shard(s3, mounted):
    load(mounted / SHARDS[0], range(TENSORS))
    mounted.settle()
    assert s3.bytes_sent(SHARDS[1]) > 0 == s3.bytes_sent(SHARDS[2])


def test_headers_and_a_few_tensors_cost_little(s3, mounted):
    for shard in SHARDS:
        with (mounted / shard).open("rb") as file:
            assert file.read(20 * KiB) == CONTENT[: 20 * KiB]
    mounted.settle()
    assert s3.bytes_sent() <= len(SHARDS) * MiB
    load(mounted / SHARDS[1], [9])
    mounted.settle()
    assert s3.bytes_sent() <= len(SHARDS) * MiB + 6 * TENSOR


@pytest.mark.parametrize(
    ("path", "following"),
    [
        ("a/model-00009-of-00010.safetensors", "a/model-00010-of-00010.safetensors"),
        ("a/model-00010-of-00010.safetensors", None),
        ("pytorch_model-9-of-12.bin", "pytorch_model-10-of-12.bin"),
        ("q4-00001-of-00002.gguf", "q4-00002-of-00002.gguf"),
        ("train-00001-of-00128.parquet", None),
    ],
)
def test_the_next_shard(path, following):
    assert next_shard(path) == following
