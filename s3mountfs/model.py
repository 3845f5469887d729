"""The values that the layers pass to each other.

A path is relative to the mount's root and has no leading or trailing slash; the root is "".
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

new_tuple = tuple.__new__
"""Makes a NamedTuple from all its fields at a third of the cost, where that is done for every file."""

Bytes = bytes | memoryview
ReadRange = Callable[[int, int], Sequence[Bytes]]
"""Gives every byte from start to stop, in pieces, or raises."""


class Source(NamedTuple):
    """What is mounted. The prefix is empty or ends in a slash."""

    scheme: str
    bucket: str
    prefix: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}".removesuffix("/")


class ObjectRef(NamedTuple):
    """An object in the mount's store or, with an empty bucket, the http(s) URL in `key`."""

    bucket: str
    key: str

    @classmethod
    def of_url(cls, url: str) -> ObjectRef:
        return cls("", url)

    @property
    def is_url(self) -> bool:
        """For store/ and for messages. Other code asks `Store.backend_for` what it can do."""
        return not self.bucket

    def uri(self, scheme: str) -> str:
        """For messages. `scheme` is that of the store, which no reference carries."""
        return str(self) if self.is_url else f"{scheme}://{self}"

    def __str__(self) -> str:
        if not self.is_url:
            return f"{self.bucket}/{self.key}"
        # A URL's query and user part may hold a secret.
        scheme, _, rest = self.key.partition("?")[0].partition("://")
        host, slash, path = rest.partition("/")
        return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


class Version(NamedTuple):
    """One state of an object. Size and ETag identify it."""

    size: int
    etag: str
    """Without quotes."""
    mtime: int
    """Whole seconds, because HEAD gives no more and LIST must agree with it."""
    cold: bool = False
    """Reading costs a retrieval fee, so nothing fetches it ahead."""
    id: str = ""
    """With this, a versioned bucket gives it even after it has been replaced. Caches go by the ETag."""

    def same_bytes(self, other: Version) -> bool:
        return self.etag == other.etag and self.size == other.size


class Derived(Protocol):
    """Content that is computed from a range of an object, such as an archive member."""

    @property
    def size(self) -> int: ...

    @property
    def span(self) -> tuple[int, int]:
        """The range of the object that reading all of the content needs. It may be empty."""

    def open(self, read_object: ReadRange) -> ReadRange:
        """Return a thread-safe reader for one open file. Does no I/O."""


class File(NamedTuple):
    """A path's bytes: a version of an object, or something derived from it."""

    ref: ObjectRef
    version: Version
    derived: Derived | None = None

    @property
    def size(self) -> int:
        return self.version.size if self.derived is None else self.derived.size

    @property
    def span(self) -> tuple[int, int]:
        return (0, self.version.size) if self.derived is None else self.derived.span


class Folder:
    """A path that is a directory. `FOLDER` is the only instance."""


FOLDER = Folder()
Entry = File | Folder
Fact = Version | Folder
"""What the store says about a path."""


class Listing(NamedTuple):
    """All of a folder's names, sorted, and which of them are folders."""

    names: Sequence[str]
    folders: Collection[str]

    def has(self, name: str) -> bool:
        index = bisect_left(self.names, name)
        return index < len(self.names) and self.names[index] == name


class Caller(NamedTuple):
    """Who has made a request to the mount."""

    uid: int
    thread: int
    """0 if it is in a PID namespace that the mount cannot see."""


class Priority(IntEnum):
    """Lower values go first."""

    DEMAND = 0
    """Somebody waits for it."""
    AHEAD = 1
    """A reader is expected to need it soon."""
    BULK = 2
    """It fills the cache for some time later."""


@dataclass(slots=True, eq=False)
class RequestContext:
    """How much a request matters. That can change while it runs."""

    priority: Priority
    cancelled: bool = False
    parent: RequestContext | None = None
    is_blind: bool = False
    """It fills the cache in no known order, and so takes only the connections that readers leave."""
    allowance: int | None = None
    """How many more requests its parts may make while nobody waits for them."""

    def child(self) -> RequestContext:
        """A part of this context that can be promoted alone."""
        return RequestContext(self.priority, parent=self, is_blind=self.is_blind)

    @property
    def root(self) -> RequestContext:
        return self if self.parent is None else self.parent.root

    @property
    def is_cancelled(self) -> bool:
        """A part is cancelled along with its parent, unless somebody has begun to wait for it."""
        if self.cancelled or self.parent is None or self.priority is Priority.DEMAND:
            return self.cancelled
        return self.parent.is_cancelled


DEMAND = RequestContext(Priority.DEMAND)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name


def is_below(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies anywhere inside it."""
    return not folder or path == folder or path.startswith(folder + "/")


def are_related(path: str, other: str) -> bool:
    """Whether one of them is, or holds, the other."""
    return is_below(path, other) or is_below(other, path)


def shard_of(whole: range, index: int, count: int) -> range:
    """One of `count` contiguous shares, cut as numpy.array_split would."""
    size, longer = divmod(len(whole), count)
    start = index * size + min(index, longer)
    return whole[start : start + size + (index < longer)]


HADOOP_MARKER = "_$folder$"


def is_hadoop_marker(name: str, size: int) -> bool:
    """Hadoop and EMR put an empty `NAME_$folder$` beside each folder. It is no file of the dataset."""
    return size == 0 and name.endswith(HADOOP_MARKER)


def is_valid_name(name: str) -> bool:
    """Whether Linux can show `name` as one component of a path."""
    if name in ("", ".", "..") or "\0" in name:
        return False
    return len(name) < 64 or len(name.encode(errors="surrogateescape")) <= 255
