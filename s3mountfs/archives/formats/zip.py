"""Find the members of a zip from its central directory."""

import re
import stat
import struct
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from typing import IO

from s3mountfs.archives.entries import MAX_MEMBERS, MAX_PATH, Directory, Item, Kind, Record, Symlink
from s3mountfs.archives.formats.zip_member import ENCRYPTED, LOCAL_HEADER, LOCAL_MAGIC, ZipMember
from s3mountfs.errors import ArchiveError
from s3mountfs.model import GIB, KIB

MAX_DIRECTORY = 2 * GIB
MAX_FRAME = LOCAL_HEADER.size + 2 * 0xFFFF
"""The most that a member's own header can take."""

# Signature, then the directory's entry count, size and offset.
END = struct.Struct("<4s6xHII2x")
END_64 = struct.Struct("<4s28xQQQ")
LOCATOR_64_SIZE = 20

ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800
UNICODE_PATH_FIELD = 0x7075
MADE_ON_DOS, MADE_ON_UNIX = 0, 3
_SURE_BACKSLASH = re.compile(r"(?<![^\0-\x7f])\\")
"""After any other byte, 0x5C may be the second half of a Japanese or Chinese character."""


def zip_items(file: IO[bytes], size: int, encoding: str | None = None) -> Iterator[tuple[str, Item]]:
    """`encoding` is that of the names which the zip does not give in UTF-8."""
    count, declared_offset = _read_end(file, size)
    try:
        with zipfile.ZipFile(file) as archive:
            infos, directory_offset = archive.infolist(), archive.start_dir
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error) as error:
        raise ArchiveError(f"the zip is cut or corrupt: {error}") from error

    # zipfile does not compare these. Writers without zip64 let the count wrap around.
    if (len(infos) - count) % 0x10000:
        raise ArchiveError(f"the zip is corrupt: its directory names {len(infos)} of {count} members")
    if directory_offset != declared_offset and _read(file, 0, len(LOCAL_MAGIC)) == LOCAL_MAGIC:
        # Only a self-extractor's stub may shift the offsets. This is the end of a zip inside a cut zip.
        raise ArchiveError("the zip is cut or corrupt: its directory is not where it says")

    edges = sorted([directory_offset, *(info.header_offset for info in infos)])
    has_backslashes = any(_SURE_BACKSLASH.search(info.orig_filename) for info in infos)
    for info in infos:
        if not 0 <= info.header_offset < directory_offset or (info.file_size | info.compress_size) >> 63:
            raise ArchiveError(f"the zip is corrupt: {info.filename!r} lies outside it")
        name = _name(info, encoding, has_backslashes)
        yield name, _item(file, info, name, edges[bisect_right(edges, info.header_offset)], encoding)


def _read_end(file: IO[bytes], size: int) -> tuple[int, int]:
    """How many members the archive claims to have, and where its directory starts."""
    tail = _read(file, max(size - 65 * KIB, 0), size)
    at = tail.rfind(b"PK\x05\x06", 0, len(tail) - END.size + 4)
    if at < 0:
        raise ArchiveError("the zip is cut, or is not a zip: it has no directory at its end")
    _, count, length, offset = END.unpack_from(tail, at)
    at -= LOCATOR_64_SIZE + END_64.size
    if at >= 0 and tail.startswith(b"PK\x06\x06", at):
        _, count, length, offset = END_64.unpack_from(tail, at)
    if count > MAX_MEMBERS or length > MAX_DIRECTORY:
        raise ArchiveError(f"the zip is past the limit of {MAX_MEMBERS:,} members or 2 GiB of directory")
    return count, offset


def _item(file: IO[bytes], info: zipfile.ZipInfo, name: str, next_offset: int, encoding: str | None) -> Item:
    if name.endswith("/"):
        if info.file_size:
            raise ArchiveError(f"the zip is corrupt: the folder {name!r} has content")
        return Directory()
    record = Record(
        Kind.ZIP,
        start=info.header_offset,
        stop=min(next_offset, info.header_offset + MAX_FRAME + info.compress_size),
        size=info.file_size,
        packed_size=info.compress_size,
        method=ENCRYPTED if info.flag_bits & ENCRYPTED_FLAG else info.compress_type,
        crc=info.CRC,
        name_crc=zlib.crc32(_raw_name(info)),
    )
    is_link = info.create_system == MADE_ON_UNIX and stat.S_ISLNK(info.external_attr >> 16)
    if is_link and record.size <= MAX_PATH:
        read = ZipMember(None, record).open(lambda start, stop: [_read(file, start, stop)])
        target = b"".join(read(0, record.size))
        return Symlink(target.decode(_declared_encoding(info) or encoding or "utf-8", "surrogateescape"))
    return record


def _declared_encoding(info: zipfile.ZipInfo) -> str | None:
    return "utf-8" if info.flag_bits & UTF8_FLAG else None


def _raw_name(info: zipfile.ZipInfo) -> bytes:
    return info.orig_filename.encode(_declared_encoding(info) or "cp437")


def _name(info: zipfile.ZipInfo, encoding: str | None, has_backslashes: bool) -> str:
    """A name in an unknown code page is cut at backslashes only if the zip is seen to use them."""
    name = _known_name(info, encoding)
    separates = info.create_system == MADE_ON_DOS and (name is not None or has_backslashes)
    name = info.orig_filename if name is None else name
    return name.replace("\\", "/") if separates else name


def _known_name(info: zipfile.ZipInfo, encoding: str | None) -> str | None:
    """The standard says CP437 unless flagged, but Linux and macOS write UTF-8 without the flag."""
    if info.flag_bits & UTF8_FLAG or info.orig_filename.isascii():
        return info.orig_filename
    raw_name = _raw_name(info)
    unicode_path = _unicode_path(info.extra, raw_name)
    if encoding and not unicode_path:
        return raw_name.decode(encoding, "surrogateescape")
    try:
        return (unicode_path or raw_name).decode()
    except UnicodeDecodeError:
        return None


def _unicode_path(extra: bytes, raw_name: bytes) -> bytes | None:
    """The UTF-8 name that Info-ZIP, WinZip and 7-Zip put beside one in a local code page."""
    expected = struct.pack("<BI", 1, zlib.crc32(raw_name))
    while len(extra) >= 4:
        field, length = struct.unpack_from("<HH", extra)
        body, extra = extra[4 : 4 + length], extra[4 + length :]
        if field == UNICODE_PATH_FIELD and body.startswith(expected):
            return body.removeprefix(expected)
    return None


def _read(file: IO[bytes], start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)
