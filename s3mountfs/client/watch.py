"""Tells the holder of leases when a mount has died."""

import select
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from s3mountfs.client.lease import Lease
from s3mountfs.errors import printable
from s3mountfs.threads import start_thread

_RECHECK_MILLISECONDS = 250


@contextmanager
def reporting_deaths(leases: Sequence[Lease], notify: Callable[[str], None]) -> Iterator[None]:
    """Each is reported once, and by the end of the block."""
    ours, theirs = socket.socketpair()
    with theirs:
        thread = start_thread("watch", partial(_watch, leases, theirs, notify))
        try:
            yield
        finally:
            ours.close()
            thread.join()


def _watch(leases: Sequence[Lease], stop: socket.socket, notify: Callable[[str], None]) -> None:
    watched = {lease.channel.socket.fileno(): lease for lease in leases}
    poll = select.poll()
    for descriptor in (stop.fileno(), *watched):
        poll.register(descriptor, select.POLLIN)
    # A killed supervisor hangs up while its server still answers, so one look at the mount is not enough.
    hung_up: set[int] = set()
    is_stopping = False
    while watched and not is_stopping:
        for descriptor, _ in poll.poll(_RECHECK_MILLISECONDS if hung_up else None):
            poll.unregister(descriptor)
            hung_up.add(descriptor)
        is_stopping = stop.fileno() in hung_up
        # A reader can fail and end before the daemon's last socket has closed.
        for descriptor in list(watched if is_stopping else hung_up):
            if mount := watched[descriptor].dead_mount():
                del watched[descriptor]
                hung_up.discard(descriptor)
                notify(printable(f"The mount on {mount.mountpoint} has died, so reading from it fails."))
