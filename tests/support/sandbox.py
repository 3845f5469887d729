"""Runs the real command, and real mounts, apart from the user's own files and credentials."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self

from tests.support.helpers import MiB, wait_until
from tests.support.preloaded import PreloadedCommand, run_preloaded
from tests.support.processes import is_idle, mountpoints_below, report_of

COMMAND = (sys.executable, "-m", "s3mountfs")
ACCESS_KEY = "testing"
SECRET_KEY = "testing-secret"
SHARED_MEMORY = Path("/dev/shm")
Variables = Mapping[str, str | None]
"""Changes to the environment. None removes a variable."""


class Server(Protocol):
    url: str

    def source(self, prefix: str = "") -> str: ...


def is_users_own(variable: str) -> bool:
    prefixes = ("AWS_", "BOTO_", "S3MOUNTFS_", "MINIO_", "XDG_", "GOOGLE_", "GCE_", "NO_GCE_", "CLOUDSDK_")
    return variable.startswith(prefixes) or variable.lower().endswith("_proxy") or variable == "FORCE_COLOR"


def detach_mounts_below(root: Path) -> None:
    fusermount = shutil.which("fusermount3") or "fusermount"
    for path in reversed(mountpoints_below(root)):
        subprocess.run([fusermount, "-uz", path], capture_output=True, timeout=30, check=False)


def _folder_in_memory() -> Path | None:
    """A container's /dev/shm is often too small."""
    if os.access(SHARED_MEMORY, os.W_OK) and shutil.disk_usage(SHARED_MEMORY).free > 4096 * MiB:
        return Path(tempfile.mkdtemp(prefix="s3m-", dir=SHARED_MEMORY)).resolve()
    return None


class Sandbox:
    """A home directory and an environment. Leaving its `with` block ends all its mounts and deletes it."""

    def __init__(self, *, preloaded: bool = False, cache_in_memory: bool = False) -> None:
        """Both options save time. preloaded.py explains the first; the second spares a slow disk."""
        self.root = Path(tempfile.mkdtemp(prefix="s3m-")).resolve()  # Short enough to hold Unix sockets.
        self.home = self.root / "home"
        self.cache_dir = ((cache_in_memory and _folder_in_memory()) or self.root) / "cache"
        self._preloaded = preloaded
        self.mounts: list[Mount] = []
        self.home.mkdir()
        (self.root / "run").mkdir(mode=0o700)
        self.variables = {
            "HOME": str(self.home),
            "XDG_RUNTIME_DIR": str(self.root / "run"),
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "BOTO_CONFIG": os.devnull,
            "COLUMNS": "200",
        }

    def environment(self, changes: Variables | None = None) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not is_users_own(name)}
        merged = {**inherited, **self.variables, **(changes or {})}
        return {name: value for name, value in merged.items() if value is not None}

    def can_preload(self, changes: Variables | None) -> bool:
        """Other variables, such as PYTHONPATH, may count only while an interpreter starts."""
        return self._preloaded and all(map(is_users_own, changes or ()))

    def cli(
        self, *arguments: object, env: Variables | None = None, timeout: float = 60, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run `s3mountfs ARGUMENTS` to its end. Options such as check, cwd and input go to subprocess.run."""
        check = options.pop("check", False)
        words, environment = list(map(str, arguments)), self.environment(env)
        if self.can_preload(env) and not options:
            result = run_preloaded(words, environment, timeout)
        else:
            options |= {"env": environment, "capture_output": True, "text": True, "timeout": timeout}
            result = subprocess.run([*COMMAND, *words], check=False, **options)
        assert not (check and result.returncode), f"status {result.returncode}\n{result.stderr}"
        return result

    def mount(
        self,
        server: Server,
        *flags: object,
        prefix: str = "",
        env: Variables | None = None,
        **options: object,
    ) -> "Mount":
        """Mount the server's bucket, or `source=`, and wait until it answers.

        Other keywords are flags: `cache_size="1MiB"`, `archives=True`, a list to repeat, None to omit.
        The mounts of one sandbox share its cache directory unless `cache_dir` says otherwise.
        """
        folder = self.root / f"mount{len(self.mounts)}"
        (folder / "data").mkdir(parents=True)
        source = options.pop("source", None) or server.source(prefix)
        defaults = {"endpoint_url": server.url, "cache_dir": self.cache_dir, "log_file": folder / "log"}
        arguments = [source, folder / "data", "--foreground", *flags, *as_flags(defaults | options)]
        mount = Mount(self, folder, arguments, env)
        self.mounts.append(mount)
        mount.wait_until_ready()
        return mount

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for mount in self.mounts:
            mount.kill()
        detach_mounts_below(self.root)
        for folder in {self.root, self.cache_dir.parent}:
            shutil.rmtree(folder, ignore_errors=True)


def as_flags(options: Mapping[str, object]) -> list[str]:
    flags = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                flags.append(flag)
            elif value is not None and value is not False:
                flags += [flag, str(value)]
    return flags


class Mount:
    """A running `s3mountfs mount --foreground`. `mount / "a/b"` is a path in it."""

    def __init__(
        self, sandbox: Sandbox, folder: Path, arguments: list[object], env: Variables | None
    ) -> None:
        self.path = folder / "data"
        self._folder = folder
        words, environment = ["mount", *map(str, arguments)], sandbox.environment(env)
        with (folder / "output").open("wb") as output:
            if sandbox.can_preload(env):
                self.process = PreloadedCommand(words, environment, folder / "output", folder / "output")
            else:
                self.process = subprocess.Popen(
                    [*COMMAND, *words],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )
        self.pid = self.process.pid

    def __truediv__(self, name: str | Path) -> Path:
        return self.path / name

    @property
    def log(self) -> str:
        """The text of the log file so far."""
        with suppress(FileNotFoundError):
            return (self._folder / "log").read_text(errors="replace")
        return ""

    @property
    def output(self) -> str:
        """What the command has printed so far, on either stream."""
        return (self._folder / "output").read_text(errors="replace")

    def stats(self) -> dict[str, Any]:
        return report_of(self.path)

    def settle(self, timeout: float = 60) -> None:
        """Wait until the mount says that it will do nothing more, unless a reader does."""
        wait_until(lambda: is_idle(self.path), timeout, every=0.01)

    def wait_until_ready(self) -> None:
        wait_until(lambda: self.process.poll() is not None or "Mounted " in self.output, 90, every=0.01)
        assert self.process.poll() is None, f"the mount failed:\n{self.output}{self.log}"

    def unmount(self) -> None:
        """Stop in good order, so that pending cache writes reach the disk."""
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(60)
        finally:
            self.kill()

    def kill(self) -> None:
        """SIGKILL the daemon, and clear the dead mount away."""
        self.process.kill()
        self.process.wait()
        detach_mounts_below(self.path)
