"""The interface that every view of a dataset has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from s3mountfs.model import DEMAND, Entry, Fact, File, Listing, ObjectRef, RequestContext, Version


class Namespace(ABC):
    """A tree of paths. Methods are thread-safe, and those with a context may wait for the store.

    A missing path raises NotFound. A failure raises something else, and never passes for absence.
    """

    @abstractmethod
    def lookup(self, path: str, context: RequestContext = DEMAND) -> Entry:
        """What stat needs. Fetches no data."""

    @abstractmethod
    def list(self, path: str, context: RequestContext = DEMAND) -> Listing:
        """The whole folder."""

    @abstractmethod
    def peek(self, path: str) -> File | None:
        """What `resolve` would give, if that takes no request."""

    @abstractmethod
    def peek_list(self, path: str) -> Listing | None:
        """What `list` would give, if that takes no request."""

    @abstractmethod
    def forget(self, path: str) -> None:
        """Drop what the store has said about `path` and everything below it."""

    @abstractmethod
    def last_seen(self, path: str) -> tuple[Fact, float] | None:
        """What was last learned about the folder or object behind a path, and when. Takes no request.

        The time is infinite where the dataset itself says so, as an index does.
        """

    def resolve(self, path: str, context: RequestContext = DEMAND) -> Entry:
        """Like `lookup`, for a file about to be read: it has an ETag, which may cost its first chunk."""
        return self.lookup(path, context)

    def lookup_known(self, path: str) -> File | None:
        """`peek` on behalf of a reader, whose order of lookups is worth noticing."""
        return self.peek(path)

    def undiscovered(self, path: str) -> ObjectRef | None:
        """The object behind a path, if `resolve` would learn its version from a GET. Takes no request."""
        return None

    def discovered(self, path: str, version: Version, since: float) -> None:  # noqa: B027
        """Somebody else has made that GET, starting at `since`."""

    def last_list(self, path: str) -> Listing | None:
        """`peek_list`, even if it has expired. That is good enough to guess from."""
        return self.peek_list(path)

    def note_read(self) -> None:  # noqa: B027
        """A reader has begun to read a file that it looked up. Takes no request."""

    def changed(self, path: str) -> Sequence[str]:
        """The object behind `path` is no longer the version that `resolve` gave.

        Shards are replaced together, so this forgets the other files of its folder too. Gives their paths.
        A folder among those stands for all that is in it.
        """
        return ()

    def list_ahead(self, siblings: Sequence[str], context: RequestContext) -> None:
        """Learn the listings of these neighbouring folders, in as few requests as possible."""
        for path in siblings:
            self.list(path, context)

    def following(self, path: str, count: int) -> Sequence[str]:
        """The files after `path` in the dataset's own order, if it has one. Takes no request."""
        return ()
