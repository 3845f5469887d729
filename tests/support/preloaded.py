"""Starts a mount's processes from an interpreter that has already done their imports.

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
from typing import Any, NoReturn

from s3mountfs import control

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloads"])


class PreloadedCommand:
    """`s3mountfs ARGUMENTS`, with as much of Popen's interface as tests use."""

    def __init__(self, arguments: list[str], environment: dict[str, str], output: Path) -> None:
        self._process = _CONTEXT.Process(target=_be_command, args=(arguments, environment, output))
        self._process.start()
        self.pid = self._process.pid

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if (status := self.poll()) is None:
            raise subprocess.TimeoutExpired("s3mountfs", timeout)
        return status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def _be_command(arguments: list[str], environment: dict[str, str], output: Path) -> NoReturn:
    with output.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    os.environ.clear()
    os.environ.update(environment)
    subprocess.Popen = _ForkingPopen
    _run("s3mountfs", arguments)


class _ForkingPopen(subprocess.Popen):
    def __init__(self, command: list[Any], **options: Any) -> None:
        match command:
            case [sys.executable, "-P", "-m", module, mailbox, path] if not control.find_mount(path):
                # It never returns, so the fork takes the place of the program.
                options["preexec_fn"] = partial(
                    _be_child, module, [mailbox, str(path)], options["env"], options["pass_fds"]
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
    os._exit(status)
