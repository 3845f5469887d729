"""configs/slurm.sbatch under real Slurm, on two nodes of two CPUs. Run it with `make test-slurm`."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.slurm.cluster import NODES, Cluster
from tests.support import Sandbox, Service, wait_until
from tests.support.processes import has_ended
from tests.support.services import run_minio

pytestmark = pytest.mark.timeout(300)

ROOT = Path(__file__).parents[2]
SAMPLES = list(range(96))
ONE_TASK_PER_NODE = "--ntasks-per-node=1", "--cpus-per-task=2"
ONE_TASK_PER_CPU = "--ntasks-per-node=2", "--cpus-per-task=1"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory) -> Iterator[Service]:
    with run_minio(tmp_path_factory.mktemp("minio")) as url:
        service = Service(url)
        service.put_many({f"class{n % 4}/{n}.txt": str(n) for n in SAMPLES})
        yield service


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Sandbox() as sandbox:
        cluster = Cluster(Path(os.environ["UNPACKED_SLURM"]).resolve(), sandbox.root, sandbox.environment())
        with cluster.running():
            yield cluster


@pytest.fixture
def sbatch(cluster, bucket):
    def submit(shape: tuple[str, ...], *command: object) -> str:
        return cluster.run(
            *("sbatch", "--parsable", f"--nodes={len(NODES)}", "--gpus-per-node=0", *shape),
            *(ROOT / "configs/slurm.sbatch", bucket.source(), *command),
            AWS_ENDPOINT_URL=bucket.url,
            LOCAL_SCRATCH=str(cluster.scratch),
            TMPDIR=str(cluster.scratch),
            USER="me",
            PYTHONPATH=str(ROOT),
            GLOO_SOCKET_IFNAME="lo",
        )

    yield submit
    print(cluster.logs())  # pytest shows this only for a test that failed.
    cluster.cancel_jobs()


def reports(folder: Path) -> list[dict]:
    return [json.loads(file.read_text()) for file in folder.glob("*.json")]


def assert_nothing_is_left(cluster: Cluster, ranks: list[dict]) -> None:
    assert cluster.mounts() == []
    assert all(has_ended(pid) for rank in ranks for pid in rank["pids"])


def test_torchrun_sees_every_sample_once_per_epoch(cluster, sbatch, tmp_path):
    job = sbatch(
        ONE_TASK_PER_NODE, "torchrun", "--nproc-per-node=2", "-m", "tests.slurm.job", "train", tmp_path
    )
    assert cluster.wait_for(job) == "COMPLETED"

    ranks = reports(tmp_path)
    for epoch in range(2):
        assert sorted(n for rank in ranks for n in rank["epochs"][epoch]) == SAMPLES
    assert ranks[0]["epochs"][0] != ranks[0]["epochs"][1]
    assert len(ranks) == 4 and all(len(rank["cpus"]) == 2 for rank in ranks)
    assert sorted(node for node, _ in {(rank["node"], rank["pids"][0]) for rank in ranks}) == list(NODES)
    assert_nothing_is_left(cluster, ranks)
    for node in NODES:
        assert not list(cluster.disk(node).glob(f"me/data-{job}*"))
        assert any((cluster.disk(node) / "me/s3mountfs").iterdir())


def test_bound_tasks_share_a_mount_on_all_their_cpus_that_outlasts_scancel(cluster, sbatch, tmp_path):
    job = sbatch(ONE_TASK_PER_CPU, sys.executable, "-m", "tests.slurm.job", "save", tmp_path)
    wait_until(lambda: len(reports(tmp_path)) == 4, timeout=90)
    assert cluster.mounts() == list(NODES)
    for node in NODES:
        first, second = (rank for rank in reports(tmp_path) if rank["node"] == node)
        assert first["cpus"] != second["cpus"]
        assert first["mount_cpus"] == sorted(first["cpus"] + second["cpus"])

    cluster.run("scancel", job)
    assert cluster.wait_for(job) == "CANCELLED"
    assert [rank.get("samples") for rank in reports(tmp_path)] == [SAMPLES] * 4
    assert_nothing_is_left(cluster, reports(tmp_path))


def test_a_job_that_slurm_has_to_kill_leaves_no_mount(cluster, sbatch, tmp_path):
    job = sbatch(ONE_TASK_PER_NODE, sys.executable, "-m", "tests.slurm.job", "hang", tmp_path)
    wait_until(lambda: len(reports(tmp_path)) == 2, timeout=90)
    assert cluster.mounts() == list(NODES)
    cluster.run("scancel", job)
    assert cluster.wait_for(job) == "CANCELLED"
    assert_nothing_is_left(cluster, reports(tmp_path))
