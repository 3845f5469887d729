"""A job finds its files or gets errors. It never finds the bare mountpoint, which looks like no data."""

import errno
import os
import signal
import subprocess
import time

import pytest

import s3mountfs
from s3mountfs import control
from tests.support import fails_with, wait_until
from tests.support.processes import has_ended, hear, is_mounted, kill_all, python, report_of, running, tell
from tests.support.sandbox import COMMAND

pytestmark = pytest.mark.slow

STUBBORN_JOB = """
    import os, signal, sys
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    print("started")
    input()
    print(os.listdir(sys.argv[1]))
"""


@pytest.fixture
def target(s3, sandbox, tmp_path):
    """The arguments of a mount on tmp_path."""
    s3.put("a.txt", "hello")
    return s3.source(), tmp_path, "--endpoint-url", s3.url


def kill_supervisor(path):
    kill_all([report_of(path)["pid"]])
    wait_until(lambda: control.is_dead(control.find_mount(path)))


def test_signals_to_every_process_leave_the_mount_to_the_job(target, tmp_path):
    with running(*COMMAND, "run", *target, "--", *python(STUBBORN_JOB), tmp_path) as runner:
        assert hear(runner) == "started"
        report = report_of(tmp_path)
        pids = [process["pid"] for process in report["processes"]]
        for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            kill_all([*pids, runner.pid], number)
        time.sleep(0.5)
        assert [process["pid"] for process in report_of(tmp_path)["processes"]] == pids
        tell(runner)
        assert hear(runner) == "['a.txt']" and runner.wait(30) == 0
    assert not is_mounted(tmp_path)


def test_a_job_that_outlives_a_killed_run_keeps_the_mount(target, tmp_path):
    with running(*COMMAND, "run", *target, "--", *python(STUBBORN_JOB), tmp_path) as runner:
        assert hear(runner) == "started"
        daemon = report_of(tmp_path)["pid"]
        runner.kill()
        runner.wait()
        time.sleep(0.5)
        tell(runner)
        assert hear(runner) == "['a.txt']"
    wait_until(lambda: has_ended(daemon))
    assert not is_mounted(tmp_path)


def test_what_a_command_leaves_running_does_not_keep_the_mount(target, tmp_path):
    with running(*COMMAND, "run", *target, "--", "sh", "-c", "exec 9<&0; cat <&9 &") as runner:
        assert runner.wait(30) == 0 and not is_mounted(tmp_path)


def test_a_mount_that_a_job_has_joined_stays_until_it_ends(cli, s3, target, tmp_path):
    cli("mount", *target, check=True)
    with s3mountfs.mount(s3.source(), tmp_path, endpoint_url=s3.url):
        refused = cli("unmount", "--lazy", tmp_path)
        assert refused.returncode == 1 and f"a job (pid {os.getpid()})" in refused.stderr
        assert (
            "busy" in subprocess.run(["fusermount3", "-u", tmp_path], capture_output=True, text=True).stderr
        )
        kill_all([report_of(tmp_path)["pid"]], signal.SIGTERM)
        time.sleep(0.5)
        assert os.listdir(tmp_path) == ["a.txt"]
    wait_until(lambda: not is_mounted(tmp_path))


def test_a_dead_mount_and_its_successor_stay_for_the_first_job(cli, s3, target, tmp_path):
    with s3mountfs.mount(s3.source(), tmp_path, endpoint_url=s3.url):
        kill_supervisor(tmp_path)
        assert "held by a job" in cli("unmount", tmp_path).stderr
        assert "other data" in cli("mount", s3.source("other"), *target[1:]).stderr
        with fails_with(errno.ENOTCONN):
            os.listdir(tmp_path)
        cli("run", *target, "--", "true", check=True)
        assert os.listdir(tmp_path) == ["a.txt"]
    wait_until(lambda: not is_mounted(tmp_path))


def test_a_mount_that_is_entered_by_hand_is_not_collected(s3, target, tmp_path):
    code = """
        import gc, os, sys, s3mountfs
        root = s3mountfs.mount(sys.argv[1], sys.argv[2], endpoint_url=sys.argv[4]).__enter__()
        gc.collect()
        print(os.listdir(root))
    """
    with running(*python(code), *target) as job:
        assert hear(job) == "['a.txt']"
    wait_until(lambda: not is_mounted(tmp_path))


def test_a_foreground_command_that_holds_several_mounts_is_no_job(cli, s3, target, tmp_path):
    mounts = [f"  {name}: {{source: {s3.source()}, mountpoint: {name}}}" for name in "ab"]
    (tmp_path / "mounts.yaml").write_text("\n".join(["mounts:", *mounts]))
    for name in "ab":
        (tmp_path / name).mkdir()
    with running(*COMMAND, "mount", "-f", "--config", tmp_path / "mounts.yaml", *target[2:]) as service:
        assert hear(service).startswith("Mounted")
        cli("unmount", tmp_path / "a", check=True)
        assert service.wait(30) == 0 and not is_mounted(tmp_path / "b")
