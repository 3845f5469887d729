"""A real torchrun job on CPU and loopback: two simulated nodes, with two ranks and a cache each."""

import json
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import wait_until
from tests.support.processes import has_ended, running

SAMPLES = 96


@pytest.mark.timeout(400)
def test_ranks_share_their_nodes_mount_and_see_every_sample_once(minio, sandbox, tmp_path):
    minio.put_many({f"train/class{n % 4}/{n}.txt": str(n) for n in range(SAMPLES)})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    nodes = [tmp_path / f"node{n}" for n in range(2)]
    environment = sandbox.environment({"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"})
    with ExitStack() as stack:
        launchers = []
        for number, node in enumerate(nodes):
            node.mkdir()
            command = [
                *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"),
                *(f"--node-rank={number}", "--master-addr=127.0.0.1", f"--master-port={port}"),
                *(Path(__file__).with_name("torchrun_job.py"), minio.source("train"), minio.url, node),
            ]
            launchers.append(launcher := stack.enter_context(running(*command, env=environment)))
            stack.callback(launcher.wait, 60)
            stack.callback(launcher.terminate)  # Unlike a kill, this takes the ranks with it.
        assert [launcher.wait(300) for launcher in launchers] == [0, 0]

    by_node = [[json.loads((node / f"rank{n}.json").read_text()) for n in range(2)] for node in nodes]
    ranks = [rank for node in by_node for rank in node]
    for epoch in range(2):
        assert sorted(n for rank in ranks for n in rank["epochs"][epoch]) == list(range(SAMPLES))
    assert ranks[0]["epochs"][0] != ranks[0]["epochs"][1]
    assert all(first["daemon"] == second["daemon"] for first, second in by_node)
    assert len({rank["daemon"] for rank in ranks}) == 2
    wait_until(lambda: all(has_ended(rank["daemon"]) for rank in ranks))
    assert not any(Path(rank["root"]).exists() for rank in ranks)
    assert all(any((node / "cache").iterdir()) for node in nodes)
