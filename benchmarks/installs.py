"""Contenders that need a Python environment of their own, below the benchmark's directory."""

import contextlib
import importlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
RELEASE_COMMIT = "1fa0a89"

_IMPORT_EVERYTHING = """
import importlib, pkgutil, s3mountfs
for module in pkgutil.walk_packages(s3mountfs.__path__, "s3mountfs."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


def compile_checkout() -> None:
    """pip compiles the release. Today's code and its libraries must not pay for that in their first trial."""
    subprocess.run([sys.executable, "-E", "-c", _IMPORT_EVERYTHING], cwd=CHECKOUT, check=True)


def ratarmount(directory: Path) -> Path:
    """It searches every installed package once per archive, so beside PyTorch it would be slow."""
    return _environment(directory / "ratarmount", "ratarmount==1.3.0") / "bin" / "ratarmount"


def release_python(directory: Path) -> list[str | Path]:
    """Isolated, so that neither PYTHONPATH nor the working directory can lead to today's code.

    A mount's children are not, so the variable has to go.
    """
    return ["env", "-u", "PYTHONPATH", _release(directory) / "bin" / "python", "-I"]


def release_file(name: str) -> str:
    command = ["git", "-C", CHECKOUT, "show", f"{RELEASE_COMMIT}:{name}"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@contextlib.contextmanager
def release_imports(directory: Path) -> Iterator[None]:
    """Within the block, `import s3mountfs` gives the release."""
    (packages,) = _release(directory).glob("lib/python*/site-packages")
    todays = _unload_package()
    sys.path.insert(0, str(packages))
    try:
        if not Path(importlib.import_module("s3mountfs").__file__).is_relative_to(packages):
            raise RuntimeError("today's code was imported in place of the release")
        yield
    finally:
        sys.path.remove(str(packages))
        _unload_package()
        sys.modules.update(todays)


def _unload_package() -> dict[str, object]:
    names = [name for name in sys.modules if name.partition(".")[0] == "s3mountfs"]
    return {name: sys.modules.pop(name) for name in names}


def _release(directory: Path) -> Path:
    return _environment(directory / f"release-{RELEASE_COMMIT}", f"git+{CHECKOUT.as_uri()}@{RELEASE_COMMIT}")


def _environment(folder: Path, requirement: str) -> Path:
    complete = folder / "complete"
    if not complete.exists():
        print(f"Installing {requirement} into {folder}.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        # With the checkout on its path, pip would take today's package for the release.
        pip = [folder / "bin" / "python", "-I", "-m", "pip"]
        subprocess.run([*pip, "install", "-qq", requirement], check=True)
        complete.touch()
        os.sync()
    return folder
