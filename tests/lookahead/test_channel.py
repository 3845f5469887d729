"""The channel that travels with a mount."""

import fcntl
import os
import random
import subprocess
import sys
import textwrap
import threading

import pytest

import s3mountfs
from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel
from tests.support import engines, wait_until
from tests.support.processes import replace_children
from tests.support.writable import WritableS3

engine = engines.engine
KEYS = [f"train/{n % 10}/{n:05}" for n in range(3000)]
kernel_only = pytest.mark.parametrize("engine", [{"driver": "kernel"}], ids=["kernel"])


@pytest.fixture
def mounted(s3, mount):
    s3.put_many({key: key * 400 for key in KEYS})
    mounted = mount(metadata_ttl="indefinite")
    list(os.walk(mounted.path))
    return mounted


def read(mounted, keys):
    for key in keys:
        assert (mounted / key).read_text() == key * 400


def shuffled(seed):
    return random.Random(seed).sample(KEYS, len(KEYS))


def test_paths_are_relative_to_the_folder_and_never_leave_it(s3, mounted):
    s3.put("secret", "outside")
    paths = ["1/00001", "../secret", "x" * 9000, "nul\0", "\udcff", "2/00002"]
    assert channel.announce(str(mounted / "train"), "loader", 0, paths) == {"stopped": None}
    mounted.settle()
    assert {request.key for request in s3.requests("GET")} == {"train/1/00001", "train/2/00002"}
    assert not [request for request in s3.log if "secret" in request.key and request.kind != "LIST"]
    with pytest.raises(channel.ChannelError):
        channel.call(str(mounted / "train"), "refresh", path="../secret")


def test_a_loader_hears_what_its_user_has_opened_below_its_folder(mounted):
    cursor, opens = channel.opened(folder := str(mounted / "train/1"), None)
    assert opens == []
    read(mounted, KEYS[:11])
    (other := threading.Thread(target=read, args=(mounted, KEYS[21:22]))).start()
    other.join()
    cursor, opens = channel.opened(folder, cursor)
    assert opens == [(True, "00001"), (False, "00021")]
    read(mounted, KEYS[:1] * 1000)
    assert channel.opened(str(mounted.path), cursor)[1] == [(True, KEYS[0])] * 1000


def test_nonsense_is_refused_and_the_mount_goes_on(mounted):
    bad = {"owner": "a", "start": 0, "lead": 0, "paths": []}
    for command, arguments in [
        *(("announce", bad | {name: value}) for name in bad for value in (None, [1], -1, 1e300)),
        *(("opened", {"cursor": value}) for value in ("a", -1, 1 << 80)),
        *((command, {"path": ""}) for command in ("warm", "hold", "await_exit")),
    ]:
        with pytest.raises(channel.ChannelError, match="does not understand"):
            channel.call(str(mounted.path), command, **arguments)
    folder = os.open(mounted.path, os.O_RDONLY)
    for seed in range(20):
        fcntl.ioctl(folder, channel.IOCTL, bytearray(random.Random(seed).randbytes(channel.BUFFER_SIZE)))
    os.close(folder)
    read(mounted, KEYS[:1])
    assert not any(mounted.stats()["restarts"].values())


@kernel_only
def test_a_list_that_is_not_read_in_its_order_is_given_up(s3, mounted):
    channel.announce(str(mounted.path), "loader", 0, shuffled(0))
    channel.opened(str(mounted.path), None)  # No blind fill takes over.
    read(mounted, shuffled(1)[:640])
    mounted.settle()
    assert s3.count("GET") < 640 + 800
    assert (
        "not being read in the announced order"
        in channel.announce(str(mounted.path), "loader", 1, [])["stopped"]
    )
    wait_until(lambda: "not being read in the announced order" in mounted.stats()["lookahead_state"])


@kernel_only
def test_a_new_server_goes_on_where_the_readers_are(s3, mount):
    s3.put_many({key: key * 400 for key in KEYS})
    mounted, order = mount(cache_size=0), shuffled(0)
    list(os.walk(mounted.path))
    channel.announce(str(mounted.path), "loader", 0, order)
    read(mounted, order[:1500])
    mounted.settle()
    s3.clear_log()
    replace_children(mounted.path, "server")
    read(mounted, order[1500:1510])
    wait_until(lambda: s3.count("GET") > 500)
    read(mounted, order[1510:])
    assert not s3.requests("GET", set(order[:1500]))


def in_a_container(folder, code):
    """With a network of its own and `folder` at /mnt. As another user too, if root runs the tests."""
    preamble = f"""
        import os, s3mountfs
        from s3mountfs import *  # The other user may be unable to read the code.
        if {os.geteuid() == 0}:
            os.setgid(65534)
            os.setuid(65534)
    """
    unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    script = 'mount --bind "$0" /mnt && exec "$@"'
    program = [sys.executable, "-c", textwrap.dedent(preamble) + textwrap.dedent(code)]
    return subprocess.check_output([*unshare, "sh", "-c", script, folder, *program], text=True, timeout=60)


def test_a_container_can_announce_refresh_and_find_checkpoints(sandbox, engine, tmp_path):
    (tmp_path / "model.pt").write_text("weights")
    with WritableS3() as s3:
        s3.put_many({"job/a": "a", "job/b": "b", "job/config": "old", "other/c": "c"})
        flags = ["--allow-other"] if os.geteuid() == 0 else []
        mounted = sandbox.mount(s3, *flags, metadata_ttl="indefinite", **engine)
        list(os.walk(mounted.path))
        assert (mounted / "job/config").stat().st_size == 3
        s3.put("job/config", "a new one")
        s3mountfs.upload(tmp_path, s3.source("job/run/step-7"), endpoint_url=s3.url)
        s3.clear_log()
        code = """
            s3mountfs.prefetch(["/mnt/b", "/mnt/../other/c"])
            s3mountfs.refresh("/mnt/config")
            print(os.stat("/mnt/config").st_size, s3mountfs.latest_checkpoint("/mnt/run"))
        """
        assert in_a_container(mounted / "job", code) == "9 /mnt/run/step-7\n"
        mounted.settle()
        assert {request.key for request in s3.requests("GET") if "/run/" not in request.key} == {"job/b"}


@kernel_only
def test_a_users_oldest_lists_give_way_to_their_new_ones(s3, mounted):
    folder, order = str(mounted.path), shuffled(0)
    channel.announce(folder, "first", 0, order)
    for number in range(128):
        channel.announce(folder, str(number), 0, ["absent"])
    channel.opened(folder, None)  # No blind fill takes over.
    mounted.settle()
    s3.clear_log()
    read(mounted, order[1000:1010])
    mounted.settle()
    assert s3.count("GET") == 10
