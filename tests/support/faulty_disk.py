"""Disks that stall or have a quota. Each is a filesystem that the test itself makes, and takes away again."""

import errno
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from tests.support.helpers import MiB, wait_until
from tests.support.processes import is_mounted, running
from tests.support.sandbox import detach_mounts_below

_LONGEST_STALL = 100
"""Seconds after which a disk answers again, even if the test has been killed."""


class NetworkDisk:
    """A FUSE filesystem that, like NFS, shows the free space of the whole server and nothing of its quota."""

    def __init__(self, parent: Path) -> None:
        self.path, self.backing, self._stall = parent / "network", parent / "backing", parent / "stall"

    @contextmanager
    def stalled(self, only: str = "") -> Iterator[None]:
        """Neither reads nor writes are answered, or `only` not those of files with that suffix."""
        self._stall.symlink_to(f"*{only}")
        try:
            yield
        finally:
            self._stall.unlink()


@contextmanager
def network_disk(parent: Path, quota: int = 1024 * MiB) -> Iterator[NetworkDisk]:
    disk = NetworkDisk(parent)
    disk.path.mkdir()
    disk.backing.mkdir()
    with running(sys.executable, "-m", __name__, parent, quota, cwd=Path(__file__).parents[2]):
        try:
            wait_until(lambda: is_mounted(disk.path))
            yield disk
        finally:
            detach_mounts_below(disk.path)


class LoopDisk:
    """ext4 on a loop device, which takes root."""

    def __init__(self, parent: Path) -> None:
        self.path = parent / "loop"

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """Reads are answered, and writes are not."""
        # The shell thaws it once its input closes. Its directory pins the filesystem that was checked.
        script = f"fsfreeze -f . && {{ echo frozen; timeout {_LONGEST_STALL} cat; fsfreeze -u .; }}"
        if not is_mounted(self.path):
            raise RuntimeError(f"{self.path} is not the loop device")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["sh", "-c", script], cwd=self.path, start_new_session=True, **pipes) as shell:
            assert shell.stdout.readline() == b"frozen\n"
            yield


@contextmanager
def loop_disk(parent: Path) -> Iterator[LoopDisk]:
    disk, image = LoopDisk(parent), parent / "image"
    disk.path.mkdir()
    subprocess.run(["mkfs.ext4", "-q", image, "256M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", image, disk.path], check=True)
    try:
        yield disk
    finally:
        subprocess.run(["umount", "--lazy", disk.path], check=True)
        image.unlink()


def _serve(parent: Path, quota: int) -> None:
    import mfusepy

    disk = NetworkDisk(parent)

    def real(path):
        deadline = time.monotonic() + _LONGEST_STALL
        with suppress(FileNotFoundError):
            while fnmatch(path, os.readlink(parent / "stall")) and time.monotonic() < deadline:
                time.sleep(0.02)
        return f"{disk.backing}{path}"

    def fields(result, prefix):
        return {name: getattr(result, name) for name in dir(result) if name.startswith(prefix)}

    def charge(growth):
        used = sum(path.stat().st_size for path in disk.backing.rglob("*") if path.is_file())
        if growth > 0 and used + growth > quota:
            raise OSError(errno.EDQUOT, "over quota")

    class Passthrough(mfusepy.Operations):
        use_ns = True

        def getattr(self, path, fh=None):
            status = os.lstat(real(path))
            times = {f"st_{kind}time": getattr(status, f"st_{kind}time_ns") for kind in "amc"}
            return fields(status, "st_") | times

        def statfs(self, path):
            return fields(os.statvfs(real(path)), "f_")

        def readdir(self, path, fh):
            return [".", "..", *os.listdir(real(path))]

        def mkdir(self, path, mode):
            os.mkdir(real(path), mode)

        def chmod(self, path, mode):
            os.chmod(real(path), mode)

        def unlink(self, path):
            os.unlink(real(path))

        def rename(self, old, new):
            os.rename(real(old), real(new))

        def create(self, path, mode, flags=None):
            return os.open(real(path), os.O_RDWR | os.O_CREAT, mode)

        def open(self, path, flags):
            return os.open(real(path), os.O_RDWR | flags & os.O_TRUNC)

        def release(self, path, fh):
            os.close(fh)

        def read(self, path, size, offset, fh):
            real(path)
            return os.pread(fh, size, offset)

        def write(self, path, data, offset, fh):
            charge(offset + len(data) - os.path.getsize(real(path)))
            return os.pwrite(fh, data, offset)

        def truncate(self, path, length, fh=None):
            charge(length - os.path.getsize(real(path)))
            os.truncate(real(path), length)

    # With direct_io, no page is cached. A stall then reaches the index and the parsed manifests too.
    mfusepy.FUSE(Passthrough(), str(disk.path), foreground=True, direct_io=True, subtype="nfs")


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
