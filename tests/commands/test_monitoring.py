"""stats, list, refresh, Prometheus, the log and the control channel."""

import errno
import json
import logging
import os
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from s3mountfs import MountError, control, logs
from s3mountfs.host import log_files
from tests.support import fails_with, faults, run_python
from tests.support.processes import NOBODY, hear, python, report_of, running
from tests.support.sandbox import COMMAND, SECRET_KEY

NASTY = "[red]\x1b[2J\nERROR forged"
TOKEN = "a-session-token"


@pytest.fixture(scope="module")
def metrics_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def used(module_s3, module_mount, metrics_port):
    """A mount that has read one file after a retry, and failed on another."""
    module_s3.put_many({"dir/good": b"x" * 1000, NASTY: "denied"})
    module_s3.inject(faults.status(500), kind="GET", key="dir/good", times=2)
    module_s3.inject(faults.status(403), kind="GET", key=NASTY)
    mount = module_mount(
        metrics_port=metrics_port, metadata_ttl="indefinite", debug=True, env={"AWS_SESSION_TOKEN": TOKEN}
    )
    assert len((mount / "dir/good").read_bytes()) == 1000
    with fails_with(errno.EACCES, errno.EIO):
        (mount / NASTY).read_bytes()
    return mount


def test_json_stats_from_any_path_in_the_mount(cli, used, module_s3):
    report = json.loads(cli("stats", ".", "--json", cwd=used / "dir", check=True).stdout)
    assert (report["schema"], report["pid"], report["source"]) == (1, used.pid, module_s3.source())
    assert report["bytes_read"] >= 1000 and report["retries"] >= 1
    assert report["requests"]["get"] == module_s3.count("GET")
    assert report["estimated_cost"]["list"] == pytest.approx(module_s3.count("LIST") * 0.000005)
    assert 0 < report["latency"]["get"]["p50"] <= report["latency"]["get"]["p99"]
    assert "forged" in report["latest_errors"][-1]["key"]
    page = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    assert [key for key in report if f"`{key}`" not in page] == []


def test_stats_and_list_are_plain_text_off_a_terminal(cli, used):
    shown = cli("stats", used.path, check=True).stdout
    assert all(label in shown for label in ("Look-ahead", "Disk cache", "p99", "Latest errors"))
    assert r"[red]\x1b[2J\nERROR forged" in shown and "\x1b" not in shown and " \n" not in shown
    (row,) = [line.split() for line in cli("list", used.path.parent).stdout.splitlines()[1:]]
    assert row[2:4] == ["live", str(used.pid)]
    assert [mount["pid"] for mount in json.loads(cli("list", used.path, "--json").stdout)] == [used.pid]


def test_watch_follows_a_mount_until_it_ends(mount, s3):
    s3.put("a", b"x" * 100)
    mounted = mount()
    with running(*COMMAND, "stats", mounted.path, "--watch", "--json") as watch:
        assert json.loads(hear(watch))["bytes_read"] == 0
        (mounted / "a").read_bytes()
        while not json.loads(hear(watch))["read_rate"]:
            pass
        mounted.unmount()
        assert watch.wait(30) == 0


def test_prometheus_on_loopback_only(used, metrics_port):
    with urllib.request.urlopen(f"http://127.0.0.1:{metrics_port}/metrics", timeout=30) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    values = {(s.name, s.labels.get("kind")): s.value for family in families for s in family.samples}
    report = report_of(used.path)
    assert values["s3mountfs_requests_total", "get"] == report["requests"]["get"]
    assert values["s3mountfs_errors_total", None] == report["errors"] > 0
    assert f"0100007F:{metrics_port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


def test_refresh_makes_stat_open_and_listing_current(cli, mount, s3):
    s3.put_many({"run/latest": "old", "run/gone": "x", "other/kept": "old"})
    mounted = mount(metadata_ttl="indefinite")
    assert sorted(os.listdir(mounted / "run")) == ["gone", "latest"]
    for name in ("run/latest", "run/gone", "other/kept"):
        (mounted / name).read_text()
    s3.put_many({"run/latest": "much newer", "run/added": "x", "other/kept": "much newer"})
    s3.delete("run/gone")

    cli("refresh", "run", cwd=mounted.path, check=True)
    assert (mounted / "run/latest").stat().st_size == len("much newer")
    assert (mounted / "run/latest").read_text() == "much newer"
    assert not (mounted / "run/gone").exists()
    assert sorted(os.listdir(mounted / "run")) == ["added", "latest"]
    assert (mounted / "other/kept").stat().st_size == len("old")


def test_the_debug_log_has_no_secrets_and_no_forged_lines(used):
    assert "forged" in used.log and "\nERROR forged" not in used.log and "\x1b" not in used.log
    assert not any(secret in used.log for secret in (SECRET_KEY, TOKEN, "Signature="))


def test_logs_are_bounded_and_private(tmp_path):
    code = f"""
        import logging, pathlib, sys
        from s3mountfs import logs
        logs.start_logging(pathlib.Path(sys.argv[1]), debug=False)
        for _ in range(250):
            logging.getLogger("s3mountfs").log({logging.ERROR}, "x" * 100_000)
    """
    run_python(code, tmp_path / "log")
    files = {file.name: file.stat() for file in tmp_path.iterdir()}
    assert sorted(files) == ["log", "log.1", "log.2"]
    assert all(s.st_size <= logs.MAX_LOG_BYTES and s.st_mode & 0o077 == 0 for s in files.values())


def test_only_old_default_logs_are_removed(sandbox):
    old, fresh = log_files.default_log_file(Path("/a")), log_files.default_log_file(Path("/b"))
    old.parent.mkdir(parents=True)
    for file in (old, fresh, notes := old.with_name("notes.log")):
        file.touch()
    for file in (old, notes):
        os.utime(file, (0, 0))
    log_files.remove_old_logs(old.parent)
    assert set(old.parent.iterdir()) == {fresh, notes}


def test_the_daemon_survives_bad_requests(used):
    mount = control.find_mount(used.path)
    with pytest.raises(MountError, match="no command"):
        list(control.call(mount, "dance"))
    with pytest.raises(MountError, match="See its log"):
        list(control.call(mount, "refresh"))
    assert report_of(used.path)["pid"] == used.pid


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_control_the_mount(used):
    code = f"""
        import os, sys
        from s3mountfs import MountError, control
        mount = control.find_mount(sys.argv[1])
        os.seteuid({NOBODY})
        try:
            print(list(control.call(mount, "stats")))
        except MountError as error:
            print(error)
    """
    assert run_python(code, used.path) == "Only the mount's owner and root can control it."


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_client_trusts_only_a_daemon_of_the_mounts_owner(tmp_path):
    code = f"""
        import os
        from s3mountfs.ipc.control_server import ControlServer
        os.seteuid({NOBODY})
        server = ControlServer({{"stats": lambda _: iter([{{"pid": 1}}])}}, {{}})
        server.start("test{os.getpid()}", lambda: True)
        print("listening")
        input()
    """
    mount = control.MountInfo(
        str(tmp_path), "s3://b", control.FILESYSTEM_TYPE, f"test{os.getpid()}", "", NOBODY
    )
    with running(*python(code), stderr=subprocess.DEVNULL) as server:
        assert hear(server) == "listening"
        assert list(control.call(mount, "stats")) == [{"pid": 1}]
        with pytest.raises(MountError, match="out of reach"):
            list(control.call(mount._replace(owner=0), "stats"))
