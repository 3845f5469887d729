"""Every message between the supervisor and its children after `ChildSettings`, in the order of a start."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from s3mountfs.errors import S3MountError
from s3mountfs.ipc.mailbox import Descriptor, WorkerSettings
from s3mountfs.model import Source

if TYPE_CHECKING:  # Workers start sooner without them.
    from s3mountfs.config import Settings
    from s3mountfs.store.connection import Connection


class Root(NamedTuple):
    folder: Source
    archive: str | None
    """The name in that folder of the archive that is the source, if it is one."""
    can_list: bool


class RestartState(NamedTuple):
    """What the first server has found out, so that its successors need not ask the store."""

    root: Root
    state_dir: Path | None
    mount_id: int
    mounted_at: int
    answered_at: float
    endpoint: str
    connection: "Connection"
    """It holds the SSE-C key, whose file may be gone."""


class Prepare(NamedTuple):
    """The server checks the bucket, and loads the manifests."""

    settings: "Settings"
    handoff: Descriptor
    earlier: "Prepared | None"


class Notice(NamedTuple):
    """For the user who waits for the mount."""

    text: str


class WantWorkers(NamedTuple):
    """The server has a chunk cache for them to serve."""

    settings: WorkerSettings


class ServeLink(NamedTuple):
    settings: WorkerSettings
    link: Descriptor
    handoff: Descriptor
    device: Descriptor | None
    """Without one, `Mounted` follows."""


class UseWorker(NamedTuple):
    """For each worker, and for each replacement."""

    worker: int
    link: Descriptor


class Prepared(NamedTuple):
    state: RestartState
    catalog: Descriptor | None
    """The parsed manifest."""


class Mounted(NamedTuple):
    device: Descriptor
    is_initialised: bool = False
    """The kernel has greeted an earlier server."""


class Serving: ...


class Command(NamedTuple):
    """A connection with a request from the control channel."""

    connection: Descriptor


class Unmounted: ...


class Failed(NamedTuple):
    error: S3MountError


ToServer = Prepare | UseWorker | Mounted | Command
ToWorker = ServeLink | Mounted
FromServer = Notice | WantWorkers | Prepared | Serving | Unmounted | Failed
