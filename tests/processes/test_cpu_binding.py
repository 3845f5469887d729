"""A mount runs on the CPUs of its job, not of the rank that starts it, and warns if it is left with few."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from s3mountfs import control
from s3mountfs.cli import cli as command
from tests.support.processes import hear, report_of, running, tell
from tests.support.sandbox import COMMAND

CPUS = sorted(os.sched_getaffinity(0))
FIRST, LAST = CPUS[0], CPUS[-1]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")]

ONE, TWO = ("taskset", "-c", f"{FIRST}"), ("taskset", "-c", f"{FIRST},{LAST}")
LAUNCHER = (
    sys.executable,
    "-c",
    "import subprocess, sys; subprocess.run(['env', 'LOCAL_RANK=0', *sys.argv[1:]])",
)


def srun(kind: str, *tasks: object) -> tuple[str, ...]:
    """The variables that tests/slurm gets from the real one."""
    return "env", f"SLURM_CPU_BIND_TYPE={kind}:", f"SLURM_CPU_BIND_LIST={','.join(map(str, tasks))}"


TASK_PER_CPU = srun("mask_cpu", hex(1 << FIRST), hex(1 << LAST))
STARTS = {
    "a task of srun": ((*TASK_PER_CPU, *ONE), {FIRST, LAST}),
    "a task of srun with a map": ((*srun("map_cpu", LAST, FIRST), *ONE), {FIRST, LAST}),
    "a bound rank": ((*TWO, *LAUNCHER, *ONE), {FIRST, LAST}),
    "taskset around the launcher": ((*ONE, *LAUNCHER), {FIRST}),
    "taskset inside a task of srun": ((*srun("mask_cpu", hex(1 << FIRST | 1 << LAST)), *ONE), {FIRST}),
}


def cpus_of(report: dict) -> set[frozenset[int]]:
    found = set()
    for process in report["processes"]:
        for thread in os.listdir(f"/proc/{process['pid']}/task"):
            with suppress(ProcessLookupError):  # The thread that made the report is just ending.
                found.add(frozenset(os.sched_getaffinity(int(thread))))
    return found


@pytest.mark.parametrize("start", STARTS)
def test_the_cpus_of_a_mount(start, s3, sandbox, tmp_path):
    wrapper, expected = STARTS[start]
    run = *COMMAND, "run", s3.source(), tmp_path, "--endpoint-url", s3.url, "--"
    with running(*wrapper, *run, "sh", "-c", "echo $$; read line") as runner:
        job, report = int(hear(runner)), report_of(tmp_path)
        assert cpus_of(report) == {frozenset(expected)}
        assert os.sched_getaffinity(job) == {FIRST}
        assert [process["role"] for process in report["processes"]].count("worker") == len(expected)
        assert ("confined to 1 of" in Path(report["log_file"]).read_text()) == (len(expected) == 1)
        tell(runner)
        assert runner.wait(30) == 0


def test_doctor_warns_of_a_confined_mount_and_of_a_confined_shell(mount, monkeypatch):
    def doctor() -> str:
        return CliRunner().invoke(command, ["doctor"], catch_exceptions=False).output

    os.sched_setaffinity(0, {FIRST})
    try:
        confined = mount()
        monkeypatch.setattr(control, "our_mounts", lambda: [control.find_mount(confined.path)])
        assert "A mount that is started here is confined to 1 of" in doctor()
    finally:
        os.sched_setaffinity(0, CPUS)
    said = doctor()
    assert f"The mount on {confined.path} is confined to 1 of" in said and "started here" not in said
