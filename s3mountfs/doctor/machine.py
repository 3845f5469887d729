"""The checks of `doctor` that need no bucket."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from s3mountfs import control
from s3mountfs.config import binding, machine
from s3mountfs.config.values import format_size
from s3mountfs.doctor.findings import Finding, attempt
from s3mountfs.errors import S3MountError
from s3mountfs.fuse.libfuse import load_libfuse, version_of
from s3mountfs.host import checks
from s3mountfs.model import GIB

LOW_CACHE_SPACE = 10 * GIB
LOW_SHARED_MEMORY = GIB


def check_machine(cache_dir: Path) -> Iterator[Finding]:
    libfuse = attempt("libfuse", lambda: f"version {version_of(load_libfuse())}")
    if libfuse.verdict != "ok":
        libfuse = Finding("libfuse", "warn", f"{libfuse.detail} Only --driver fusepy needs it.")
    yield libfuse
    yield attempt("FUSE device", checks.check_device, f"{checks.FUSE_DEVICE} opens")
    how = "as root" if os.geteuid() == 0 else "through fusermount3"
    yield attempt("Permission", checks.check_privileges, f"can mount {how}")
    if dead := [mount.mountpoint for mount in control.our_mounts() if control.is_dead(mount)]:
        yield Finding("Mounts", "warn", f"Dead: {', '.join(dead)}. Mount again, or run `s3mountfs unmount`.")
    yield from check_cpus()
    yield check_cache(cache_dir)
    yield check_shared_memory(Path("/dev/shm"))


def check_cpus() -> Iterator[Finding]:
    cores = machine.usable_cores(binding.mount_cpus())
    if confined := machine.confinement(cores):
        yield Finding("CPUs", "warn", f"A mount that is started here is {confined}")
    else:
        yield Finding("CPUs", "ok", f"{cores:g} usable")
    for mount in control.our_mounts():
        with contextlib.suppress(S3MountError, KeyError):  # It is dead, another user's, or an older version.
            (report,) = control.call(mount, "stats")
            if confined := machine.confinement(report["usable_cores"]):
                yield Finding("CPUs", "warn", f"The mount on {mount.mountpoint} is {confined}")


def check_cache(cache_dir: Path) -> Finding:
    from s3mountfs.cache.disk import directory, limit

    try:
        directory.check(cache_dir)
    except S3MountError as error:
        return Finding("Cache", "FAIL", str(error))
    free = limit.free_space(cache_dir)
    detail = f"{format_size(free)} free in {cache_dir}"
    if free < LOW_CACHE_SPACE:
        return Finding("Cache", "warn", f"Only {detail}. Point --cache-dir at a larger local disk.")
    return Finding("Cache", "ok", detail)


def check_shared_memory(folder: Path) -> Finding:
    free = shutil.disk_usage(folder).free if folder.is_dir() else 0
    if free >= LOW_SHARED_MEMORY:
        return Finding(str(folder), "ok", f"{format_size(free)} free")
    return Finding(
        str(folder),
        "warn",
        f"Only {format_size(free)} free, and DataLoader workers pass their batches through it. Start the "
        "container with `--shm-size 8g`, or in Kubernetes make it an emptyDir with `medium: Memory`.",
    )
