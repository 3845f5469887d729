"""A disk that stops answering, or a shortage of threads, holds up no read that the store can serve."""

import asyncio
import os
import signal
import sys
import threading
from contextlib import closing

import pytest

from s3mountfs.cache.disk.directory import count_chunks
from s3mountfs.manifests.catalog import blocks
from s3mountfs.threads import DiskThreads, Stalled
from tests.archives.samples import make_tar
from tests.support import KiB, MiB, faults, random_bytes, read_tree, wait_until
from tests.support.faulty_disk import loop_disk, network_disk
from tests.support.helpers import digest, open_uncached
from tests.support.processes import children_of, replace_children

MEMBERS = {"a.txt": b"member"}


def put(s3, folder):
    sizes = {f"{folder}/{number:03}": 20 * KiB for number in range(200)} | {f"{folder}/large": 9 * MiB}
    files = {name: digest(s3.put(name, random_bytes(size, name))) for name, size in sizes.items()}
    s3.put(f"{folder}/shard.tar", make_tar(MEMBERS))
    return files | {f"{folder}/shard/a.txt": digest(MEMBERS["a.txt"])}


def read(mounted, names):
    found = {}
    for name in names:
        with open_uncached(mounted / name) as file:
            found[name] = digest(file.read())
    return found


@pytest.mark.slow
@pytest.mark.parametrize("make_disk", [loop_disk, network_disk])
def test_reads_go_on(s3, mount, tmp_path, pool, make_disk):
    cached, new, later, after = (put(s3, folder) for folder in ("cached", "new", "later", "after"))
    s3.put("names.txt", "\n".join(key for key in s3.objects))
    with make_disk(tmp_path) as disk:
        options = {"manifest": s3.source("names.txt"), "archives": True, "memory_limit": "32MiB"}
        options |= {"cache_dir": disk.path / "cache", "log_file": disk.path / "log"}
        first = mount(**options)
        read(first, cached)
        first.unmount()
        mounted = mount(**options, debug=True)
        children = children_of(mounted.path)
        with disk.stalled():
            s3.inject(faults.status(500), kind="GET", key="new/large", times=1)  # Something to log.
            assert pool.submit(read, mounted, new | cached).result(30) == new | cached
            assert pool.submit(mounted.stats).result(10)["errors"] == 0
            assert children_of(mounted.path) == children
            pool.submit(replace_children, mounted.path, "worker", signal.SIGKILL).result(30)
            assert pool.submit(read, mounted, later).result(30) == later
        stored = count_chunks(disk.path / "cache")
        names = iter(after)
        wait_until(
            lambda: read(mounted, [next(names)]) and count_chunks(disk.path / "cache") > stored, every=0.1
        )
        mounted.unmount()
        log = (disk.path / "log").read_text()
    assert "retrying GET" in log
    assert "Traceback" not in log


@pytest.mark.slow
def test_a_chunk_whose_read_stalls_comes_from_the_store(s3, mount, tmp_path, pool):
    """Lookups still succeed, as they do while the page cache has the index."""
    files = put(s3, "data")
    with network_disk(tmp_path) as disk:
        first = mount(cache_dir=disk.path / "cache", archives=True)
        read(first, files)
        first.unmount()
        mounted = mount(cache_dir=disk.path / "cache", archives=True)
        with disk.stalled(only=".seg"):
            assert pool.submit(read, mounted, files).result(30) == files
        assert read(mounted, files) == files
        mounted.unmount()
    assert mounted.log.count("does not answer") == 1


@pytest.mark.slow
def test_urls_that_are_saved_whole_are_read(s3, mount, tmp_path, pool):
    data = s3.put("whole", random_bytes(3 * MiB))
    s3.inject(faults.set_header("ETag", None), key="whole")
    s3.put("rows.jsonl", f'{{"url": "{s3.url}/{s3.name}/whole"}}\n')
    with network_disk(tmp_path) as disk:
        mounted = mount(
            cache_dir=disk.path / "cache", manifest=s3.source("rows.jsonl"), manifest_url_key="url"
        )

        with disk.stalled():
            assert digest(data) in map(digest, pool.submit(read_tree, mounted.path).result(20).values())
        mounted.unmount()


def test_the_blocks_of_a_manifest_that_do_not_fit_in_memory_are_read(tmp_path, monkeypatch):
    contents = [random_bytes(KiB, number) for number in range(4)]

    def write(path):
        with closing(blocks.BlockWriter(path)) as writer:
            for each in contents:
                writer.add(each)
            writer.finish({})

    async def on_a_loop():
        return [reader.read(number) for number in range(4)]

    monkeypatch.setattr(blocks, "MOST_IN_MEMORY", 3 * KiB)
    with closing(blocks.write_blocks(write, tmp_path / "catalog")) as reader:
        assert asyncio.run(on_a_loop()) == contents


def test_work_queues_for_the_threads_that_could_be_started(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    threads, release, done = DiskThreads("test", 30, most=4), threading.Event(), []
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(Stalled):
            threads.call(list)
    assert threads.try_start(release.wait)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert all(threads.try_start(lambda: done.append(1)) for _ in range(10))
    release.set()
    wait_until(lambda: len(done) == 10)


@pytest.mark.slow
def test_workers_that_can_start_no_thread_read_from_the_store(s3, mount, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, threading\n"
        "def refuse(_): raise RuntimeError('cannot start new thread')\n"
        "if 's3mountfs.worker' in sys.orig_argv: threading.Thread.start = refuse\n"
    )
    cached, new, first = put(s3, "cached"), put(s3, "new"), mount(archives=True)
    read(first, cached)
    first.unmount()
    path = os.pathsep.join([str(tmp_path), *sys.path])
    mounted = mount(archives=True, memory_limit="32MiB", env={"PYTHONPATH": path})
    assert read(mounted, cached | new) == cached | new
    assert {len(os.listdir(f"/proc/{pid}/task")) for pid in children_of(mounted.path, "worker")} == {1}
    assert mounted.stats()["restarts"] == {"server": 0, "worker": 0}
