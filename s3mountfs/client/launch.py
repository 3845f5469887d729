"""Getting a mount: by starting a daemon, or by joining the one that already serves the same thing."""

import contextlib
import dataclasses
import os
import pickle
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from s3mountfs import control
from s3mountfs.client.lease import Lease
from s3mountfs.config import Settings, binding
from s3mountfs.control import Channel, MountInfo
from s3mountfs.errors import ConfigError, MountError, printable
from s3mountfs.files import content_digest
from s3mountfs.fuse.libfuse import load_libfuse
from s3mountfs.host import checks, log_files
from s3mountfs.host.jobs import describe_jobs, jobs_on
from s3mountfs.host.mountpoint import (
    check_folder,
    digest,
    is_temporary,
    lock_mountpoint,
    our_mount,
    remove_if_temporary,
    runtime_dir,
)
from s3mountfs.supervisor.identity import PACKAGE, identity, python_environment
from s3mountfs.threads import when_there_is_room

Notify = Callable[[str], None]


@contextlib.contextmanager
def leases(mounts: Iterable[Settings], notify: Notify) -> Iterator[list[Lease]]:
    """Hold all of the mounts or, if one fails, none."""
    with contextlib.ExitStack() as stack:
        held = []
        for settings in mounts:
            held.append(acquire(settings, notify))
            stack.callback(held[-1].release)
        yield held


def acquire(settings: Settings, notify: Notify) -> Lease:
    """Return once the mount answers."""
    _fill_standard_streams()
    settings = with_real_mountpoint(settings)
    with lock_mountpoint(settings.mountpoint):
        mount = our_mount(settings.mountpoint)
        if mount and not control.is_dead(mount):
            lease = _join(mount, settings)
        else:
            lease = _mount_anew(settings, notify, has_dead_mount=mount is not None)
        lease.begin_job()
        return lease


def temporary_mountpoint(settings: Settings) -> Path:
    """The same for everybody who asks for the same mount, so that they meet there."""
    local = [
        content_digest(path)
        for path in settings.manifest
        if os.path.isfile(path) and os.access(path, os.R_OK)
    ]
    return (
        runtime_dir()
        / f"mount-{digest(repr((identity(settings), local, os.environ.get('AWS_ACCESS_KEY_ID'))))}"
    )


def with_real_mountpoint(settings: Settings) -> Settings:
    return dataclasses.replace(settings, mountpoint=Path(control.real_path(settings.mountpoint)))


def check_ready_to_mount(settings: Settings, notify: Notify) -> None:
    if dead := our_mount(settings.mountpoint):
        jobs = jobs_on(settings.mountpoint)
        if jobs and dead.source not in (printable(str(settings.source)), control.UNKNOWN_SOURCE):
            raise MountError(
                f"The dead mount of {dead.source} on {settings.mountpoint} is held by {describe_jobs(jobs)}, "
                "which would go on with other data. End that first, or choose another folder."
            )
        notify(f"Clearing a dead mount of {dead.source} from {settings.mountpoint}.")
    else:
        check_folder(settings.mountpoint, notify)
    # The daemon would wait for itself if it touched its own mount.
    needed = {
        "The cache directory": (settings.cache_dir, "Choose another --cache-dir."),
        "The log file": (settings.log_file, "Choose another --log-file."),
        "The credentials file": (settings.credentials_file, "Move it."),
        "The CA bundle": (settings.ca_bundle, "Move it."),
        "The temporary folder": (runtime_dir(), "Choose another mountpoint."),
        "Python": (sys.prefix, "Choose another mountpoint."),
        "s3mountfs": (PACKAGE, "Choose another mountpoint."),
    }
    for what, (path, cure) in needed.items():
        if path and any(Path(p).is_relative_to(settings.mountpoint) for p in (path, control.real_path(path))):
            raise ConfigError(f"{what}, {path}, would lie on the mount itself. {cure}")
    checks.check_device()
    checks.check_privileges()
    if settings.driver == "fusepy":
        load_libfuse()
    if settings.allow_other:
        checks.check_allow_other()


def occupied(mount: MountInfo, detail: str = "") -> MountError:
    return MountError(
        f"{mount.source} is already mounted on {mount.mountpoint}{detail}. Choose another folder, "
        f"or run `s3mountfs unmount {shlex.quote(mount.mountpoint)}` first."
    )


def _fill_standard_streams() -> None:
    """If the caller has closed one, our socket would get its number, and the daemon would lose it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _join(mount: MountInfo, settings: Settings) -> Lease:
    (theirs,) = control.call(mount, "identity")
    if differences := [name for name, value in identity(settings).items() if theirs.get(name) != value]:
        raise occupied(mount, "" if "source" in differences else f" with another {', '.join(differences)}")
    (changed,) = control.call(mount, "changed_manifest")
    if changed["location"]:
        raise occupied(mount, f" with what {printable(changed['location'])} held before it changed")
    lease = Lease(control.connect(mount), settings.mountpoint, joined=True)
    with contextlib.suppress(OSError):
        lease.channel.send({"command": "hold"})
        if greeting := lease.channel.receive():
            lease.is_kept = greeting.get("kept", False)
            return lease
    lease.channel.close()
    raise MountError(f"{mount.mountpoint} was unmounted just now. Try again.")


def _mount_anew(settings: Settings, notify: Notify, *, has_dead_mount: bool) -> Lease:
    if is_temporary(settings.mountpoint) and not has_dead_mount:
        settings.mountpoint.mkdir(exist_ok=True)
    if settings.log_file is None:
        log_file = log_files.default_log_file(settings.mountpoint)
        log_files.remove_old_logs(log_file.parent)
        settings = dataclasses.replace(settings, log_file=log_file)
    try:
        check_ready_to_mount(settings, notify)
        return _start(settings, notify)
    except BaseException:
        remove_if_temporary(settings.mountpoint)
        raise


def _start(settings: Settings, notify: Notify) -> Lease:
    """Start a fresh interpreter: a fork would inherit the caller's threads, memory and descriptors."""
    ours, theirs = socket.socketpair()
    lease = Lease(Channel(ours), settings.mountpoint, joined=False)
    try:
        with tempfile.TemporaryFile() as stderr:
            with theirs:
                start = partial(
                    subprocess.run,
                    # The last two arguments are for readers of ps. The settings go through stdin.
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        "s3mountfs.supervisor",
                        str(settings.source),
                        settings.mountpoint,
                    ],
                    input=pickle.dumps((settings, theirs.fileno(), binding.mount_cpus())),
                    stdout=subprocess.DEVNULL,
                    stderr=stderr,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                    env=python_environment(),
                )
                when_there_is_room(start)
            try:
                _await_ready(lease.channel, settings, notify)
            except MountError as error:
                stderr.seek(0)  # That is where libfuse and Python give their reasons.
                said = stderr.read()[-2000:].decode(errors="replace")
                raise MountError(f"{error}\n{said}".strip()) from None
    except BaseException:
        ours.close()
        raise
    return lease


def _await_ready(channel: Channel, settings: Settings, notify: Notify) -> None:
    wanted = {"pid", "ready"}
    while wanted:
        message = channel.receive()
        if message is None:
            raise MountError(f"The daemon ended before it had mounted. Its log is {settings.log_file}.")
        if "notice" in message:
            notify(message["notice"])
        wanted -= message.keys()
