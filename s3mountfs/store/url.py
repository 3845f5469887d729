"""The lane for http(s) URLs. It knows nothing of S3, so no credentials of ours can reach one.

A URL is read by range only if its server gives a length and a strong ETag, for nothing else proves
that two replies belong to one version. Any other URL is downloaded whole, and served from that copy.
"""

from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

from urllib3 import BaseHTTPResponse

from s3mountfs.errors import StoreError
from s3mountfs.model import ObjectRef, Version
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import Transient, changed
from s3mountfs.store.lane import Reply, parse_content_range
from s3mountfs.store.url_spool import Copy, Spool
from s3mountfs.store.url_web import Web, discard


class UrlLane:
    def __init__(self, connection: Connection, spool_dir: Path | None) -> None:
        self._web = Web(connection)
        self._spool = Spool(spool_dir)

    def head(self, ref: ObjectRef) -> Version:
        # Not HEAD: some servers lack it, and a presigned URL is valid for one method.
        with self._spool.turn(ref):
            response = self._web.get(ref, (0, 1), opening=True)
            if version := _version(response, 0):
                discard(response)
                return version
            return self._download(ref, response, None).version

    def get(self, ref: ObjectRef, start: int, stop: int, etag: str | None) -> Reply:
        copy = self._spool.find(ref, etag)
        if copy is None:
            response = self._web.get(ref, (start, stop), opening=etag is None)
            version = _version(response, start)
            if version and etag not in (None, version.etag):
                discard(response)
                raise changed(str(ref))
            if version and (response.status == 206 or (start == 0 and stop >= version.size)):
                return Reply(version, start, self._web.body(response))
            # Parallel reads of a server without Range would each download everything.
            with self._spool.turn(ref):
                if copy := self._spool.find(ref, etag):
                    discard(response)
                else:
                    copy = self._download(ref, response, etag)
        return Reply(copy.version, start, copy.pieces(start, stop))

    def _download(self, ref: ObjectRef, response: BaseHTTPResponse, etag: str | None) -> Copy:
        if not _is_whole(response):
            discard(response)
            response = self._web.get(ref, None, opening=etag is None)
        if not _is_whole(response):
            discard(response)
            raise StoreError(f"{ref} answers a plain GET with HTTP {response.status}")
        copy = self._spool.add(ref, self._web.body(response), _strong_etag(response), _mtime(response))
        if etag not in (None, copy.version.etag):
            raise changed(str(ref))
        return copy


def _version(response: BaseHTTPResponse, start: int) -> Version | None:
    """None unless the headers settle it."""
    etag, size = _strong_etag(response), _size(response, start)
    return Version(size, etag, _mtime(response)) if etag and size is not None else None


def _is_whole(response: BaseHTTPResponse) -> bool:
    size = _size(response, 0)
    return response.status == 200 or (size is not None and size == response.length_remaining)


def _size(response: BaseHTTPResponse, start: int) -> int | None:
    """Of the whole file. None also for a range that does not begin at `start`."""
    if response.status == 206:
        with suppress(Transient):
            return parse_content_range(
                response.headers.get("Content-Range"), start, response.length_remaining
            )
    return response.length_remaining if response.status == 200 else None


def _strong_etag(response: BaseHTTPResponse) -> str | None:
    etag = response.headers.get("ETag", "")
    return None if etag.startswith("W/") else etag.strip('"')


def _mtime(response: BaseHTTPResponse) -> int:
    try:
        parsed = parsedate_tz(response.headers.get("Last-Modified"))
        return max(mktime_tz(parsed), 0) if parsed else 0
    except (ValueError, OverflowError):
        return 0
