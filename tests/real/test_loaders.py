"""Unmodified loaders and tools give the same on a mount as on a local copy."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from s3mountfs import control
from tests.real.loaders import LOADERS
from tests.support import MiB, random_bytes, read_tree

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HOME": None,
}
TREE = {
    "big.bin": random_bytes(9 * MiB),
    "empty": b"",
    "a b/é\n.txt": b"odd",
    **{f"many/{number // 20}/{number}.bin": random_bytes(number * 100, number) for number in range(60)},
}


@pytest.fixture(scope="module")
def bucket(module_minio, module_mount):
    return module_mount(server=module_minio, archives=True)


@pytest.fixture(scope="module")
def publish(module_minio, bucket):
    def put(name: str, files: dict[str, bytes]) -> Path:
        module_minio.put_many({f"{name}/{path}": data for path, data in files.items()})
        list(control.call(control.find_mount(bucket.path), "refresh", path=name))
        return bucket / name

    return put


@pytest.fixture(scope="module")
def tree(publish):
    return publish("tree", TREE)


def run(*command: object, **options) -> bytes:
    result = subprocess.run(list(map(str, command)), capture_output=True, timeout=110, check=False, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


@pytest.mark.parametrize("name", LOADERS)
def test_loader(name, publish, bucket, sandbox, tmp_path):
    (local := tmp_path / name).mkdir()
    LOADERS[name].write(local)
    files = read_tree(local)
    mounted = publish(
        name, {path: data for path, data in files.items() if name != "archives" or "/" not in path}
    )
    command = [sys.executable, "-m", "tests.real.loaders", name, mounted, local]
    from_mount, from_copy = json.loads(
        run(*command, env=sandbox.environment(OFFLINE), cwd=Path(__file__).parents[2])
    )
    assert from_mount == from_copy
    assert "ERROR" not in bucket.log


def test_copytree(tree, tmp_path):
    assert read_tree(shutil.copytree(tree, tmp_path / "copy")) == TREE


@pytest.mark.parametrize("flags", [[], ["--sparse", "--xattrs", "--acls"]])
def test_tar(tree, tmp_path, flags):
    run("tar", "-xf", "-", "-C", tmp_path, input=run("tar", "-cf", "-", *flags, "-C", tree, "."))
    assert read_tree(tmp_path) == TREE


def test_find(tree):
    found = run("find", tree, "-type", "f", "-printf", r"%P\0%s\0").decode().split("\0")[:-1]
    assert sorted(zip(found[::2], map(int, found[1::2]), strict=True)) == sorted(
        (n, len(d)) for n, d in TREE.items()
    )
    assert run("find", tree, "-type", "d").count(os.fsencode(tree)) == 6


def test_du(tree):
    total = sum(map(len, TREE.values()))
    for flags in (["--apparent-size"], []):
        assert total <= int(run("du", "-sB1", *flags, tree).split()[0]) <= total + 4096 * (len(TREE) + 6)


def test_rsync_copies_everything_once(tree, tmp_path):
    command = ["rsync", "-a", "--itemize-changes", f"{tree}/", tmp_path / "copy"]
    assert run(*command).count(b">f") == len(TREE)
    assert read_tree(tmp_path / "copy") == TREE
    assert run(*command) == b""
