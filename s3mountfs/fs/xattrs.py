"""The extended attributes, which tell what object a file is."""

import errno

from s3mountfs.fs.inodes import encode
from s3mountfs.model import Entry, File
from s3mountfs.store.http.replies import is_real_etag
from s3mountfs.store.store import Store

VERSION_ID = "user.s3.version_id"


def known_attributes(store: Store, entry: Entry | None) -> dict[str, bytes]:
    """Those that take no request. Only they are listed, so that a copy with attributes takes none either."""
    if not isinstance(entry, File) or (entry.derived and not entry.version.size):
        return {}
    is_comparable = store.backend_for(entry.ref).has_head and is_real_etag(entry.version.etag)
    etag = entry.version.etag if is_comparable else ""
    values = {"etag": etag, "uri": store.uri(entry.ref), "version_id": entry.version.id}
    # A member must not pass for its archive.
    prefix = "user.s3.archive." if entry.derived else "user.s3."
    return {prefix + name: encode(value) for name, value in values.items() if value}


def takes_a_request(entry: Entry | None, name: str) -> bool:
    """A listing does not tell version ids."""
    return name == VERSION_ID and isinstance(entry, File) and not (entry.derived or entry.version.id)


def attribute(store: Store, entry: Entry | None, name: str) -> bytes | None:
    """It needs a thread if it `takes_a_request`."""
    if isinstance(entry, File) and takes_a_request(entry, name):
        return encode(store.backend_for(entry.ref).version_id(entry.ref, entry.version)) or None
    return known_attributes(store, entry).get(name)


def errno_for_missing(name: str) -> int:
    """`ls -l` stops asking a filesystem for security labels and ACLs once it hears that there are none."""
    return errno.ENODATA if name.startswith("user.") else errno.ENOTSUP
