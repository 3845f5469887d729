"""Mounting in the background, and every way in which a mount ends."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support import faults, run_python, wait_until
from tests.support.processes import has_ended, hear, is_mounted, mountpoints_below, python, report_of, running
from tests.support.sandbox import COMMAND

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(s3, sandbox, tmp_path):
    s3.put("a.txt", "hello")
    sandbox.variables["S3MOUNTFS_ENDPOINT_URL"] = s3.url
    (tmp_path / "my data").mkdir()
    return tmp_path / "my data"


def test_background_mount_from_relative_paths(cli, s3, folder, sandbox):
    (folder.parent / "link").symlink_to(folder)
    said = cli("mount", s3.source(), "link", "--cache-dir", "cache", cwd=folder.parent, check=True).stdout
    assert s3.source() in said and (folder / "a.txt").read_text() == "hello"
    report = report_of(folder)
    assert report["cache_dir"] == str(folder.parent / "cache")
    assert Path(report["log_file"]).parent == sandbox.home / ".local/state/s3mountfs"
    assert os.readlink(f"/proc/{report['pid']}/cwd") == "/"

    assert "Name its mountpoint" in cli("unmount", folder / "a.txt").stderr
    cli("unmount", "link/", cwd=folder.parent, check=True)
    assert not is_mounted(folder) and "Unmounted" in Path(report["log_file"]).read_text()
    wait_until(lambda: has_ended(report["pid"]))
    again = cli("unmount", folder)
    assert again.returncode == 1 and "not on an s3mountfs mount" in again.stderr


def test_mounting_with_closed_streams_from_a_deleted_folder(s3, folder, sandbox):
    script = 'mkdir gone; cd gone; rmdir ../gone; exec "$@" <&- >&- 2>&-'
    command = ["sh", "-c", script, "sh", *COMMAND, "mount", s3.source(), folder]
    subprocess.run(command, cwd=folder.parent, env=sandbox.environment(), check=True, timeout=60)
    assert (folder / "a.txt").read_text() == "hello"


def test_a_live_mount_is_joined_or_refused_and_a_dead_one_cleared(cli, s3, folder):
    cli("mount", s3.source(), folder, check=True)
    first = report_of(folder)["pid"]
    assert "already mounted" in cli("mount", s3.source(), folder, check=True).stderr
    for different, named in [([s3.source("x")], s3.source()), ([s3.source(), "--archives"], "--archives")]:
        refused = cli("mount", different[0], folder, *different[1:])
        assert refused.returncode == 1 and named in refused.stderr
    elsewhere = cli("mount", s3.source(), folder, env={"AWS_CONFIG_FILE": "another-store"})
    assert elsewhere.returncode == 1 and "AWS_CONFIG_FILE" in elsewhere.stderr
    assert report_of(folder)["pid"] == first

    os.kill(first, signal.SIGKILL)
    wait_until(lambda: cli("list", folder).stdout.endswith("dead\n"))
    assert "has died" in cli("stats", folder).stderr
    assert "Clearing a dead mount" in cli("mount", s3.source(), folder, check=True).stderr
    assert (folder / "a.txt").read_text() == "hello" and mountpoints_below(folder) == [folder]

    os.kill(report_of(folder)["pid"], signal.SIGKILL)
    cli("unmount", folder, check=True)
    assert not is_mounted(folder)


def test_a_stopped_daemon_is_not_waited_for(mount):
    mounted = mount()
    code = """
        import sys
        from s3mountfs import control
        print(control.is_dead(control.find_mount(sys.argv[1])))
    """
    mounted.process.send_signal(signal.SIGSTOP)
    os.waitpid(mounted.pid, os.WUNTRACED)
    assert run_python(code, mounted.path) == "False"


def test_mounting_on_the_working_directory_and_joining_with_relative_variables(cli, s3, folder):
    relative = {"AWS_CONFIG_FILE": "../config"}
    assert "Enter it again" in cli("mount", s3.source(), ".", cwd=folder, env=relative, check=True).stderr
    assert "already mounted" in cli("mount", s3.source(), ".", cwd=folder, env=relative, check=True).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_unmounts_cleanly(mount, number):
    mounted = mount()
    mounted.process.send_signal(number)
    assert mounted.process.wait(30) == 0 and not is_mounted(mounted.path)


def test_stats_name_every_process_and_sigterm_to_the_first_ends_them_all(cli, s3, folder):
    cli("mount", s3.source(), folder, "--workers", 3, check=True)
    report = json.loads(cli("stats", folder, "--json", check=True).stdout)
    processes = report["processes"]
    pids = [process["pid"] for process in processes]
    assert [process["role"] for process in processes] == ["supervisor", "server", *["worker"] * 3]
    assert pids[0] == report["pid"] and len(set(pids)) == 5
    for process in processes:
        assert f"s3mountfs.{process['role']}\0" in Path(f"/proc/{process['pid']}/cmdline").read_text()
        assert process["resident_memory"] > 0

    os.kill(report["pid"], signal.SIGTERM)
    wait_until(lambda: all(map(has_ended, pids)))
    assert not is_mounted(folder)


def test_a_busy_mount_names_its_users_and_can_be_detached(cli, s3, folder):
    cli("mount", s3.source(), folder, check=True)
    daemon = report_of(folder)["pid"]
    map_and_close = """
        import ctypes, mmap, sys
        with open(sys.argv[1], "rb") as file:
            ctypes.CDLL(None).mmap(None, 5, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), ctypes.c_long(0))
        print("mapped")
        input()
    """
    with (
        running("cat", cwd=folder) as resident,
        running(*python(map_and_close), folder / "a.txt") as mapper,
        (folder / "a.txt").open() as file,
    ):
        assert hear(mapper) == "mapped"
        refused = cli("unmount", folder)
        uses = {line.split()[0]: line for line in refused.stderr.splitlines()}
        assert refused.returncode == 1 and "--lazy" in refused.stderr
        assert "(cat): working directory" in uses[str(resident.pid)]
        assert "mapped file" in uses[str(mapper.pid)] and "open file" in uses[str(os.getpid())]

        cli("unmount", "--lazy", folder, check=True)
        assert not is_mounted(folder) and file.read() == "hello"
    wait_until(lambda: has_ended(daemon))


def test_interrupting_a_slow_start_leaves_no_mount(s3, folder, sandbox):
    answer = threading.Event()
    s3.inject(faults.stall(answer))
    log = sandbox.root / "log"
    with running(
        *COMMAND, "mount", s3.source(), folder, "--log-file", log, env=sandbox.environment()
    ) as command:
        wait_until(s3.count)
        command.kill()
        wait_until(lambda: "Giving up" in log.read_text())
    answer.set()
    assert not is_mounted(folder)


def write_config(folder, first, second):
    for name in "ab":
        (folder / name).mkdir()
    config = folder / "mounts.yaml"
    config.write_text(
        f"mounts:\n  a: {{source: {first}, mountpoint: a}}\n  b: {{source: {second}, mountpoint: b}}"
    )
    return config


def test_if_one_mount_of_a_config_fails_none_is_left(cli, s3, folder):
    result = cli("mount", "--config", write_config(folder, s3.source(), "s3://no-such-bucket"))
    assert result.returncode == 1 and "no-such-bucket" in result.stderr
    assert mountpoints_below(folder) == []


def test_unmounting_several_from_inside_one_goes_on_after_a_failure(cli, s3, folder):
    cli("mount", "--config", write_config(folder, s3.source(), s3.source()), check=True)
    assert cli("unmount", "", cwd=folder / "a").returncode == 2
    result = cli("unmount", ".", "../absent", "../b", cwd=folder / "a")
    assert result.returncode == 1 and "absent is not on an s3mountfs mount" in result.stderr
    assert mountpoints_below(folder) == []


@pytest.mark.parametrize("several", [False, True])
def test_systemd_hears_when_the_mounts_answer(s3, folder, sandbox, several):
    target = (
        ["--config", write_config(folder, s3.source(), s3.source())] if several else [s3.source(), folder]
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(sandbox.root / "notify"))
        systemd.settimeout(60)
        environment = sandbox.environment({"NOTIFY_SOCKET": systemd.getsockname()})
        with running(*COMMAND, "mount", "-f", *target, env=environment) as service:
            assert systemd.recv(100) == b"READY=1"
            assert [os.listdir(path) for path in mountpoints_below(folder)] == [["a.txt"]] * (1 + several)
            service.terminate()
            assert service.wait(30) == 0 and mountpoints_below(folder) == []


@pytest.mark.parametrize("by_fstab", [False, True])
def test_the_mount_program(s3, folder, sandbox, by_fstab):
    options = f"_netdev,endpoint-url={s3.url},file_mode=0640"
    programs = Path(sys.executable).parent
    if by_fstab and os.geteuid() == 0:
        escaped, fstab = str(folder).replace(" ", r"\040"), sandbox.root / "fstab"
        fstab.write_text(f"{programs}/s3mountfs#{s3.source()} {escaped} fuse {options} 0 0\n")
        command = ["mount", "--fstab", fstab, folder]
    else:  # What `mount -t fuse.s3mountfs` runs. It would drop the PATH that leads to this installation.
        command = ["/sbin/mount.fuse3", s3.source(), folder, "-o", f"rw,{options}", "-t", "fuse.s3mountfs"]
    environment = sandbox.environment({"PATH": f"{programs}:{os.environ['PATH']}"})
    subprocess.run(command, env=environment, check=True, timeout=60)
    assert (folder / "a.txt").stat().st_mode & 0o777 == 0o640
    daemon = report_of(folder)["pid"]
    subprocess.run(["fusermount3", "-u", folder], check=True, timeout=60)
    wait_until(lambda: has_ended(daemon))
