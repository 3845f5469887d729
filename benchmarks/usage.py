"""What processes cost. A mount is its command and all that descends from it."""

import contextlib
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import psutil

_SAMPLE_EVERY = 0.05
_SAMPLING_SHARE = 0.05  # Of one core, at most: some mounts are timed while they are watched.


def process_tree(roots: Iterable[int]) -> list[psutil.Process]:
    processes = []
    for pid in roots:
        with contextlib.suppress(psutil.NoSuchProcess):
            root = psutil.Process(pid)
            processes += [root, *root.children(recursive=True)]
    return processes


def cpu_by_process(roots: Iterable[int]) -> dict[int, float]:
    """Seconds so far. Those of a child that has ended count for its parent."""
    seconds = {}
    for process in process_tree(roots):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds[process.pid] = sum(process.cpu_times()[:4])
    return seconds


class MemoryWatch:
    """Samples the sum of PSS, which counts once what several processes share."""

    def __init__(self) -> None:
        self._root = 0
        self._samples: list[int] = []

    @contextlib.contextmanager
    def watching(self, root: int) -> Iterator[None]:
        self._root = root
        stop = threading.Event()
        thread = threading.Thread(target=self._keep_sampling, args=(stop,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def peak_megabytes(self) -> float:
        self._sample()
        return max(self._samples) / 1e6

    def _keep_sampling(self, stop: threading.Event) -> None:
        cost = 0.0
        while not stop.wait(max(_SAMPLE_EVERY, cost / _SAMPLING_SHARE)):
            began = time.thread_time()
            self._sample()
            cost = time.thread_time() - began

    def _sample(self) -> None:
        total = 0
        for process in process_tree([self._root]):
            # A setuid child, such as fusermount3, is closed to an ordinary user.
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                total += process.memory_full_info().pss
        self._samples.append(total)


@contextlib.contextmanager
def profiled(pid: int, output: Path, flags: Sequence[str]) -> Iterator[None]:
    """Record the process and its descendants with py-spy, in the format that the file's suffix suggests."""
    style = {".svg": "flamegraph", ".json": "speedscope"}.get(output.suffix, "raw")
    command = [Path(sys.executable).with_name("py-spy"), "record", "--pid", str(pid), "--subprocesses"]
    command += ["--format", style, "--output", output, *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as spy:
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
