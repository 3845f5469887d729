"""The history that a versioned bucket keeps: ListObjectVersions, and the settings that bear on it."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple
from xml.etree import ElementTree

from s3mountfs.errors import AccessDenied, NotFound, StoreError
from s3mountfs.model import DEMAND, ObjectRef, RequestContext, Version
from s3mountfs.store.failures import BadCredentials, NoSuchBucket, Transient, Unsupported, suppress_denial
from s3mountfs.store.http.replies import version_of
from s3mountfs.store.s3.pages import name_decoder
from s3mountfs.store.s3.refusals import NoSuchPrefix

Query = Callable[[ObjectRef, dict[str, str], Callable[[bytes], Any], RequestContext], Any]
"""A GET of a bucket with these arguments, and the parser for its reply."""
NULL_ID = "null"
"""That of an object which was written while versioning was off."""
_NO_VERSIONS = "cannot list versions. Leave out --versions and --as-of: a plain index notices what changes."


class Event(NamedTuple):
    """A key was written or deleted."""

    key: str
    time: float
    is_latest: bool
    id: str
    version: Version | None
    """None for a delete marker."""


class HistoryPage(NamedTuple):
    events: list[Event]
    prefixes: list[str]
    following: tuple[str, str] | None
    """The key and version id after which the next page starts."""


class History:
    def __init__(self, query: Query, scheme: str, may_list_nothing_as_404: bool) -> None:
        self._query, self._scheme, self._may_list_nothing_as_404 = query, scheme, may_list_nothing_as_404

    def pages(
        self, ref: ObjectRef, recursive: bool = True, start_after: str = "", context: RequestContext = DEMAND
    ) -> Iterator[HistoryPage]:
        """To the very end, or an error. All events of a key come on one page, however the store cuts them."""
        arguments = {"versions": "", "prefix": ref.key, "max-keys": "1000", "encoding-type": "url"}
        arguments |= {} if recursive else {"delimiter": "/"}
        position, held, uri = (start_after, ""), list[Event](), ref.uri(self._scheme)
        visited = {position}
        while True:
            cursor = zip(("key-marker", "version-id-marker"), position, strict=True)
            page = self._page(ref, arguments | {name: at for name, at in cursor if at}, context)
            events = held + page.events
            if page.following is None:
                yield page._replace(events=events)
                return
            if (position := page.following) in visited:
                raise StoreError(
                    f"the listing of the versions of {uri} does not advance, so it cannot be completed"
                )
            visited.add(position)
            # MinIO appends a token to its marker, so the marker need not be a key.
            unfinished = max((event.key for event in events), default=None)
            held = [event for event in events if event.key == unfinished]
            yield page._replace(events=[event for event in events if event.key != unfinished])

    def find(self, ref: ObjectRef, version: Version) -> Version | None:
        """The version with its id. No other key with this prefix sorts first, so one page has its events."""
        for event in next((page.events for page in self.pages(ref) if page.events), []):
            if event.key == ref.key and event.version and event.version.same_bytes(version):
                return version._replace(id=event.id)
        return None

    def status(self, bucket: str) -> str | None:
        """Enabled, Suspended, or empty if versioning never was on. None if the store does not tell us."""
        settings = self._setting(bucket, "versioning")
        if settings is None or not settings.tag.endswith("VersioningConfiguration"):
            return None
        return settings.findtext("{*}Status", "").strip()

    def days_until_expiry(self, ref: ObjectRef) -> int | None:
        """How soon a lifecycle rule may delete the replaced versions below a prefix, if we know of one."""
        settings, limits = self._setting(ref.bucket, "lifecycle"), []
        for rule in () if settings is None else settings.iterfind("{*}Rule"):
            prefix = rule.findtext(".//{*}Prefix", "")
            days = rule.findtext("{*}NoncurrentVersionExpiration/{*}NoncurrentDays", "").strip()
            overlaps = prefix.startswith(ref.key) or ref.key.startswith(prefix)
            if days.isdecimal() and overlaps and rule.findtext("{*}Status") == "Enabled":
                limits.append(int(days))
        return min(limits, default=None)

    def _page(self, ref: ObjectRef, arguments: dict[str, str], context: RequestContext) -> HistoryPage:
        try:
            page: HistoryPage = self._query(ref, arguments, parse_history, context)
        except BadCredentials:
            raise
        except AccessDenied:
            raise AccessDenied(
                f"Listing the versions of {ref.uri(self._scheme)} is denied. "
                "Use credentials that have s3:ListBucketVersions, and s3:GetObjectVersion to read them."
            ) from None
        except NoSuchPrefix:
            if "key-marker" in arguments or not self._may_list_nothing_as_404:
                raise
            return HistoryPage([], [], None)
        except Unsupported:
            raise Unsupported(f"The store of {ref.uri(self._scheme)} {_NO_VERSIONS}") from None
        return page

    def _setting(self, bucket: str, name: str) -> ElementTree.Element | None:
        with suppress_denial(NotFound, NoSuchBucket, Unsupported):  # One that was never made gives 404.
            root: ElementTree.Element = self._query(ObjectRef(bucket, ""), {name: ""}, _parse_xml, DEMAND)
            return root
        return None


def parse_history(body: bytes) -> HistoryPage:
    root = _parse_xml(body)
    if root.tag.endswith("ListBucketResult"):
        raise Unsupported("the store has ignored the request for versions")
    space = root.tag.removesuffix("ListVersionsResult")
    try:
        if space == root.tag:
            raise ValueError(f"it is a {root.tag!r} document")
        return _history(root, space)
    except ValueError as error:
        raise Transient(f"the reply is not a listing of versions ({error})") from None


def _history(root: ElementTree.Element, space: str) -> HistoryPage:
    decode = name_decoder(root)
    written, deleted = space + "Version", space + "DeleteMarker"
    events = []
    for item in root:
        if item.tag in (written, deleted):
            text = item.findtext
            time = datetime.fromisoformat(text(space + "LastModified", "")).timestamp()
            version_id, version = text(space + "VersionId") or NULL_ID, None
            if not version_id.isprintable():
                raise ValueError(f"{version_id!r} is no version id")
            if item.tag == written:
                size = int(text(space + "Size", ""))
                version = version_of(size, text(space + "ETag"), time, text(space + "StorageClass"))
                version = version._replace(id=version_id)
            is_latest = text(space + "IsLatest", "").strip().lower() == "true"
            events.append(Event(decode(text(space + "Key", "")), time, is_latest, version_id, version))
    prefixes = [decode(item.text or "") for item in root.iterfind(f"{space}CommonPrefixes/{space}Prefix")]
    following = (
        decode(root.findtext(space + "NextKeyMarker", "")),
        root.findtext(space + "NextVersionIdMarker", ""),
    )
    truncated = root.findtext(space + "IsTruncated", "").strip().lower()
    if truncated == "true" and not following[0]:
        raise ValueError("it is truncated, and does not say where to go on")
    is_last = truncated != "true" if truncated else not following[0]
    return HistoryPage(events, prefixes, None if is_last else following)


def _parse_xml(body: bytes) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(body)
    except ElementTree.ParseError as error:
        raise Transient(f"the reply is not XML ({error})") from None
