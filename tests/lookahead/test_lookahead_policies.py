"""The policies, as plain logic."""

import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.config.machine import job_nodes
from s3mountfs.lookahead.order import Runs, numbered
from s3mountfs.lookahead.shuffle import EVIDENCE, Shuffle, Subtree
from s3mountfs.lookahead.streams import Streams
from s3mountfs.lookahead.walk import Walk
from s3mountfs.model import MIB, Listing


@pytest.mark.parametrize(
    ("path", "following"),
    [
        ("d/train-0099.tar", "d/train-0100.tar"),
        ("9.tar", "10.tar"),
        ("v2/clip_07.mp4", "v2/clip_08.mp4"),
        ("train-00003-of-00128.parquet", "train-00004-of-00128.parquet"),
        ("part-1.jsonl.gz", "part-2.jsonl.gz"),
    ],
)
def test_the_next_shard(path, following):
    assert numbered(path, 1) == [following]


def test_shards_are_named_ahead_once_in_every_epoch():
    runs, shards = Runs([numbered]), [f"{number:02}.tar" for number in range(20)]
    for now in (0.0, 3600.0):
        named = [later for shard in shards for later in runs.observe(shard, 16 << 20, now)]
        assert [later for later in named if later in shards] == shards[3:]


@given(st.permutations(range(4)))
def test_workers_may_open_their_shards_in_any_order(order):
    runs, being_read, named = Runs([numbered]), set(), []
    for number in order:
        being_read.add(shard := f"{number:02}.tar")
        named += runs.observe(shard, 1 << 20, 0.0, being_read)
    assert {"04.tar", "05.tar", "06.tar", "07.tar"} <= set(named)


def located(paths, seed):
    shuffle = Shuffle()
    *_, dataset = (shuffle.observe(path, 1) for path in random.Random(seed).sample(paths, EVIDENCE))
    return set(dataset.subtrees)


@pytest.mark.parametrize("seed", range(20))
def test_the_dataset_is_located(seed):
    classes = [f"d/train/c{c}/{i}.jpg" for c in range(20) for i in range(100)]
    assert located(classes, seed) == {Subtree("d/train", deep=True)}
    pairs = [f"d/{kind}/{i}.png" for kind in ("images", "masks") for i in range(500)]
    assert located(pairs, seed) == {Subtree("d/images", deep=False), Subtree("d/masks", deep=False)}


@given(st.integers(2, 300), st.integers(0, 2000), st.booleans())
def test_a_walk_asks_for_each_folder_once_and_before_it_gets_there(count, size, backwards):
    names = sorted(f"{i:04}" for i in range(count))
    walk, listing, asked = Walk(), Listing(names, set(names)), []
    for step, name in enumerate(names[::-1] if backwards else names):
        assert step < 2 or name in asked
        asked += [path for group in walk.visit(name, listing) for path in group]
        walk.count(name, size)
    assert len(asked) == len(set(asked)) == count - 2


@pytest.mark.parametrize(("size", "are_inflated"), [(MIB, True), (4096, False)])
def test_the_kernels_read_around_is_recognised(size, are_inflated):
    streams = Streams(200 * 1024 * MIB, MIB)
    for start in random.Random(0).sample(range(0, 200 * 1024 * MIB, 4096), 100):
        streams.observe(start, start + size)
    assert streams.are_inflated == are_inflated


@pytest.mark.parametrize(
    ("job", "nodes"),
    [
        ({"WORLD_SIZE": "512", "LOCAL_WORLD_SIZE": "8"}, 64),
        ({"SLURM_NNODES": "3"}, 3),
        ({"WORLD_SIZE": "8"}, 1),
    ],
)
def test_the_nodes_of_a_job_are_counted(monkeypatch, job, nodes):
    monkeypatch.setattr(os, "environ", job)
    assert job_nodes() == nodes
