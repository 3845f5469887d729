"""`s3mountfs demo`, as a new user runs it."""

import re
import signal
import socket
import time

import pytest

from s3mountfs import control
from s3mountfs.host.mountpoint import unmount
from tests.support import wait_until
from tests.support.processes import has_ended, kill_all, mountpoints_below, report_of

pytestmark = pytest.mark.slow


def is_server_up(output: str) -> bool:
    port = int(re.search(r"http://127\.0\.0\.1:(\d+)", output)[1])
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def temporary(sandbox):
    """The demo's TMPDIR."""
    folder = sandbox.root / "tmp"
    folder.mkdir()
    return folder


def test_demo_reads_every_dataset_and_leaves_nothing(cli, sandbox, temporary):
    users_own = {"AWS_PROFILE": "missing", "S3MOUNTFS_MANIFEST": "off"}
    result = cli("demo", env={"TMPDIR": str(temporary), **users_own}, timeout=110, check=True)

    for found in ("160 JPEGs of 4 classes", "200 samples from 4 tar shards", "20 frames", "20 rows"):
        assert found in result.stdout
    assert "20 JPEGs from the folders hexagon, pentagon, square, triangle" in result.stdout
    assert "--manifest off" in result.stdout + result.stderr
    assert not list(temporary.iterdir())
    assert not [path for path in sandbox.home.rglob("*") if path.is_file()]
    assert not is_server_up(result.stdout)


def test_kept_demo_lasts_until_its_last_unmount(cli, temporary):
    output = cli("demo", "--keep", env={"TMPDIR": str(temporary)}, timeout=110, check=True).stdout

    mountpoints = mountpoints_below(temporary)
    assert [path.name for path in mountpoints] == ["shapes", "videos", "captions", "flat"]
    assert (mountpoints[0] / "train/square/000.jpg").read_bytes().startswith(b"\xff\xd8")
    assert f"unmount {' '.join(map(str, mountpoints))}" in output
    *others, last = mountpoints
    for mountpoint in others:
        cli("unmount", mountpoint, check=True)
        assert is_server_up(output)

    # A daemon that is slow to end must not make its cache directory again after the clean-up.
    kill_all(daemon := [process["pid"] for process in report_of(last)["processes"]], signal.SIGSTOP)
    try:
        unmount(control.mount_table()[str(last)], lazy=True)
        time.sleep(1.5)
    finally:
        kill_all(daemon, signal.SIGCONT)
    wait_until(lambda: all(map(has_ended, daemon)))
    wait_until(lambda: not list(temporary.iterdir()) and not is_server_up(output))
