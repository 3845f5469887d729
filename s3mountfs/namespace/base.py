"""The interface that every view of a dataset has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from s3mountfs.model import DEMAND, Entry, Errand, File, Listing


class Namespace(ABC):
    """A tree of paths. Methods are thread-safe, and those with an errand may wait for the store.

    A missing path raises NotFound. A failure raises something else, and never passes for absence.
    """

    @abstractmethod
    def lookup(self, path: str, errand: Errand = DEMAND) -> Entry:
        """What stat needs. Fetches no data."""

    @abstractmethod
    def list(self, path: str, errand: Errand = DEMAND) -> Listing:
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

    def resolve(self, path: str, errand: Errand = DEMAND) -> Entry:
        """Like `lookup`, for a file about to be read: it has an ETag, which may cost its first chunk."""
        return self.lookup(path, errand)

    def changed(self, path: str) -> None:
        """Note that the object behind `path` is no longer the version that `resolve` gave."""
        self.forget(path)

    def list_ahead(self, siblings: Sequence[str], errand: Errand) -> None:
        """Learn the listings of these neighbouring folders, in as few requests as possible."""
        for path in siblings:
            self.list(path, errand)

    def following(self, path: str, count: int) -> Sequence[str]:
        """The files after `path` in the dataset's own order, if it has one. Takes no request."""
        return ()
