"""A short round of everything, in each Python that people train in."""

import ast
import configparser
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from s3mountfs import __version__
from tests.support import MiB, faults, random_bytes, read_tree
from tests.support.bucket import Bucket
from tests.support.helpers import digest
from tests.support.processes import is_mounted, replace_children
from tests.support.writable import WritableS3

pytestmark = pytest.mark.timeout(300)

CHECKOUT = Path(__file__).parents[2]
OBJECTS = {"train/cat/1.jpg": random_bytes(100_000), "model.bin": random_bytes(9 * MiB, seed=1)}
OPTIONAL_PARTS = {"errno", "fcntl", "mmap", "os", "resource", "select", "signal", "socket", "time"}
"""What these modules hold depends on the C library that Python was built against."""


class Installed:
    """Runs an environment's programs in the sandbox's home, away from the checkout."""

    def __init__(self, name, sandbox, store):
        self.prefix = Path(os.environ["ENVIRONMENTS"], name)
        assert (self.prefix / "bin/s3mountfs").exists(), "run these with `make test-installs`"
        path = f"{self.prefix / 'bin'}:{os.environ['PATH']}"
        self._home = sandbox.home
        self._env = sandbox.environment({"PATH": path, "PYTHONPATH": None, "AWS_ENDPOINT_URL": store.url})

    def __call__(self, *command):
        words = list(map(str, command))
        result = subprocess.run(words, cwd=self._home, env=self._env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()


@pytest.fixture
def store():
    with WritableS3() as server:
        yield server


@pytest.fixture(params=["conda-3.12", "conda-3.14", "oldest"])
def run(request, sandbox, store):
    return Installed(request.param, sandbox, store)


def digests(files):
    return {name: digest(data) for name, data in files.items()}


def test_the_readmes_first_example(run, store, sandbox):
    store.buckets["bucket"] = bucket = Bucket("bucket")
    bucket.put("imagenet/train/cat/1.jpg", "a cat")
    (sandbox.home / "train.py").write_text("import sys; print(open(sys.argv[2] + '/train/cat/1.jpg').read())")
    example = re.search(r"```sh\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[1]
    _, after_installing = example.split("\n\n", 1)
    assert "a cat" in run("bash", "-ec", after_installing).splitlines()
    assert not is_mounted(sandbox.home / "data")


def test_mount_read_crash_index_upload_and_unmount(run, store, sandbox):
    for name, data in OBJECTS.items():
        (file := sandbox.home / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    run("s3mountfs", "upload", "out", store.source("set"))
    assert not [name for put in store.log for name in put.headers if "checksum" in name]
    run("s3mountfs", "index", store.source("set"), "--output", "set.index.gz")

    (data := sandbox.home / "data").mkdir()
    run("s3mountfs", "mount", store.source("set"), data, "--manifest", "set.index.gz", "--prefetch", "off")
    assert (data / "train/cat/1.jpg").read_bytes() == OBJECTS["train/cat/1.jpg"]
    replace_children(data, "server")
    assert digests(read_tree(data)).items() >= digests(OBJECTS).items()
    report = json.loads(run("s3mountfs", "stats", data, "--json"))
    assert (report["version"], report["restarts"]["server"], report["errors"]) == (__version__, 1, 0)
    run("s3mountfs", "unmount", data)
    assert not is_mounted(data)


def test_doctor_mounts_a_directory_bucket_with_its_session(run, store):
    bucket = store.add_bucket("data--use1-az4--x-s3")
    bucket.put("a.txt", "hello")
    store.inject(faults.express_sessions())
    assert "and read from a.txt" in run("s3mountfs", "doctor", bucket.source())


def test_python_has_every_system_call_and_constant_that_the_package_names(run):
    names = set()
    for file in (CHECKOUT / "s3mountfs").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Attribute(value=ast.Name(id=module)):
                    names.add((module, node.attr))
                case ast.ImportFrom(module=module):
                    names.update((module, alias.name) for alias in node.names)
    # The rest are attributes of variables that have a module's name.
    names = [(m, name) for m, name in names if m in OPTIONAL_PARTS and hasattr(__import__(m), name)]
    assert ("os", "fork") in names
    missing = f"print([each for each in {names} if not hasattr(__import__(each[0]), each[1])])"
    assert run("python", "-c", missing) == "[]"


def test_the_oldest_environment_has_the_minimums_of_setup_cfg(sandbox, store):
    (setup := configparser.ConfigParser()).read(CHECKOUT / "setup.cfg")
    wanted = setup["options"]["install_requires"] + setup["options.extras_require"]["parquet"]
    minimums = {
        (requirement := Requirement(line)).name: next(
            Version(each.version) for each in requirement.specifier if each.operator == ">="
        )
        for line in wanted.strip().splitlines()
    }
    code = f"from importlib.metadata import version; print(*map(version, {list(minimums)}))"
    installed = Installed("oldest", sandbox, store)("python", "-c", code).split()
    assert dict(zip(minimums, map(Version, installed), strict=True)) == minimums
