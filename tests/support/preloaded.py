"""Starts commands and a mount's processes from an interpreter that has already done their imports.

A mount is four interpreters, which spend a second of CPU on imports: more than most tests need for
everything else. So here the command is a fork of multiprocessing's fork server, and its first children are
forks of the command. They run the same `main` with the same arguments, variables and descriptors as ever.
Children that replace dead ones start in the ordinary way.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import traceback
from collections.abc import Collection
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NoReturn

from s3mountfs import control

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloads"])


class PreloadedCommand:
    """`s3mountfs ARGUMENTS`, with as much of Popen's interface as tests use."""

    def __init__(self, arguments: list[str], environment: dict[str, str], stdout: Path, stderr: Path) -> None:
        self._process = _CONTEXT.Process(target=_be_command, args=(arguments, environment, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None and (status := self._process.exitcode) is not None:
            self.returncode = status
            self._process.close()
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.poll() is None:
            self._process.join(timeout)
        if (status := self.poll()) is None:
            raise subprocess.TimeoutExpired("s3mountfs", timeout)
        return status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def run_preloaded(
    arguments: list[str], environment: dict[str, str], timeout: float
) -> subprocess.CompletedProcess[str]:
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        command = PreloadedCommand(arguments, environment, Path(stdout.name), Path(stderr.name))
        try:
            status = command.wait(timeout)
        finally:
            command.kill()
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


def _be_command(arguments: list[str], environment: dict[str, str], stdout: Path, stderr: Path) -> NoReturn:
    for stream, path in enumerate((os.devnull, stdout, stderr)):
        with open(path, "ab" if stream else "rb") as file:
            os.dup2(file.fileno(), stream)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(environment)
    subprocess.Popen = _ForkingPopen
    _run("s3mountfs", arguments)


class _ForkingPopen(subprocess.Popen):
    def __init__(self, command: list[Any], **options: Any) -> None:
        match command:
            case [sys.executable, "-P", "-m", module, first, path] if not control.find_mount(path):
                # It never returns, so the fork takes the place of the program.
                options["preexec_fn"] = partial(
                    _be_child, module, [first, str(path)], options["env"], options["pass_fds"]
                )
        super().__init__(command, **options)


def _be_child(
    module: str, arguments: list[str], environment: dict[str, str], kept: Collection[int]
) -> NoReturn:
    gc.enable()  # Popen has disabled it.
    # The supervisor's objects may still close their descriptors, so those numbers must not be reused.
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, nothing, *kept}:
        os.dup2(nothing, descriptor, inheritable=False)
    os.environ.clear()
    os.environ.update(environment)
    _run(module, arguments)


def _run(module: str, arguments: list[str]) -> NoReturn:
    sys.argv[1:], status = arguments, 0
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
