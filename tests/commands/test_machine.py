"""Defaults that depend on the machine, and on the cgroup that a scheduler has put the job in."""

import os

import pytest

from s3mountfs.config import machine
from tests.support import run_python


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Writes the files of a hierarchy with both versions of cgroups."""
    membership = tmp_path / "membership"
    membership.write_text("5:cpu,cpuacct:/old\n4:memory:/old\n0::/job/step\n")
    monkeypatch.setattr(machine, "_CGROUPS", (membership, tmp_path))

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return membership, tmp_path

    return write


def test_the_memory_limit_of_an_ancestor_cgroup_counts(cgroups):
    files = {"job/memory.max": 1000, "job/step/memory.max": "max", "memory/old/memory.limit_in_bytes": 2000}
    assert sorted(machine.cgroup_limits(*cgroups(files))) == [1000, 2000]


@pytest.mark.parametrize(
    ("cores", "files", "workers"),
    [
        (1, {}, 1),
        (2, {}, 2),
        (5, {}, 2),
        (12, {}, 6),
        (192, {}, 16),
        (192, {"job/step/cpu.max": "max 100000"}, 16),
        (192, {"job/step/cpu.max": "50000 100000"}, 1),
        (192, {"job/cpu.max": "800000 100000", "job/step/cpu.max": "1200000 100000"}, 4),
        (6, {"job/cpu.max": "1600000 100000"}, 3),
        (192, {"cpu/old/cpu.cfs_quota_us": 300000, "cpu/old/cpu.cfs_period_us": 50000}, 3),
        (192, {"cpu/old/cpu.cfs_quota_us": -1, "cpu/old/cpu.cfs_period_us": 100000}, 16),
    ],
)
def test_workers_follow_the_affinity_and_the_quota(cgroups, monkeypatch, cores, files, workers):
    cgroups(files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    assert machine.default_workers() == workers


def test_a_job_that_is_bound_to_one_core_gets_one_worker(s3, sandbox):
    code = """
        import os, sys, s3mountfs
        from s3mountfs import control
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        with s3mountfs.mount(sys.argv[1], endpoint_url=sys.argv[2]) as root:
            (report,) = control.call(control.find_mount(root), "stats")
        print(*(process["role"] for process in report["processes"]))
    """
    assert run_python(code, s3.source(), s3.url) == "supervisor server worker"
