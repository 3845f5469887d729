"""The listings of open directories. Handles with the same names share one copy, which ends with the last.

They are also kept in shared memory, so that a new server goes on exactly where the old one was. A manifest's
large folders are the exception: they never change, and are simply listed again.
"""

import marshal
from dataclasses import dataclass
from typing import NamedTuple

from xxhash import xxh3_128_intdigest

from s3mountfs.ipc.heap import RecordHeap
from s3mountfs.model import Listing

_NAMES, _HANDLE = range(2)
"""The kinds of record."""


@dataclass(slots=True)
class _Copy:
    listing: Listing
    digest: int = 0
    record: int = 0
    """0 if it is not saved."""
    handles: int = 0


class _Handle(NamedTuple):
    record: int
    copy: _Copy | None


class OpenListings:
    def __init__(self, descriptor: int) -> None:
        self.replayable: set[int] = set()
        """The requests that earlier servers have made these listings for."""
        self._saved = RecordHeap(descriptor)
        self._handles: dict[int, _Handle] = {}
        self._copies: dict[int, _Copy] = {}
        """By digest."""
        self._latest: _Copy | None = None
        self._restore()

    def __getitem__(self, handle: int) -> Listing:
        if (listing := self.get(handle)) is None:
            raise KeyError(handle)
        return listing

    def get(self, handle: int) -> Listing | None:
        kept = self._handles.get(handle)
        return kept.copy.listing if kept and kept.copy else None

    def keep(self, handle: int, listing: Listing, request: int) -> None:
        copy = self._copy_of(listing)
        self._hold(handle, self._saved.add(marshal.dumps((_HANDLE, request, handle, copy.record))), copy)

    def drop(self, handle: int) -> None:
        if (kept := self._handles.pop(handle, None)) is None:
            return
        self._saved.remove(kept.record)
        if (copy := kept.copy) and copy.record:
            copy.handles -= 1
            if not copy.handles:
                self._free(copy)

    def _hold(self, handle: int, record: int, copy: _Copy | None) -> None:
        if copy:
            copy.handles += 1
        self.drop(handle)
        self._handles[handle] = _Handle(record, copy)

    def _copy_of(self, listing: Listing) -> _Copy:
        if not isinstance(listing.names, list):
            return _Copy(listing)
        if self._latest is None or self._latest.listing is not listing:
            # Later versions of marshal give other bytes for other reference counts.
            packed = marshal.dumps((_NAMES, listing.names, sorted(listing.folders)), 2)
            if (digest := xxh3_128_intdigest(packed)) not in self._copies:
                self._copies[digest] = _Copy(listing, digest, self._saved.add(packed))
            self._latest = self._copies[digest]
        return self._latest

    def _free(self, copy: _Copy) -> None:
        self._saved.remove(copy.record)
        del self._copies[copy.digest]
        self._latest = None

    def _restore(self) -> None:
        by_record, handles = {}, []
        for record in list(self._saved):
            kind, *fields = marshal.loads(packed := self._saved[record])
            if kind == _HANDLE:
                handles.append((*fields, record))
            else:
                copy = _Copy(Listing(fields[0], set(fields[1])), xxh3_128_intdigest(packed), record)
                by_record[record] = self._copies[copy.digest] = copy
        # A server that died in `keep` has left two records of a handle, and the later one counts.
        latest = {handle: record for _, handle, _, record in sorted(handles)}
        for request, handle, names, record in handles:
            self.replayable.add(request)
            if latest[handle] == record:
                self._hold(handle, record, by_record.get(names))
            else:
                self._saved.remove(record)
        for copy in by_record.values():
            if not copy.handles:
                self._free(copy)
