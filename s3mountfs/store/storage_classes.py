"""Finds out which objects have a retrieval fee, where listings don't say: Google's carry no storage class.

Uploads and lifecycle rules set the class by folder and by age. So one HEAD speaks for the objects of the
same folder and day. Once any has turned out cold, only its own HEAD clears an object.
"""

from collections.abc import Callable

from s3mountfs.model import File, ObjectRef, RequestContext, Version

_DAY = 86_400
_MOST_GROUPS = 100_000
_Group = tuple[str, str, int]


class StorageClasses:
    def __init__(self, head: Callable[[ObjectRef, RequestContext], Version], *, are_listed: bool) -> None:
        self._head, self.are_listed = head, are_listed
        self._is_cold: dict[_Group, bool] = {}
        self._has_met_cold = False

    def is_known(self, file: File) -> bool:
        """Whether `file.version.cold` can be believed. Takes no request."""
        if self.are_listed or file.version.cold or file.ref.is_url:
            return True
        return not self._has_met_cold and _group(file) in self._is_cold

    def sample(self, file: File, context: RequestContext) -> File:
        """The file, marked as cold if it may be."""
        if self.is_known(file):
            return file
        group = _group(file)
        if not (is_cold := self._is_cold.get(group, False)):
            is_cold = self._head(file.ref, context).cold
            self._has_met_cold |= is_cold
            if len(self._is_cold) >= _MOST_GROUPS:
                self._is_cold.clear()
            self._is_cold[group] = is_cold or self._is_cold.get(group, False)
        return file._replace(version=file.version._replace(cold=True)) if is_cold else file


def _group(file: File) -> _Group:
    return file.ref.bucket, file.ref.key.rpartition("/")[0], file.version.mtime // _DAY
