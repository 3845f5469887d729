"""One bucket, and the answers that an honest S3 gives about it."""

import re
import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from email.utils import formatdate
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote_plus
from xml.sax.saxutils import escape

import xxhash

from tests.support.messages import Reply, Request, error_reply

ARCHIVED = ("GLACIER", "DEEP_ARCHIVE")
LAST_CHARACTER = "\U0010ffff"
OTHER_ORDERS = ("by time", "by time, past start-after", "by hash", "by folder")
"""`rclone serve s3` lists by time, and starts from the top unless start-after is a key. Directory buckets
list as if by hash. Stores on a filesystem go folder by folder, so that `a/b` comes before `a-b`."""


class Object(NamedTuple):
    data: bytes
    etag: str
    mtime: int
    storage_class: str
    headers: Mapping[str, str]


class Bucket:
    def __init__(self, name: str) -> None:
        self.name = name
        self.objects: dict[str, Object] = {}
        self.deny_list = False
        """Like a GetObject-only policy: LIST is refused, and a missing key gives 403."""
        self.page_size = 1000
        self.order = "by name"
        """Or one of OTHER_ORDERS."""
        self._sorted_keys: list[str] | None = None
        self._lock = threading.Lock()

    def source(self, prefix: str = "") -> str:
        return f"s3://{self.name}/{prefix}".removesuffix("/")

    def put(
        self,
        key: str,
        data: bytes | str = b"",
        *,
        mtime: int | None = None,
        storage_class: str = "STANDARD",
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """Store an object, with further reply headers if given, and return its bytes."""
        data = data.encode() if isinstance(data, str) else data
        etag = f'"{xxhash.xxh3_128_hexdigest(data)}"'
        mtime = int(time.time()) if mtime is None else mtime
        with self._lock:
            if key not in self.objects:
                self._sorted_keys = None
            self.objects[key] = Object(data, etag, mtime, storage_class, headers or {})
        return data

    def put_many(self, objects: Mapping[str, bytes | str]) -> None:
        for key, data in objects.items():
            self.put(key, data)

    def delete(self, key: str) -> None:
        with self._lock:
            del self.objects[key]
            self._sorted_keys = None

    def answer(self, request: Request) -> Reply:
        if request.kind in ("GET", "HEAD"):
            return self._read(request)
        if request.kind not in ("LIST", "BUCKET"):
            return error_reply(405, "MethodNotAllowed")
        if self.deny_list:
            return error_reply(403, "AccessDenied")
        return self._list(request.query) if request.kind == "LIST" else Reply(200)

    def _read(self, request: Request) -> Reply:
        stored = self.objects.get(request.key)
        if stored is None:
            return error_reply(403, "AccessDenied") if self.deny_list else error_reply(404, "NoSuchKey")
        if request.kind == "GET" and stored.storage_class in ARCHIVED:
            return error_reply(403, "InvalidObjectState")
        if request.headers.get("if-match", stored.etag).strip('"') != stored.etag.strip('"'):
            return error_reply(412, "PreconditionFailed")
        headers = {
            "ETag": stored.etag,
            "Last-Modified": formatdate(stored.mtime, usegmt=True),
            "Accept-Ranges": "bytes",
            "Content-Type": "binary/octet-stream",
            **stored.headers,
        }
        if stored.storage_class != "STANDARD":
            headers["x-amz-storage-class"] = stored.storage_class
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)|bytes=-(\d+)", request.headers.get("range", ""))
        if not wanted:
            return Reply(200, headers, stored.data)
        size = len(stored.data)
        start = int(wanted[1]) if wanted[1] else max(size - int(wanted[3]), 0)
        stop = min(int(wanted[2]) + 1, size) if wanted[2] else size
        if start >= stop:
            return error_reply(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        return Reply(206, headers, memoryview(stored.data)[start:stop])

    def _list(self, query: dict[str, str]) -> Reply:
        version_2 = query.get("list-type") == "2"
        if not version_2:
            after = query.get("marker", "")
        elif "continuation-token" in query:
            after = bytes.fromhex(query["continuation-token"].partition("-")[0]).decode()
        else:
            after = query.get("start-after", "")
        limit = min(int(query.get("max-keys", 1000)), self.page_size)
        with self._lock:
            walk = self._walk if self.order == "by name" else self._walk_in_other_order
            found = list(islice(walk(query, after), limit + 1))
        page, truncated = found[:limit], len(found) > limit > 0

        encoded = query.get("encoding-type") == "url"

        def name(tag: str, text: str) -> str:
            return f"<{tag}>{quote_plus(text, safe='/') if encoded else escape(text)}</{tag}>"

        parts = [
            '<?xml version="1.0" encoding="UTF-8"?>',
            '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">',
            f"<Name>{self.name}</Name>{name('Prefix', query.get('prefix', ''))}<MaxKeys>{limit}</MaxKeys>",
            f"<KeyCount>{len(page)}</KeyCount>" if version_2 else name("Marker", after),
            "<EncodingType>url</EncodingType>" if encoded else "",
            f"<IsTruncated>{str(truncated).lower()}</IsTruncated>",
        ]
        if truncated and version_2:
            token = f"{page[-1][0].encode().hex()}-{_start_of(query).encode().hex()}"
            parts.append(f"<NextContinuationToken>{token}</NextContinuationToken>")
        elif truncated and query.get("delimiter"):
            parts.append(name("NextMarker", page[-1][0]))
        parts += [f"<Contents>{name('Key', key)}{_describe(item)}</Contents>" for key, item in page if item]
        parts += [f"<CommonPrefixes>{name('Prefix', key)}</CommonPrefixes>" for key, item in page if not item]
        parts.append("</ListBucketResult>")
        return Reply(200, {"Content-Type": "application/xml"}, "".join(parts).encode())

    def _walk(self, query: dict[str, str], after: str) -> Iterator[tuple[str, Object | None]]:
        """Keys with their objects, and common prefixes with None, in order."""
        if self._sorted_keys is None:
            self._sorted_keys = sorted(self.objects)
        keys, prefix, delimiter = self._sorted_keys, query.get("prefix", ""), query.get("delimiter")
        index = max(bisect_left(keys, prefix), bisect_right(keys, after))
        while index < len(keys) and keys[index].startswith(prefix):
            key = keys[index]
            if delimiter and (cut := key.find(delimiter, len(prefix))) >= 0:
                common = key[: cut + len(delimiter)]
                if common > after:  # S3 leaves out a common prefix that is not past the marker.
                    yield common, None
                index = bisect_right(keys, common + LAST_CHARACTER * 4)
            else:
                yield key, self.objects[key]
                index += 1

    def _walk_in_other_order(self, query: dict[str, str], after: str) -> Iterator[tuple[str, Object | None]]:
        entries = dict(self._walk(query, _start_of(query) if "past start-after" in self.order else ""))
        if self.order == "by folder":
            names = sorted(entries, key=lambda name: name.split("/"))
            names = [name for name in names if not after or name.split("/") > after.split("/")]
        else:
            if self.order == "by hash":
                names = sorted(entries, key=lambda name: xxhash.xxh3_64_intdigest(name.encode()))
            else:
                written = {key: rank for rank, key in enumerate(self.objects)}
                names = sorted(entries, key=lambda name: written[name] if entries[name] else len(written))
            names = names[names.index(after) + 1 :] if after in entries else names
        return ((name, entries[name]) for name in names)


def _start_of(query: dict[str, str]) -> str:
    """Where the first page of this listing was told to start."""
    token = query.get("continuation-token")
    return bytes.fromhex(token.partition("-")[2]).decode() if token else query.get("start-after", "")


def _describe(stored: Object) -> str:
    modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(stored.mtime))
    etag = stored.etag.replace('"', "&quot;")
    return (
        f"<LastModified>{modified}</LastModified><ETag>{etag}</ETag>"
        f"<Size>{len(stored.data)}</Size><StorageClass>{stored.storage_class}</StorageClass>"
    )
