"""The interface that every view of a dataset has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from s3mountfs.model import DEMAND, Entry, Fact, File, Listing, ObjectRef, RequestContext, Version


class Discovery(NamedTuple):
    """A GET that tells an object's version. The caller makes it at once, and reports what it finds."""

    ref: ObjectRef
    report: Callable[[Version], None]


class Namespace(ABC):
    """A tree of paths. Any thread may call it. Only methods with a context make requests, and wait.

    A missing path raises NotFound. A failure raises something else, and never passes for absence.
    """

    @abstractmethod
    def lookup(self, path: str, context: RequestContext = DEMAND, to_read: bool = False) -> Entry:
        """What stat needs. With `to_read`, the file's version may be learned by fetching its first chunk."""

    @abstractmethod
    def list(self, path: str, context: RequestContext = DEMAND) -> Listing:
        """The whole folder."""

    @abstractmethod
    def peek(self, path: str, by_reader: bool = False) -> File | None:
        """The file, if it is known and ready to read. `by_reader` counts it among the readers' lookups."""

    @abstractmethod
    def peek_list(self, path: str, even_expired: bool = False) -> Listing | None:
        """The listing, if it is known."""

    @abstractmethod
    def last_seen(self, path: str) -> tuple[Fact, float] | None:
        """What was last learned about a path, and when. The time is infinite for what an index says."""

    def forget(self, path: str) -> None:  # noqa: B027
        """Drop what the store has said about `path` and everything below it."""

    def changed(self, path: str) -> Sequence[str]:
        """The object behind `path` has been replaced, as the other files of its folder may have been.

        Forgets them all, and gives their paths. A folder among those stands for all that is in it.
        """
        return ()

    # For look-ahead

    def list_ahead(self, siblings: Sequence[str], context: RequestContext) -> None:  # noqa: B027
        """Learn the listings of these neighbouring folders, in as few requests as possible."""

    def following(self, path: str, count: int) -> Sequence[str]:
        """The files after `path` in the dataset's own order, if it has one."""
        return ()

    def note_read(self) -> None:  # noqa: B027
        """A reader has begun to read a file that it looked up."""

    def discovery(self, path: str) -> Discovery | None:
        """The GET that `lookup` would make to read the file, for a caller that has no thread to wait on."""
        return None
