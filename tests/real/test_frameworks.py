"""An unchanged job of two ranks, through a shell and torchrun, with and without announcing."""

import io
import json
import socket
import sys
from pathlib import Path

import pytest
from PIL import Image

FRAMEWORKS = ("spawned", "accelerate", "resumed_trainer", "lightning")
COUNT = 240
VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def shade(number):
    Image.new("L", (1, 1), number).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.mark.timeout(400)
def test_each_rank_announces_its_share_and_computes_the_same(s3, cli, tmp_path):
    s3.put_many({f"{name}/{number}.png": shade(number) for name in FRAMEWORKS for number in range(COUNT)})
    (root := tmp_path / "data").mkdir()
    (output := tmp_path / "plain").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    job = ["sh", "-c", '"$@"', "sh", *torchrun, Path(__file__).with_name("frameworks_job.py"), root]
    run = ["run", s3.source(), root, "--endpoint-url", s3.url]
    result = cli(*run, "--", *job, env=VARIABLES, cwd=tmp_path, timeout=380, check=True)
    assert "s3mountfs " not in result.stderr
    for rank in range(2):
        followed, plain, announced = json.loads((output / f"{rank}.json").read_text())
        assert followed == plain
        for name in FRAMEWORKS:
            read = [f"{name}/{number:.0f}.png" for number, _ in followed[name]["seen"]]
            own = {path for path in announced if path.startswith(name)}
            assert len(read) == COUNT // 2 and set(read[32:]) <= own, name
            assert len(own - set(read)) < COUNT // 4, (
                name
            )  # A first guess can be wrong in so small a dataset.
