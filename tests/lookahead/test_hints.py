"""`s3mountfs.prefetch` and the sampler wrapper."""

import itertools
import os
import pickle
import random

import pytest

import s3mountfs
from s3mountfs.prefetch_hook.s3mountfs_prefetch import sampler as sampler_module
from tests.archives.samples import make_tar
from tests.support import KiB, MiB, random_bytes, run_python, wait_until
from tests.support.announcements import Announcements

SIZE = 16 * KiB


@pytest.fixture
def keys(s3):
    keys = [f"train/c{i % 7}/{i}.jpg" for i in range(1500)]
    s3.put_many({key: random_bytes(SIZE, key) for key in keys})
    return keys


@pytest.fixture(scope="module")
def root(module_s3, module_mount):
    module_s3.put("a", "a")
    return module_mount().path


@pytest.fixture
def announced(monkeypatch):
    return Announcements(monkeypatch)


class EpochSampler:
    def __init__(self, count):
        self.count, self.epoch = count, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.count

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(self.count), self.count))


def fetched(s3):
    return {request.key for request in s3.requests("GET")}


def test_a_window_slides_ahead_of_the_reader_of_a_dataset_larger_than_the_cache(s3, mount, keys):
    mounted = mount(cache_size="4MiB")
    random.Random(0).shuffle(keys)
    s3mountfs.prefetch(mounted / key for key in keys)
    wait_until(lambda: set(keys[:200]) <= fetched(s3))
    mounted.settle()
    assert not fetched(s3) & set(keys[1000:])
    for key in keys[:800]:
        assert (mounted / key).read_bytes() == random_bytes(SIZE, key)
    wait_until(lambda: fetched(s3) == set(keys))
    for key in keys[800:]:
        assert (mounted / key).read_bytes() == random_bytes(SIZE, key)
    assert s3.count("GET") == len(keys)


@pytest.mark.parametrize("batched", [False, True])
def test_the_sampler_announces_each_epoch(s3, mount, keys, batched):
    mounted = mount()
    inner = EpochSampler(len(keys))
    inner.set_epoch(3)
    order = list(inner)
    samples = [(str(mounted / key), 0) for key in keys]
    items = [order[i : i + 32] for i in range(0, len(order), 32)] if batched else order
    sampler = s3mountfs.PrefetchSampler(items if batched else EpochSampler(len(keys)), samples)
    if not batched:
        sampler.set_epoch(3)
    assert (len(sampler), list(sampler)) == (len(items), items)
    wait_until(lambda: {keys[index] for index in order[:100]} <= fetched(s3))
    assert keys[order[-1]] not in fetched(s3)


def test_odd_paths_do_no_harm(s3, mount, keys, tmp_path, monkeypatch):
    mounted = mount()
    (tmp_path / "link").symlink_to(mounted / "train")
    monkeypatch.chdir(tmp_path)
    odd = [mounted / "missing.jpg", mounted / "train", mounted.path, "/etc/hostname"]
    s3mountfs.prefetch([*odd, "link/c0/0.jpg", bytes(mounted / keys[1]), "link/c0/0.jpg"])
    wait_until(lambda: fetched(s3) == set(keys[:2]))
    assert mounted.stats()["errors"] == 0
    with pytest.raises(TypeError, match="list of paths"):
        s3mountfs.prefetch(str(mounted / keys[0]))


def test_off_our_mounts_nothing_happens_and_nothing_heavy_is_imported(tmp_path):
    code = """
        import sys, s3mountfs
        s3mountfs.prefetch([sys.argv[1]])
        print(list(s3mountfs.PrefetchSampler([1, 0], [sys.argv[1]] * 2)))
        print({"boto3", "mfusepy", "torch", "pycurl"} & set(sys.modules))
    """
    assert run_python(code, tmp_path / "a").splitlines() == ["[1, 0]", "set()"]


def test_the_sampler_survives_pickling():
    sampler = pickle.loads(pickle.dumps(s3mountfs.PrefetchSampler(EpochSampler(3), ["a", "b", "c"])))
    assert (sorted(sampler), sampler.epoch) == ([0, 1, 2], 0)


def test_lists_with_different_names_are_kept_side_by_side(s3, mount, keys):
    mounted = mount(cache_size="4MiB")
    random.Random(0).shuffle(keys)
    lists = {"images": keys[:750], "masks": keys[750:]}
    for name, names in lists.items():
        s3mountfs.prefetch((mounted / key for key in names), name=name)
    for key in itertools.chain(*zip(*lists.values(), strict=True)):
        if keys.index(key) % 50 == 0:
            mounted.settle()
        assert (mounted / key).read_bytes() == random_bytes(SIZE, key)
    assert mounted.stats()["misses"] < 0.05 * len(keys)
    assert s3.count("GET") == len(keys)


def test_a_list_replaces_that_of_the_same_name(root, announced):
    for name in ("", "", "other"):
        s3mountfs.prefetch([root / "a"], name=name)
    first, second, other = announced
    assert first == second and first.owner != other.owner


def test_the_next_block_is_announced_half_a_block_early(root, announced, monkeypatch):
    monkeypatch.setattr(sampler_module, "_BLOCK", 100)
    endless = s3mountfs.PrefetchSampler(itertools.count(), lambda index: f"{root}/{index}")
    for index in itertools.islice(endless, 1000):
        assert 50 <= len(announced.paths) - index <= 150
    assert announced.paths == list(map(str, range(1100)))
    assert [each.start for each in announced] == list(range(0, 1100, 100))


def test_an_epoch_continues_the_last_unless_that_was_cut_short(root, announced):
    sampler = s3mountfs.PrefetchSampler(range(10), lambda index: f"{root}/{index}")
    for count in (None, 3, None, None):
        list(itertools.islice(sampler, count))
    assert [each.start for each in announced] == [0, 10, 0, 10]
    assert len({each.owner for each in announced}) == 1


def test_an_empty_sampler_announces_nothing(root, announced):
    assert (list(s3mountfs.PrefetchSampler([], [])), announced) == ([], [])


@pytest.mark.parametrize("is_shuffled", [True, False])
def test_announced_members_of_an_archive_cost_about_their_own_bytes(s3, mount, is_shuffled):
    members = {f"{number:03}.jpg": random_bytes(100 * KiB, number) for number in range(400)}
    s3.put("all.tar", make_tar(members))
    mounted = mount("--archives", cache_size=0, memory_limit="32MiB")
    names = sorted(os.listdir(mounted / "all"))
    # Few enough for the window of this memory limit, so that none is fetched while they are read.
    names = random.Random(0).sample(names[:100], 10) if is_shuffled else names[:30]
    mounted.settle()
    s3.clear_log()
    s3mountfs.prefetch(mounted / "all" / name for name in names)
    mounted.settle()
    gets, before = s3.count("GET"), mounted.stats()
    assert all((mounted / "all" / name).read_bytes() == members[name] for name in names)
    assert mounted.stats()["misses"] == before["misses"]
    assert 0 < gets <= 10
    assert s3.bytes_sent() < 2 * len(names) * 100 * KiB


def test_readers_of_clips_are_given_only_the_heads_of_announced_files(s3, mount):
    keys = [f"videos/{number * 37 % 100}.mp4" for number in range(100)]
    s3.put_many(dict.fromkeys(keys, content := random_bytes(8 * MiB)))
    mounted = mount(cache_size=0, memory_limit="64MiB")
    s3mountfs.prefetch(mounted / key for key in keys)
    for key in keys:
        with (mounted / key).open("rb", buffering=0) as video:
            assert video.read(KiB) == content[:KiB]
    mounted.settle()
    assert s3.bytes_sent(set(keys[50:])) < 50 * 2 * MiB
