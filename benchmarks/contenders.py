"""The programs that are compared, each tuned as far as we know how, and how they are mounted."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks import installs
from benchmarks.usage import MemoryWatch, cpu_by_process, process_tree

OURS = "s3mountfs"
RELEASE = "release"
VERSIONS = (OURS, RELEASE)
PREFETCH_OFF = "prefetch-off"
LOCAL = "local"
COPIES = ("rclone-copy", "s5cmd")
RUNAI = "runai"
S3FS = "s3fs"
RATARMOUNT = "ratarmount"
RCLONE_CACHED = "rclone/full"
RCLONE_MODES = {
    RCLONE_CACHED: "--vfs-cache-mode full",
    "rclone/off": "--vfs-cache-mode off",
    "rclone/streams": "--vfs-cache-mode off --vfs-read-chunk-streams 16 --vfs-read-chunk-size 4M",
}
PEERS = (*RCLONE_MODES, S3FS)

_EXIT_SECONDS = 60
_RCLONE_FLAGS = (
    "--read-only --use-server-modtime --no-checksum --s3-no-head-object --vfs-fast-fingerprint "
    "--dir-cache-time 24h --attr-timeout 24h"
)
_RCLONE_COPY_FLAGS = "--transfers 64 --use-server-modtime --ignore-checksum --s3-no-head-object"
_KERNEL_CACHING = "kernel_cache,entry_timeout=86400,attr_timeout=86400"
_S3FS_OPTIONS = (
    "ro,use_path_request_style,compat_dir,max_stat_cache_size=1000000,stat_cache_expire=86400,"
    f"max_thread_count=64,{_KERNEL_CACHING}"
)


def family(contender: str) -> str:
    """The contender without its mode."""
    return contender.partition("/")[0]


@dataclass(frozen=True)
class Mount:
    path: Path
    start_seconds: float = 0.0
    daemons: tuple[int, ...] = ()
    roles: dict[int, str] = field(default_factory=dict)
    """By process id, for either version of s3mountfs."""

    @property
    def train(self) -> str:
        return str(self.path / "train")

    def cpu_by_process(self) -> dict[int, float]:
        return cpu_by_process(self.daemons)

    def stats(self) -> dict[str, Any]:
        """Only for today's code."""
        from s3mountfs import control

        (report,) = control.call(control.require_mount(self.path)[0], "stats")
        return report


@dataclass(frozen=True)
class Launcher:
    """Starts contenders against one store, with everything that they write kept under `scratch`."""

    url: str
    authority: Path | None
    """The certificate to trust, if the URL is of HTTPS."""
    directory: Path
    scratch: Path
    log: Path
    time_limit: float
    variables: Mapping[str, str] = field(default_factory=dict)
    """More for the mount's environment."""

    @contextlib.contextmanager
    def start(
        self, contender: str, bucket: str, flags: Sequence[str], memory: MemoryWatch | None = None
    ) -> Iterator[Mount]:
        """`flags` are for either version of s3mountfs."""
        path, cache = self.scratch / "mount", self.scratch / "cache"
        if contender in COPIES:
            yield self._copy(contender, bucket)
            return
        if contender == PREFETCH_OFF:
            contender, flags = OURS, [*flags, "--prefetch", "off"]
        if contender in VERSIONS:
            python = [sys.executable] if contender == OURS else installs.release_python(self.directory)
            command = [*python, "-m", "s3mountfs", "mount", "-f", f"s3://{bucket}", path]
            command += ["--endpoint-url", self.url, "--cache-dir", cache, *flags]
            if self.authority:
                command += ["--ca-bundle", self.authority]
        elif contender == S3FS:
            command = ["s3fs", bucket, path, "-f", "-o", f"{_S3FS_OPTIONS},url={self.url},use_cache={cache}"]
        else:
            # ratarmount seeks for every header and member, which only rclone's cache makes bearable.
            mode = RCLONE_MODES[RCLONE_CACHED if contender == RATARMOUNT else contender]
            command = ["rclone", "mount", f"store:{bucket}", path, "--cache-dir", cache]
            command += f"{_RCLONE_FLAGS} {mode}".split()
        with self._daemon(command, path, memory) as mount:
            if contender == RATARMOUNT:
                with self._ratarmount(mount) as upper:
                    yield upper
            elif contender in VERSIONS:
                yield replace(mount, roles=_roles(mount))
            else:
                yield mount

    def _copy(self, contender: str, bucket: str) -> Mount:
        path = self.scratch / "copy"
        if contender == "s5cmd":
            command = [
                "s5cmd",
                "--log",
                "error",
                "--endpoint-url",
                self.url,
                "cp",
                f"s3://{bucket}/*",
                f"{path}/",
            ]
        else:
            command = ["rclone", "copy", f"store:{bucket}", path, *_RCLONE_COPY_FLAGS.split()]
        began = time.monotonic()
        with self._spawn(command) as process:
            if process.wait(self.time_limit):
                raise RuntimeError(f"{contender} failed: {self._last_words()}")
        return Mount(path, time.monotonic() - began)

    @contextlib.contextmanager
    def _ratarmount(self, lower: Mount) -> Iterator[Mount]:
        root = self.scratch / "members"
        command = [installs.ratarmount(self.directory), "-f", "--disable-union-mount", "-o", _KERNEL_CACHING]
        command += ["--index-folders", self.scratch, *sorted(Path(lower.train).iterdir()), root / "train"]
        with self._daemon(command, root / "train") as upper:
            yield Mount(root, lower.start_seconds + upper.start_seconds, upper.daemons + lower.daemons)

    @contextlib.contextmanager
    def _daemon(
        self, command: Sequence[str | Path], path: Path, memory: MemoryWatch | None = None
    ) -> Iterator[Mount]:
        path.mkdir(parents=True, exist_ok=True)
        began = time.monotonic()
        with (
            self._spawn(command) as process,
            memory.watching(process.pid) if memory else contextlib.nullcontext(),
        ):
            try:
                while not _is_mounted(path):
                    if process.poll() is not None or time.monotonic() > began + self.time_limit:
                        raise RuntimeError(f"did not mount: {self._last_words()}")
                    time.sleep(0.005)
                path.stat()
                yield Mount(path, time.monotonic() - began, (process.pid,))
            finally:
                if _is_mounted(path):
                    subprocess.run([shutil.which("fusermount3") or "fusermount", "-uz", path], check=False)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_EXIT_SECONDS)
            if process.poll() is None:
                raise RuntimeError(f"still running {_EXIT_SECONDS} s after the unmount")

    @contextlib.contextmanager
    def _spawn(self, command: Sequence[str | Path]) -> Iterator[subprocess.Popen[bytes]]:
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment(),
                start_new_session=True,
            )
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in process_tree([process.pid]):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()

    def environment(self) -> dict[str, str]:
        """None of the user's credentials, settings or proxies."""
        kept = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
        if self.authority:
            kept |= dict.fromkeys(("RCLONE_CA_CERT", "CURL_CA_BUNDLE"), str(self.authority))
        kept |= self.variables
        return kept | {
            "PYTHONPATH": str(installs.CHECKOUT),
            "HOME": str(self.scratch),
            "AWS_ACCESS_KEY_ID": "benchmark",
            "AWS_SECRET_ACCESS_KEY": "benchmark",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RCLONE_CONFIG_STORE_TYPE": "s3",
            "RCLONE_CONFIG_STORE_PROVIDER": "Minio",  # Path style and version 2 listings.
            "RCLONE_CONFIG_STORE_ENDPOINT": self.url,
            "RCLONE_CONFIG_STORE_ACCESS_KEY_ID": "benchmark",
            "RCLONE_CONFIG_STORE_SECRET_ACCESS_KEY": "benchmark",
        }

    def _last_words(self) -> str:
        return " ".join(self.log.read_text(errors="replace").splitlines()[-2:]) + f" (see {self.log})"


def _roles(mount: Mount) -> dict[int, str]:
    """A child runs as `python -P -m s3mountfs.ROLE`."""
    (supervisor,) = mount.daemons
    children = psutil.Process(supervisor).children()
    return {supervisor: "supervisor"} | {each.pid: each.cmdline()[3].partition(".")[2] for each in children}


def _is_mounted(path: Path) -> bool:
    return str(path).replace(" ", r"\040") in Path("/proc/self/mounts").read_text().split(" ")
