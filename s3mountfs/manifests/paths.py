"""From what a manifest says to an object, and to the path at which the mount shows it."""

import hashlib
import re
from typing import NamedTuple

from s3mountfs.escaping import MARK, shown_path
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.model import ObjectRef, Source, Version, is_hadoop_marker, is_valid_name, new_tuple
from s3mountfs.store.uris import MAX_KEY_BYTES, SCHEMES, is_bucket_name, split_uri

OTHER_BUCKETS = "_buckets"
URLS = "_urls"

# Nearly every name is so plain that it needs neither cleaning nor measuring.
_PLAIN_PART = r"[^/\\\0.\ud800-\udfff\U0010fffd][^/\\\0\ud800-\udfff]{0,62}+"
_is_plain = re.compile(rf"{_PLAIN_PART}(?:/{_PLAIN_PART})*+").fullmatch
_SURELY_SHORT = MAX_KEY_BYTES // 4
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_URL_EXTENSION = re.compile(r"https?://[^/?#]+/[^?#]*?((?:\.tar)?\.[a-z0-9]{1,12})(?:[?#]|\Z)", re.IGNORECASE)


class Named(NamedTuple):
    """A file that a manifest names or, if the path ends in a slash, a folder."""

    path: str
    ref: ObjectRef | None = None
    """None where the key is the source's prefix and then the path."""
    version: Version | None = None
    """What our own index pins the object to."""
    has_content: bool = False
    """A listing of the bucket has shown that it is an object, and not just a folder's name."""


def is_url(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://"))


def parse_uri(text: str) -> ObjectRef | None:
    """The object or prefix of an s3:// or gs:// URI, or None for text that is no URI."""
    if (uri := split_uri(text)) is None:
        return None
    scheme, (bucket, key) = uri
    if scheme not in (*SCHEMES, "s3a"):
        # Only the scheme is shown, since a URL may hold a secret.
        raise ParseError(f"{scheme}:// does not name an object. Write s3://BUCKET/KEY or gs://BUCKET/KEY.")
    return ObjectRef(checked_bucket(bucket), key)


def checked_bucket(name: object) -> str:
    if not isinstance(name, str) or not is_bucket_name(name):
        raise ParseError("a bucket's name may have only letters, digits, dots, dashes and underscores.")
    return name


def url_path(url: str) -> str:
    """Where a URL shows. The name is its MD5, as in big_vision, and loaders may need the extension."""
    extension = match[1] if (match := _URL_EXTENSION.match(url)) else ""
    digest = hashlib.md5(url.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()
    return f"{URLS}/{digest}{extension}"


def object_path(source: Source, ref: ObjectRef) -> str:
    """Where an object shows."""
    return (
        ref.key[len(source.prefix) :] if is_inside(source, ref) else f"{OTHER_BUCKETS}/{ref.bucket}/{ref.key}"
    )


def is_inside(source: Source, ref: ObjectRef) -> bool:
    return ref.bucket == source.bucket and ref.key.startswith(source.prefix)


def check_length(key: str) -> None:
    if len(key) > _SURELY_SHORT and len(key.encode(errors="replace")) > MAX_KEY_BYTES:
        raise ParseError(f"{quoted(key)} is longer than a key's limit of {MAX_KEY_BYTES} bytes.")


def why_unshowable(path: str) -> str | None:
    """Why Linux cannot show this path as it is, if it cannot. It may end in a slash."""
    if _is_plain(path):
        return None
    if not _is_unicode(path):
        return "is not valid UTF-8. Save the file as UTF-8"
    if not all(map(is_valid_name, path.removesuffix("/").split("/"))):
        return "has a part that is empty, '.', '..' or over 255 bytes, or holds a NUL"
    return None


def shows_as_it_is(key: str) -> bool:
    return MARK not in key and not key.endswith("/") and not why_unshowable(key)


def _resolve(name: str, folder: str) -> tuple[str, bool]:
    """The key that a relative name leads to from a folder, and whether it climbed out of that on its way."""
    cleaned = name.replace("\\", "/")
    if _ABSOLUTE.match(cleaned):
        raise ParseError(f"{quoted(name)} is an absolute path. Write a relative name or an s3:// URI.")
    parts = folder.split("/")[:-1]
    floor, climbed = len(parts), False
    for part in cleaned.split("/"):
        if part == "..":
            if not parts:
                raise _leaves(name)
            parts.pop()
            climbed = climbed or len(parts) < floor
        elif part not in ("", "."):
            parts.append(part)
    is_folder = cleaned.rpartition("/")[2] in ("", ".", "..")
    return "/".join([*parts, ""] if is_folder else parts), climbed


class PathMapper:
    """Methods give None for the mount's own root, which needs no entry."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.root = ObjectRef(source.bucket, source.prefix)

    def of_folder(self, folder: str, base: ObjectRef) -> ObjectRef:
        """A folder that the user named, as an s3:// prefix or as a path from `base`."""
        if ref := parse_uri(folder):
            return ObjectRef(ref.bucket, f"{ref.key.rstrip('/')}/" if ref.key else "")
        return ObjectRef(base.bucket, _resolve(f"{folder or '.'}/", base.key)[0])

    def of_name(self, name: str, base: ObjectRef) -> Named | None:
        """A name as somebody wrote it: a URI, or a path from the folder `base`."""
        if _is_plain(name):
            return self.of_key(base.bucket, base.key + name, checked=base == self.root)
        if is_url(name):
            raise ParseError(
                "this is an http(s) URL. To fetch it, put it in a row and use --manifest-url-key FIELD."
            )
        if ref := parse_uri(name):
            return self.of_key(*ref)
        key, climbed = _resolve(name, base.key)
        if climbed and not is_inside(self.source, ObjectRef(base.bucket, key)):
            raise _leaves(name)
        return self.of_key(base.bucket, key)

    def of_key(self, bucket: str, key: str, *, checked: bool = False) -> Named | None:
        """An exact key that somebody wrote."""
        _, own_bucket, prefix = self.source
        check_length(key)
        if bucket == own_bucket and key.startswith(prefix):
            path, ref = key[len(prefix) :], None
            if not path:
                return None
        else:
            ref = ObjectRef(bucket, key)
            path = object_path(self.source, ref)
        if not checked and (reason := why_unshowable(path)):
            raise ParseError(f"{quoted(key)} {reason}.")
        if MARK in path:
            return Named(shown_path(path, has_content=False), ObjectRef(bucket, key))
        return new_tuple(Named, (path, ref, None, False))

    def of_listed_key(self, bucket: str, key: str, version: Version | None, size: int | None) -> Named | None:
        """A key that a store has listed, which shows as it does in a live listing."""
        if is_hadoop_marker(key, size or 0):
            return None
        check_length(key)
        ref = ObjectRef(bucket, key)
        path = object_path(self.source, ref)
        if not _is_plain(path):
            if not _is_unicode(path):
                raise ParseError(f"{quoted(key)} is not valid UTF-8.")
            if (escaped := shown_path(path, has_content=bool(size))) != path:
                return Named(escaped, ref, version, size != 0)
        return Named(path, None if is_inside(self.source, ref) else ref, version, size != 0) if path else None

    def ref_of(self, named: Named) -> ObjectRef:
        return named.ref or ObjectRef(self.root.bucket, self.root.key + named.path)

    def of_url(self, url: str) -> Named:
        if "\0" in url or not _is_unicode(url):
            raise ParseError("the URL holds a NUL or is not valid UTF-8.")
        return Named(url_path(url), ObjectRef.of_url(url))


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _leaves(name: str) -> ParseError:
    return ParseError(
        f"{quoted(name)} leads out of the source. Mount a folder further up, or write an s3:// URI."
    )
