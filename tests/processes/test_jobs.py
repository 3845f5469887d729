"""`s3mountfs run`, `s3mountfs.mount()`, and one mount for many processes."""

import os
import pty
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import s3mountfs
from tests.support import faults, run_python, wait_until
from tests.support.processes import has_ended, hear, is_mounted, python, report_of, running, tell
from tests.support.sandbox import COMMAND

pytestmark = pytest.mark.slow

RANK = """
    import os, sys, s3mountfs
    with s3mountfs.mount(sys.argv[1], endpoint_url=sys.argv[2]) as root:
        if os.fork() == 0:  # A worker that outlives its rank.
            os.read(int(sys.argv[3]), 1)
            os._exit(0)
        print(root)
        input()
    print("left")
"""


@pytest.fixture
def run(s3, sandbox, tmp_path):
    """The start of a `run` command that mounts on tmp_path."""
    s3.put("a.txt", "hello")
    return "run", s3.source(), tmp_path, "--endpoint-url", s3.url, "--"


def test_run_passes_on_streams_arguments_and_status(cli, run, tmp_path):
    result = cli(*run, "sh", "-c", 'cat "$0/a.txt" -; echo "$@"; exit 7', tmp_path, "--", "-h", input=" in ")
    assert (result.returncode, result.stdout) == (7, "hello in -- -h\n")
    assert not is_mounted(tmp_path)


def test_run_without_a_runnable_command(cli, run, tmp_path):
    assert cli(*run, "no-such-command").returncode == 127
    assert cli(*run, tmp_path / "a.txt").returncode == 126
    assert "after `--`" in cli(*run[:-1], "true").stderr
    assert "after `--`" in cli(*run[:-1], "python", "train.py", "--lr", "3").stderr
    assert not is_mounted(tmp_path)


def test_run_forwards_signals_while_the_mount_still_works(run, tmp_path):
    job = """
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        print("started")
        signal.sigwait([signal.SIGUSR1])
        print(open(sys.argv[1]).read())
        input()
    """
    with running(*COMMAND, *run, *python(job), tmp_path / "a.txt") as runner:
        assert hear(runner) == "started"
        runner.send_signal(signal.SIGUSR1)
        assert hear(runner) == "hello"
        runner.terminate()
        assert runner.wait(30) == 128 + signal.SIGTERM
    assert not is_mounted(tmp_path)


def test_ctrl_c_reaches_the_command_once_and_spares_the_mount(run, tmp_path):
    job = """
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("started")
        signal.sigwait([signal.SIGINT])
        print(signal.sigtimedwait([signal.SIGINT], 0.5), open(sys.argv[1]).read())
    """
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *COMMAND, *run, *python(job), tmp_path / "a.txt"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, text=True) as runner:
        assert hear(runner) == "started"
        os.write(keyboard, b"\x03")
        assert hear(runner) == "None hello" and runner.wait(30) == 0
    os.close(keyboard)
    os.close(terminal)


def test_killing_run_ends_the_job_and_the_mount(run, tmp_path):
    with running(*COMMAND, *run, "sh", "-c", "echo $$; exec sleep 100") as runner:
        job, daemon = int(hear(runner)), report_of(tmp_path)["pid"]
        runner.kill()
        wait_until(lambda: has_ended(job) and has_ended(daemon))
    assert not is_mounted(tmp_path)


def test_run_leaves_a_mount_that_was_there_before(cli, run, tmp_path):
    cli("mount", *run[1:-1], check=True)
    assert cli(*run, "cat", tmp_path / "a.txt").stdout == "hello"
    assert is_mounted(tmp_path)


def test_python_mount_is_temporary_nests_and_survives_an_exception(s3, sandbox):
    s3.put("data/a.txt", "hello")
    with pytest.raises(KeyError), s3mountfs.mount(s3.source("data"), endpoint_url=s3.url) as root:
        with s3mountfs.mount(s3.source("data/"), endpoint_url=s3.url) as again:
            assert again == root
        assert (root / "a.txt").read_text() == "hello"
        daemon = report_of(root)["pid"]
        raise KeyError
    assert daemon != os.getpid() and not root.exists()
    wait_until(lambda: has_ended(daemon))


def test_a_file_that_is_still_open_outlives_the_block(s3, sandbox, tmp_path):
    s3.put("a.txt", "hello")
    with s3mountfs.mount(s3.source(), tmp_path, endpoint_url=s3.url, cache_size=0) as root:
        file, daemon = (root / "a.txt").open(), report_of(root)["pid"]
    with file:
        assert not is_mounted(tmp_path) and file.read() == "hello"
    wait_until(lambda: has_ended(daemon))


def test_leaving_clears_the_mount_of_a_killed_daemon(s3, sandbox):
    with s3mountfs.mount(s3.source(), endpoint_url=s3.url) as root:
        daemon = report_of(root)["pid"]
        os.kill(daemon, signal.SIGKILL)
        wait_until(lambda: has_ended(daemon))
    assert not is_mounted(root) and not root.exists()


def test_python_errors_are_typed(s3, sandbox, tmp_path):
    s3.inject(faults.accept_keys([]), when=lambda request: request.bucket == s3.name)
    for expected, source, options in [
        (s3mountfs.NotFound, "s3://no-such-bucket", {}),
        (s3mountfs.AccessDenied, s3.source(), {}),
        (s3mountfs.ConfigError, s3.source(), {"cache_sise": 1}),
        (s3mountfs.MountError, s3.source(), {"mountpoint": tmp_path / "absent"}),
    ]:
        with pytest.raises(expected), s3mountfs.mount(source, endpoint_url=s3.url, **options):
            pass


def test_a_forked_worker_that_leaves_the_block_does_not_end_the_mount(s3, sandbox):
    s3.put("a.txt", "hello")
    code = """
        import os, sys, s3mountfs
        with s3mountfs.mount(sys.argv[1], endpoint_url=sys.argv[2]) as root:
            if os.fork() == 0:
                sys.exit()
            os.wait()
            print((root / "a.txt").read_text())
    """
    assert run_python(code, s3.source(), s3.url) == "hello"


def test_eight_ranks_share_a_daemon_until_the_last_is_gone(s3, sandbox):
    s3.put("a.txt", "hello")
    workers_wait, workers_end = os.pipe()
    with ExitStack() as stack:
        stack.callback(os.close, workers_wait)
        stack.callback(os.close, workers_end)
        command = (*python(RANK), s3.source(), s3.url, workers_wait)
        ranks = [stack.enter_context(running(*command, pass_fds=[workers_wait])) for _ in range(8)]
        (root,) = {Path(hear(rank)) for rank in ranks}
        report = report_of(root)
        for rank in ranks[:4]:
            tell(rank)
            assert hear(rank) == "left"
        for rank in ranks[4:7]:
            rank.kill()
            rank.wait()
        assert (root / "a.txt").read_text() == "hello" and report_of(root)["pid"] == report["pid"]

        ranks[7].kill()
        wait_until(lambda: has_ended(report["pid"]))
        assert not root.exists()
    assert Path(report["log_file"]).read_text().count("is mounting") == 1


def test_importing_the_package_loads_nothing_heavy():
    heavy = "{'botocore', 'mfusepy', 'pycurl', 'rich', 'torch', 'yaml'}"
    assert (
        run_python(f"import sys, s3mountfs.cli.commands.mount; print({heavy} & set(sys.modules))") == "set()"
    )
