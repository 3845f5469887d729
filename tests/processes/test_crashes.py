"""The death of a child is a pause. Where it cannot be, readers get errors, and never an empty folder."""

import errno
import json
import os
import queue
import random
import signal
import socket
import subprocess
import threading
import time
import zlib
from contextlib import suppress

import pytest

import s3mountfs
from s3mountfs import control
from s3mountfs.client.launch import leases
from s3mountfs.client.watch import reporting_deaths
from s3mountfs.config import Settings
from s3mountfs.errors import MountError
from s3mountfs.host import mounting
from s3mountfs.host.mountpoint import hide_folder, reveal_folder, unmount
from tests.archives.samples import make_tar, make_zip
from tests.support import KiB, MiB, fails_with, faults, random_bytes, read_tree, run_python, wait_until
from tests.support.helpers import digest, listings_of, open_uncached
from tests.support.processes import (
    children_of,
    has_ended,
    hear,
    is_idle,
    is_mounted,
    kill_all,
    mountpoints_below,
    python,
    replace_children,
    report_of,
    running,
    tell,
)
from tests.support.sandbox import COMMAND

pytestmark = pytest.mark.slow

SMALL, LARGE = random_bytes(100 * KiB), random_bytes(10 * MiB + 1)
DEAD = errno.ENOTCONN, errno.ECONNABORTED, errno.EIO
CHECKSUM_OF_MAPPING = """
    import mmap, sys, zlib
    with open(sys.argv[1], "rb") as file:
        print(zlib.crc32(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
"""


@pytest.fixture
def stalled(s3):
    """Set it to let the stalled requests go on."""
    yield (event := threading.Event())
    event.set()


def asked_for(s3):
    return {request.key for request in s3.requests()}


@pytest.mark.parametrize(
    ("driver", "role", "number"),
    [
        ("kernel", "server", signal.SIGKILL),
        ("kernel", "server", signal.SIGSTOP),
        ("kernel", "worker", signal.SIGKILL),
        ("fusepy", "worker", signal.SIGSTOP),
    ],
)
def test_all_that_waits_for_a_child_goes_on(s3, mount, pool, stalled, driver, role, number):
    s3.put_many({"warm": SMALL, "stream": LARGE, "mapped": LARGE, "listed/a": "", "unseen/a": SMALL})
    mounted = mount(driver=driver, workers=2, prefetch="off")
    (mounted / "warm").read_bytes()
    os.listdir(mounted.path)
    mounted.settle()
    s3.clear_log()
    s3.inject(faults.stall_body(0.4, stalled), kind=("GET", "LIST"))
    stream = pool.submit((mounted / "stream").read_bytes)
    mapped = pool.submit(run_python, CHECKSUM_OF_MAPPING, mounted / "mapped")
    listing, status = pool.submit(os.listdir, mounted / "listed"), pool.submit((mounted / "unseen/a").stat)
    wait_until(lambda: {"stream", "mapped", "listed/", "unseen/a"} <= asked_for(s3))
    before = report_of(mounted.path)

    replace_children(mounted.path, role, number)
    stalled.set()
    assert digest(stream.result()) == digest(LARGE) and int(mapped.result()) == zlib.crc32(LARGE)
    assert listing.result() == ["a"] and status.result().st_size == len(SMALL)
    with open_uncached(mounted / "warm") as warm:
        assert warm.read() == SMALL and not s3.count("GET", "warm")
    after = wait_until(lambda: not (report := report_of(mounted.path))["open_files"] and report)
    assert after["restarts"] == {"server": 0, "worker": 0, role: 1 if role == "server" else 2}
    assert after["opens"] > before["opens"] and after["bytes_read"] > 2 * len(LARGE) and not after["errors"]
    assert f"The {role} " in mounted.log and "Starting another" in mounted.log
    wait_until(lambda: all(has_ended(p["pid"]) for p in before["processes"] if p["role"] == "worker"))


def test_a_job_may_be_suspended_for_longer_than_the_deadline(s3, mount, pool, stalled):
    s3.put("file", SMALL)
    mounted = mount(retry_deadline=2, manifest="off")
    processes = [each["pid"] for each in report_of(mounted.path)["processes"]]
    rule = s3.inject(faults.stall(stalled), kind="LIST", times=1)
    listing = pool.submit(os.listdir, mounted.path)
    wait_until(lambda: rule.hits)
    kill_all(processes, signal.SIGSTOP)
    try:
        s3.drop_connections()
        time.sleep(2.5)
    finally:
        kill_all(reversed(processes), signal.SIGCONT)
    assert listing.result() == ["file"]


def test_a_listing_and_an_old_version_outlive_servers(s3, mount, cli):
    names = [f"{number:04}" for number in range(1500)]
    s3.put_many({f"folder/{name}": "" for name in names} | {"file": SMALL})
    mounted = mount()
    with (mounted / "file").open("rb") as old:
        old.read()
        s3.put("file", "new")
        cli("refresh", mounted / "file", check=True)
        assert (mounted / "file").read_text() == "new"
        mounted.settle()
        with os.scandir(mounted / "folder") as entries:
            listed = [next(entries).name]
            s3.delete("folder/0000")  # In a new listing, every offset would mean the next name.
            replace_children(mounted.path, "server")
            replace_children(mounted.path, "server")  # This one has not even started up.
            mounted.settle()
            assert listed + [entry.name for entry in entries] == names
        os.posix_fadvise(old.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(old.fileno(), MiB, 0) == SMALL and (mounted / "file").read_text() == "new"


def test_a_new_server_needs_no_store_and_none_of_the_files_that_the_first_has_read(s3, cli, tmp_path):
    s3.put_many({"a.bin": SMALL, "b.tar": make_tar({"x": SMALL}), "c.zip": make_zip({"y": SMALL})})
    s3.put("later.bin", SMALL)
    keys = json.dumps({"aws_access_key_id": "key", "aws_secret_access_key": "secret"})
    files = {"names.txt": "a.bin\nb.tar\nc.zip\n", "keys.json": keys}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (path := tmp_path / "data").mkdir()
    flags = "--manifest names.txt --credentials-file keys.json --cache-dir cache --archives --metadata-ttl 5"
    # Python would search the mount for its modules, while there is no server to answer.
    search = {"PYTHONPATH": f"data:{os.environ.get('PYTHONPATH', '')}"}
    cli(
        "mount",
        s3.source(),
        "data",
        "--endpoint-url",
        s3.url,
        *flags.split(),
        cwd=tmp_path,
        env=search,
        check=True,
    )
    expected = read_tree(path)
    assert {"a.bin", "b/x", "c/y"} <= expected.keys()
    wait_until(lambda: is_idle(path))
    for name in files:
        (tmp_path / name).unlink()
    with s3.outage():
        replace_children(path, "server")
        for name, data in expected.items():
            with open_uncached(path / name) as file:
                assert digest(file.read()) == digest(data)
        assert {"a.bin", "b.tar", "c.zip"} <= set(os.listdir(path))
    (tmp_path / "keys.json").write_text(keys)
    assert (path / "later.bin").read_bytes() == SMALL


def test_hints_and_commands_carry_over(s3, mount, cli, pool, stalled):
    keys = [f"train/{number % 7}/{number}" for number in range(40)]
    s3.put_many({key: key for key in keys} | {"warmed": SMALL})
    mounted = mount()
    stall = s3.inject(faults.stall(stalled), kind="GET")
    s3mountfs.prefetch(mounted / key for key in keys)
    warming = pool.submit(cli, "warm", mounted / "warmed", check=True)
    wait_until(lambda: s3.count("GET", "warmed") and s3.count("GET", keys))
    s3.clear_log()
    kill_all(children_of(mounted.path, "server"))
    stall.lift()
    warming.result()
    assert (mounted / keys[0]).read_text() == keys[0]  # That tells the new server where the reader is.
    wait_until(lambda: {request.key for request in s3.requests("GET")} == {*keys, "warmed"})


def test_what_is_sent_again_for_a_dead_worker_is_not_lost_with_it(s3, mount, pool, stalled):
    """The reader waits for its file to leave a batch, so its job is made while the loss is dealt with."""
    s3.put("file", SMALL)
    mounted = mount(driver="fusepy", workers=1)
    os.listdir(mounted.path)
    s3.inject(faults.stall(stalled), kind="GET", times=1)
    s3mountfs.prefetch([mounted / "file"])
    wait_until(lambda: s3.count("GET"))
    kill_all(children_of(mounted.path, "worker"), signal.SIGSTOP)  # It is replaced a second later.
    assert pool.submit((mounted / "file").read_bytes).result(60) == SMALL
    mounted.settle()
    assert mounted.stats()["restarts"] == {"server": 0, "worker": 1}


def test_busy_readers_notice_nothing_of_kills_at_random_moments(s3, mount, pool):
    objects = {f"{n % 5}/{n}": random_bytes(n * 3 * KiB, n) for n in range(100)} | {"large": LARGE}
    s3.put_many(objects)
    mounted, stop = mount(workers=3, cache_size="8MiB", memory_limit="32MiB"), threading.Event()

    def read_epochs(seed):
        while not stop.is_set():
            assert len(os.listdir(mounted / "0")) == 20
            for key in random.Random(seed).sample(list(objects), 30):
                with open_uncached(mounted / key) as file:
                    assert digest(file.read()) == digest(objects[key])
            seed += 10

    readers = [pool.submit(read_epochs, seed) for seed in range(3)]
    try:
        for role in ("worker", "server", "worker", "worker", "server", "worker"):
            opens = report_of(mounted.path)["opens"]
            wait_until(lambda opens=opens: report_of(mounted.path)["opens"] > opens + 50)
            kill_all([random.choice(children_of(mounted.path, role))])
    finally:
        stop.set()
    assert [reader.result() for reader in readers] == [None] * 3
    assert not report_of(mounted.path)["errors"] and "Traceback" not in mounted.log


@pytest.mark.parametrize(("role", "kind"), [("worker", "GET"), ("server", "LIST")])
def test_a_request_that_kills_every_successor_fails_alone(s3, mount, role, kind):
    s3.put_many({"poison/file": SMALL, "other": SMALL})
    mounted = mount(workers=1, prefetch="off")
    os.listdir(mounted.path)

    def kill(request, answer):
        kill_all(children_of(mounted.path, role))
        return faults.hang_up(request, answer)

    s3.inject(kill, kind=kind, when=lambda request: request.key.startswith("poison/"))
    with fails_with(errno.EIO):
        read_tree(mounted / "poison")
    assert (mounted / "other").read_bytes() == SMALL


@pytest.mark.parametrize(
    ("driver", "role"), [("kernel", "server"), ("kernel", "worker"), ("fusepy", "server"), ("kernel", None)]
)
def test_a_crash_loop_or_the_supervisors_death_ends_in_errors(s3, mount, pool, stalled, driver, role):
    s3.put_many({"file": SMALL, "folder/a": ""})
    mounted = mount(driver=driver, workers=1)
    os.listdir(mounted.path)
    s3.inject(faults.stall(stalled))
    waiting = [pool.submit((mounted / "file").read_bytes), pool.submit(os.listdir, mounted / "folder")]
    wait_until(lambda: {"file", "folder/"} <= asked_for(s3))
    pids = set(children_of(mounted.path))
    if role is None:
        mounted.process.kill()
    while mounted.process.poll() is None:
        with suppress(MountError):
            pids.update(children_of(mounted.path))
            kill_all(children_of(mounted.path, role) if role else ())
        time.sleep(0.01)

    for reader in waiting:
        with fails_with(*DEAD):
            reader.result(20)
    wait_until(lambda: all(map(has_ended, pids)))
    with fails_with(errno.ENOTCONN):
        os.listdir(mounted.path)
    assert role is None or (mounted.process.returncode == 1 and f"The {role} " in mounted.output)


def test_a_refresh_behind_a_stalled_lookup_cannot_keep_a_killed_mount_alive(s3, mount, pool, stalled):
    s3.put_many({"folder/known": "", "folder/unseen": ""})
    mounted = mount(metadata_ttl=1)
    (mounted / "folder/known").stat()
    s3.inject(faults.stall(stalled))
    lookup = pool.submit((mounted / "folder/missing").stat)
    wait_until(lambda: s3.count("HEAD", "folder/missing"))
    time.sleep(0.5)
    pool.submit(list, control.call(control.find_mount(mounted.path), "refresh", path="folder/known"))
    time.sleep(0.2)
    mounted.process.kill()
    try:
        with fails_with(*DEAD):
            lookup.result(10)
    finally:
        subprocess.run(["umount", "--force", "--lazy", "--no-canonicalize", mounted.path], timeout=30)


@pytest.mark.parametrize("how", ["signal", "fusermount3"])
def test_unmounting_during_a_restart(mount, how):
    mounted = mount()
    replace_children(mounted.path, "server")
    pids = children_of(mounted.path)
    if how == "signal":
        mounted.process.terminate()
    else:
        subprocess.run([how, "-u", mounted.path], check=True, timeout=30)
    assert mounted.process.wait(30) == 0 and not is_mounted(mounted.path)
    assert all(map(has_ended, pids)) and "Traceback" not in mounted.log + mounted.output


def test_a_daemon_that_has_not_noticed_its_unmount_answers_for_no_later_mount(mount):
    """The next mount gets the same device number, which is all that a client goes by."""
    mounted = mount()
    successor = control.find_mount(mounted.path)
    kill_all(children_of(mounted.path, "server"), signal.SIGSTOP)
    subprocess.run(["fusermount3", "-uz", mounted.path], check=True, timeout=30)
    answered_by = []
    with suppress(MountError):  # Another test's mount may have the number by now.
        answered_by += [report["pid"] for report in control.call(successor, "stats")]
    assert mounted.pid not in answered_by
    assert mounted.process.wait(30) == 0


@pytest.mark.parametrize("driver", ["kernel", "fusepy"])
def test_mounting_over_a_dead_mount_never_shows_the_bare_folder(s3, cli, tmp_path, driver):
    s3.put("a.txt", "hello")
    command = "mount", s3.source(), tmp_path, "--endpoint-url", s3.url, "--driver", driver
    cli(*command, check=True)
    kill_all([report_of(tmp_path)["pid"]])
    with listings_of(tmp_path) as seen:
        cli(*command, check=True)
        wait_until(lambda: seen)
    assert seen == {("a.txt",)}
    cli("unmount", tmp_path, check=True)
    assert not is_mounted(tmp_path) and os.listdir(tmp_path) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount on a dead mount")
def test_an_older_kernel_keeps_the_dead_mount_beneath_until_the_unmount(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(mounting, "_MOVE_MOUNT_BENEATH", 1 << 30)
    os.close(mounting.mount(tmp_path, "old", allow_other=False).device)
    device, covers_dead_mount = mounting.mount(tmp_path, "new", allow_other=False)
    os.close(device)
    assert covers_dead_mount and mountpoints_below(tmp_path) == [tmp_path] * 2
    assert control.find_mount(tmp_path).source == "new"
    unmount(control.find_mount(tmp_path), lazy=False)
    assert not is_mounted(tmp_path)


@pytest.mark.parametrize(
    ("mode", "hidden"), [(0o755, 0o311), (0o700, 0o300), (0o2770, 0o2330), (0o711, 0o711)]
)
def test_a_hidden_mountpoint_gets_its_mode_back(tmp_path, mode, hidden):
    tmp_path.chmod(mode)
    for change, expected in [(hide_folder, hidden), (hide_folder, hidden), (reveal_folder, mode)]:
        change(tmp_path)
        assert tmp_path.stat().st_mode & 0o7777 == expected


def test_a_mount_that_dies_after_its_daemon_has_hung_up_is_reported(s3, sandbox, tmp_path):
    settings = Settings.resolve(s3.source(), tmp_path, {"endpoint_url": s3.url})
    reports = queue.SimpleQueue()
    with leases([settings], print) as (lease,), reporting_deaths([lease], reports.put):
        lease.channel.socket.shutdown(socket.SHUT_RD)  # To the watcher, that is a hang-up.
        with pytest.raises(queue.Empty):
            reports.get(timeout=0.6)
        kill_all([report_of(tmp_path)["pid"]])
        assert "has died" in reports.get(timeout=30)
    assert reports.empty() and not is_mounted(tmp_path)


def test_run_reports_a_dead_mount_and_leaves_it_to_the_last_job(s3, sandbox, tmp_path):
    command = *COMMAND, "run", s3.source(), tmp_path, "--endpoint-url", s3.url, "--"
    job = python("print('started'); input(); raise SystemExit(7)")
    with (
        running(*command, *job, stderr=subprocess.STDOUT) as first,
        running(*command, *job, stderr=subprocess.STDOUT) as second,
    ):
        assert hear(first) == hear(second) == "started"
        kill_all([report_of(tmp_path)["pid"]])
        for runner in (first, second):
            assert hear(runner) == f"The mount on {tmp_path} has died, so reading from it fails."
            with fails_with(errno.ENOTCONN):
                os.listdir(tmp_path)
            tell(runner)
            assert runner.wait(30) == 7 and not hear(runner)
    assert not is_mounted(tmp_path)
