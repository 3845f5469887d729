"""The package as a user installs it: into a fresh environment, with no compiler, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import MiB, random_bytes, read_tree

CHECKOUT = Path(__file__).parents[2]
# Taken before a sandbox hides them: pip needs the user's own index, proxy and cache.
PIP_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
NO_COMPILER = {"CC": "false", "CXX": "false", "RUSTC": "false"}


def run(*command: object, cwd: Path, env: dict[str, str]) -> str:
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(folder: Path) -> str:
    """Built from the source distribution, which is thereby tested too."""
    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT, cwd=folder, env=PIP_ENVIRONMENT)
    (file,) = folder.glob("s3mountfs-*-py3-none-any.whl")
    return str(file)


def git_url(_folder: Path) -> str:
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.timeout(400)
@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_installed_package_mounts_and_reads(requirement, minio, sandbox, tmp_path):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path, env=PIP_ENVIRONMENT)
    install = (programs / "pip", "install", "--no-compile", "--only-binary", ":all:", requirement(tmp_path))
    run(*install, cwd=tmp_path, env=PIP_ENVIRONMENT | NO_COMPILER)

    def installed(program: str, *arguments: object) -> str:
        return run(
            programs / program, *arguments, cwd=tmp_path, env=sandbox.environment({"PYTHONPATH": None})
        )

    package = Path(installed("python", "-c", "import s3mountfs; print(s3mountfs.__file__)").strip()).parent
    assert package.is_relative_to(tmp_path)
    assert (package / "py.typed").exists()

    objects = {"train/cat/1.jpg": random_bytes(100_000), "model.bin": random_bytes(9 * MiB, seed=1)}
    minio.put_many(objects)
    mountpoint = tmp_path / "data"
    mountpoint.mkdir()
    installed("s3mountfs", "mount", minio.source(), mountpoint, "--endpoint-url", minio.url)
    assert read_tree(mountpoint) == objects
    installed("s3mountfs", "unmount", mountpoint)
    assert not mountpoint.is_mount()
