"""One workload on one contender: its mounts, its reader processes and the figures that come out."""

import contextlib
import gc
import math
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any, NamedTuple, Self

from benchmarks.contenders import COPIES, LOCAL, OURS, VERSIONS, Launcher, Mount
from benchmarks.data import Bucket, Catalog
from benchmarks.store import NO_LIST, Store
from benchmarks.usage import MemoryWatch, cpu_by_process, profiled

Job = Callable[[], Any]


class Outcome(NamedTuple):
    value: Any
    began: float
    ended: float


class Cpu(NamedTuple):
    """Seconds that a mount spent: in all, and in each process that has a role."""

    total: float
    by_role: dict[str, list[float]]

    @classmethod
    def since(cls, before: dict[int, float], mount: Mount) -> Self:
        now = mount.cpu_by_process()
        by_role = {}
        for pid, role in mount.roles.items():
            if pid not in now:
                raise RuntimeError(f"the mount's {role} has ended")
            by_role.setdefault(role, []).append(now[pid] - before[pid])
        return cls(sum(now.values()) - sum(before.values()), by_role)


class Pass(NamedTuple):
    """What a set of readers did together."""

    amount: int
    rate: float
    seconds: float
    cpu: Cpu
    fetched: int


@dataclass
class Trial:
    contender: str
    catalog: Catalog
    store: Store
    launcher: Launcher
    peer_cutoff: float
    seconds: float
    """How long the workloads read that go by the clock."""
    extra_flags: Sequence[str] = ()
    profile: Path | None = None
    profile_flags: Sequence[str] = ()
    figures: dict[str, float] = field(default_factory=dict)
    cut_off: list[str] = field(default_factory=list)
    """The figures that are rated on a part of their workload."""
    mounts: int = 0

    @property
    def cutoff(self) -> float:
        """Only peers are ever cut off, and only where their rate is steady from the start."""
        return math.inf if self.contender in (*VERSIONS, LOCAL, *COPIES) else self.peer_cutoff

    @contextlib.contextmanager
    def mount(
        self,
        bucket: Bucket,
        *flags: str,
        can_list: bool = True,
        memory: MemoryWatch | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Iterator[Mount]:
        """The first mount of a trial finds an empty cache. `flags` are for either version of s3mountfs."""
        if self.contender == LOCAL:
            root = self.catalog.local_copy(bucket)
            os.sync()
            yield Mount(root)
            return
        name = bucket.name if can_list else bucket.name + NO_LIST
        if self.contender == OURS:
            flags += tuple(self.extra_flags)
        self.mounts += 1
        launcher = replace(self.launcher, variables=variables or {})
        with contextlib.ExitStack() as stack:
            mount = stack.enter_context(launcher.start(self.contender, name, flags, memory))
            if (output := self.profile) and self.contender == OURS:
                if self.mounts > 1:
                    output = output.with_stem(f"{output.stem}-{self.mounts}")
                stack.enter_context(profiled(mount.daemons[0], output, self.profile_flags))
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
        cpu, fetched = mount.cpu_by_process(), self.store.counts()["bytes"]
        outcomes = self.together(jobs)
        amount = sum(outcome.value for outcome in outcomes)
        seconds = max(outcome.ended for outcome in outcomes) - min(outcome.began for outcome in outcomes)
        fetched = self.store.counts()["bytes"] - fetched
        return Pass(amount, amount / seconds, seconds, Cpu.since(cpu, mount), fetched)

    def record_files(self, figure: str, done: Pass, total: int) -> None:
        self._record(figure, done, total, done.rate, 1e6 / done.amount)

    def record_bytes(self, figure: str, done: Pass, total: int) -> None:
        self._record(figure, done, total, done.rate / 1e6, 1e9 / done.amount)

    def _record(self, figure: str, done: Pass, total: int, rate: float, cpu_scale: float) -> None:
        self.figures[figure] = rate
        if self.contender not in (LOCAL, *COPIES):
            self.figures[f"{figure}.cpu"] = done.cpu.total * cpu_scale
        for role, seconds in done.cpu.by_role.items():
            self.figures[f"{figure}.cpu.{role}"] = sum(seconds) * cpu_scale
        if done.amount < total:
            self.cut_off.append(figure)

    def store_usage(self) -> dict[str, float]:
        return self.store.counts() | {"cpu": sum(cpu_by_process([self.store.pid]).values())}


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
