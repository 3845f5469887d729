"""One workload on one contender: its mounts, its reader processes and the figures that come out."""

import contextlib
import gc
import math
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.contenders import COPY, LOCAL, OURS, Launcher, Mount, cpu_seconds, profiled
from benchmarks.data import Bucket, Catalog
from benchmarks.store import NO_LIST, Store

Job = Callable[[], Any]


class Outcome(NamedTuple):
    value: Any
    began: float
    ended: float


class Pass(NamedTuple):
    """What a set of readers did together."""

    amount: int
    rate: float
    seconds: float
    daemon_cpu: float
    fetched: int


@dataclass
class Trial:
    contender: str
    catalog: Catalog
    store: Store
    launcher: Launcher
    peer_cutoff: float
    extra_flags: Sequence[str] = ()
    profile: Path | None = None
    profile_flags: Sequence[str] = ()
    figures: dict[str, float] = field(default_factory=dict)
    cut_off: list[str] = field(default_factory=list)
    """The figures that are rated on a part of their workload."""

    @property
    def cutoff(self) -> float:
        """Only peers are ever cut off, and only where their rate is steady from the start."""
        return math.inf if self.contender in (OURS, LOCAL, COPY) else self.peer_cutoff

    @contextlib.contextmanager
    def mount(self, bucket: Bucket, *flags: str, can_list: bool = True) -> Iterator[Mount]:
        """The first mount of a trial finds an empty cache. `flags` are for s3mountfs."""
        if self.contender == LOCAL:
            root = self.catalog.local_copy(bucket)
            os.sync()
            yield Mount(root)
            return
        name = bucket.name if can_list else bucket.name + NO_LIST
        with contextlib.ExitStack() as stack:
            mount = stack.enter_context(
                self.launcher.start(self.contender, name, [*flags, *self.extra_flags])
            )
            if self.profile and self.contender == OURS:
                stack.enter_context(profiled(mount.daemons[0], self.profile, self.profile_flags))
            yield mount

    def call(self, job: Job) -> Outcome:
        return self.together([job])[0]

    def together(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Run each job in a process of its own, from the same instant on, within the time limit."""
        context = multiprocessing.get_context("fork")
        start = context.Barrier(len(jobs))
        deadline = time.monotonic() + self.launcher.time_limit
        processes = {}
        try:
            for job in jobs:
                receiver, sender = context.Pipe(duplex=False)
                process = context.Process(target=_run, args=(job, start, sender))
                process.start()
                processes[receiver] = process
                sender.close()
            outcomes = {}
            while len(outcomes) < len(jobs):
                ready = wait(processes.keys() - outcomes.keys(), deadline - time.monotonic())
                if not ready:
                    raise TimeoutError(f"not done after {self.launcher.time_limit:g} s")
                outcomes |= {receiver: _receive(receiver) for receiver in ready}
            return [outcomes[receiver] for receiver in processes]
        finally:
            # A reader that is stuck in the mount dies only with the daemon, so it is not waited for.
            for process in processes.values():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.join(0.2)

    def measure(self, mount: Mount, jobs: Sequence[Job]) -> Pass:
        """Time jobs that each return how much they read."""
        cpu, fetched = mount.cpu_seconds(), self.store.counts()["bytes"]
        outcomes = self.together(jobs)
        amount = sum(outcome.value for outcome in outcomes)
        seconds = max(outcome.ended for outcome in outcomes) - min(outcome.began for outcome in outcomes)
        fetched = self.store.counts()["bytes"] - fetched
        return Pass(amount, amount / seconds, seconds, mount.cpu_seconds() - cpu, fetched)

    def record_files(self, figure: str, done: Pass, total: int) -> None:
        self._record(figure, done, total, done.rate, done.daemon_cpu / done.amount * 1e6)

    def record_bytes(self, figure: str, done: Pass, total: int) -> None:
        self._record(figure, done, total, done.rate / 1e6, done.daemon_cpu / done.amount * 1e9)

    def _record(self, figure: str, done: Pass, total: int, rate: float, cpu: float) -> None:
        self.figures[figure] = rate
        if self.contender not in (LOCAL, COPY):
            self.figures[f"{figure}.cpu"] = cpu
        if done.amount < total:
            self.cut_off.append(figure)

    def store_usage(self) -> dict[str, float]:
        return self.store.counts() | {"cpu": cpu_seconds(self.store.pid)}


def _run(job: Job, start: Barrier, sender: Connection) -> None:
    os.setpgid(0, 0)
    gc.freeze()  # Or a reader would be slower once this process has imported PyTorch.
    start.wait()
    began = time.monotonic()
    try:
        sender.send(Outcome(job(), began, time.monotonic()))
    except Exception as error:
        sender.send(traceback.format_exception_only(error)[-1].strip())


def _receive(receiver: Connection) -> Outcome:
    try:
        outcome = receiver.recv()
    except EOFError:
        outcome = "a reader was killed"
    if isinstance(outcome, str):
        raise RuntimeError(outcome)
    return outcome
