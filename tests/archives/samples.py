"""Build archives in memory, well or badly."""

import io
import struct
import tarfile
import zipfile
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Link(NamedTuple):
    target: str
    type: bytes = tarfile.SYMTYPE


Members = Mapping[str, bytes | Link | None] | Iterable[tuple[str, bytes | Link | None]]
"""None makes a folder. Pairs allow a name to be repeated."""


def make_tar(members: Members, format: int = tarfile.PAX_FORMAT) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format, encoding="utf-8") as tar:
        for name, content in members.items() if isinstance(members, Mapping) else members:
            info = tarfile.TarInfo(name)
            if content is None:
                info.type = tarfile.DIRTYPE
            elif isinstance(content, Link):
                info.linkname, info.type = content
            else:
                info.size = len(content)
            tar.addfile(info, io.BytesIO(content) if isinstance(content, bytes) else None)
    return buffer.getvalue()


def make_zip(members: Mapping[str, bytes | Link], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            info = zipfile.ZipInfo(name)
            if isinstance(content, Link):
                info.external_attr = 0o120777 << 16
            data = content.target if isinstance(content, Link) else content
            archive.writestr(info, data, method, compresslevel=1)
    return buffer.getvalue()


def windows_zip(raw_name: bytes, content: bytes) -> bytes:
    """One member, whose name is in a code page that the zip does not state."""
    info = zipfile.ZipInfo("Q" * (len(raw_name) + 8))
    info.create_system = 0
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(info, content)
    return buffer.getvalue().replace(info.filename.encode(), b"././././" + raw_name)


def misdeclare(archive: bytes, *, crc: int | None = None, size: int | None = None) -> bytes:
    """Change what a zip's directory says about its last member."""
    changed = bytearray(archive)
    entry = archive.rindex(b"PK\x01\x02")
    for offset, value in ((16, crc), (24, size)):
        if value is not None:
            struct.pack_into("<I", changed, entry + offset, value)
    return bytes(changed)


def flip(data: bytes, offset: int) -> bytes:
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]
