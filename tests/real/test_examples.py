"""Runs each script in examples/ as its docstring says."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.archives.samples import make_tar, make_zip
from tests.real.samples import credentials_file, picture
from tests.support import MiB, faults, random_bytes

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(sandbox):
    def run(name: str, *arguments: object, endpoint: str | None = None) -> list[str]:
        command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
        environment = sandbox.environment({"AWS_ENDPOINT_URL": endpoint})
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=100, check=False
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run


def test_webdataset_with_two_endpoints(example, minio, minio_https, tmp_path):
    for shard in range(4):
        minio.put(f"shards/train-00{shard}.tar", make_tar({f"{shard}-{n}.jpg": picture(n) for n in range(5)}))
    printed = example(
        "webdataset_two_endpoints.py",
        minio.source("shards"),
        credentials_file(tmp_path / "data.json", minio),
        minio_https.source("run7"),
        credentials_file(tmp_path / "models.json", minio_https),
    )
    assert printed == ["resumed after 20 samples"]
    assert minio_https.get("run7/last.pt")


def test_imaginaire(example, minio, tmp_path):
    files = {
        f"{kind}/{stem}.{extension}": picture(stem, format)
        for kind, extension, format in [("photos", "jpg", "JPEG"), ("masks", "png", "PNG")]
        for stem in ("cover", "day1/f001", "day1/f002")
    }
    minio.put_many({f"harbour/{name}": data for name, data in files.items()})
    minio.put("harbour/photos/unnamed.jpg", picture(0))
    minio.put("harbour/metadata.json", json.dumps({"photos": "jpg", "masks": "png"}))
    minio.put(
        "harbour/all_filenames.json", json.dumps({"harbour/day1": ["f001", "f002"], "harbour/.": ["cover"]})
    )
    login = credentials_file(tmp_path / "login.json", minio)
    printed = example("imaginaire_object_store.py", minio.source("harbour"), login)
    assert printed == [f"{name} (32, 24)" for name in files]


def test_big_vision_hosts_share_the_rows(example, minio):
    minio.put_many({f"set/images/birds/{n}.jpg": bytes(n + 1) for n in range(5)})
    rows = [{"image": f"birds/{n}.jpg", "suffix": f"bird-{n}"} for n in range(5)]
    minio.put("set/train.jsonl", "\n".join(map(json.dumps, rows)))
    shares = [
        example("big_vision_jsonl.py", minio.source("set"), host, 2, endpoint=minio.url) for host in (0, 1)
    ]
    assert shares == [["bird-0 1", "bird-1 2", "bird-2 3"], ["bird-3 4", "bird-4 5"]]


def test_pytorch_s3_plugin(example, minio):
    minio.put_many({"data/cats/1.jpg": b"1", "data/cats/10.jpg": b"22", "data/cats/2.jpg": b"333"})
    minio.put_many(
        {"data/shard-0.tar": make_tar({"a/t": b"tar"}), "data/extra.zip": make_zip({"z": b"zip!"})}
    )
    patterns = ["cats/2.jpg", "cats/1*", "shard-0/**/*", "extra/**/*"]
    assert sorted(example("pytorch_s3_plugin.py", minio.source("data"), *patterns, endpoint=minio.url)) == [
        "cats/1* cats/1.jpg 1",
        "cats/1* cats/10.jpg 2",
        "cats/2.jpg cats/2.jpg 3",
        "extra/**/* extra/z 4",
        "shard-0/**/* shard-0/a/t 3",
    ]


def test_cosmos_stream_survives_broken_downloads(example, s3):
    s3.put("videos/part-0.tar", make_tar({f"{n}.mp4": random_bytes(2 * MiB, n) for n in range(4)}))
    rule = s3.inject(faults.cut_body(reset=True), kind="GET", key="videos/part-0.tar", times=4)
    printed = example("cosmos_tar_stream.py", s3.source("videos"), "part-0.tar", endpoint=s3.url)
    assert printed == [f"{n}.mp4 {2 * MiB}" for n in range(4)]
    assert rule.hits == 4
