"""Find the members of a plain tar, and prove that none is missing."""

import tarfile
from collections.abc import Iterator
from typing import IO, cast

from s3mountfs.archives.entries import Directory, HardLink, Item, Kind, Record, Special, Symlink
from s3mountfs.errors import ArchiveError
from s3mountfs.model import KIB, MIB

MAX_HEADER = 16 * MIB
RECORDS = [63 * KIB, *(32 * KIB << shift for shift in range(10))]
"""What `tar --blocking-factor` may have padded the archive to: 126 blocks, or 32 KiB to 16 MiB.

Not just any divisor of the archive's size, or every run of zeros over the last members would pass.
"""
END_MARKER = 2 * tarfile.BLOCKSIZE
COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


def tar_items(file: IO[bytes], size: int, encoding: str | None = None) -> Iterator[tuple[str, Item]]:
    """Yield every entry in order. Only an iteration that ends without an error is complete."""
    end, headers = 0, _Headers(file)
    try:
        with tarfile.TarFile(fileobj=cast(IO[bytes], headers), encoding=encoding or "utf-8") as tar:
            while info := tar.next():
                if info.size < 0 or tar.offset <= end:
                    raise ArchiveError(f"the tar is corrupt at byte {end}")
                if tar.offset > size:
                    raise ArchiveError(f"the tar is cut inside {info.name!r}")
                end = tar.offset
                tar.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                yield info.name.removeprefix(_false_prefix(headers.latest)), _item(info, end)
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        _refuse_compressed(file)
        raise ArchiveError(f"the tar is cut or corrupt at byte {end}: {error}") from error
    _check_end(file, end, size)


class _Headers:
    """A file that refuses to read a header of absurd declared size into memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek = file.seek
        self.tell = file.tell
        self.latest = b""

    def read(self, count: int) -> bytes:
        if not 0 <= count <= MAX_HEADER:
            raise tarfile.ReadError(f"a header of {count} bytes")
        self.latest = self._file.read(count)
        return self.latest


def _false_prefix(header: bytes) -> str:
    """GNU headers may hold times where ustar has the start of the name, and tarfile takes them for it."""
    times = header[345:500].partition(b"\0")[0]
    is_time = header[257:265] == tarfile.GNU_MAGIC and times.replace(b" ", b"").isdigit()
    return f"{times.decode()}/" if is_time else ""


def _item(info: tarfile.TarInfo, end: int) -> Item:
    if info.isdir() or info.type == b"D":  # GNU's incremental archives mark their folders with D
        return Directory()
    if info.issym():
        return Symlink(info.linkname)
    if info.islnk():
        return HardLink(info.linkname)
    if info.type == b"M":
        raise ArchiveError("the tar is one volume of several; join them into one archive")
    if not info.isreg():
        return Special()
    if info.sparse is not None:
        return _sparse_record(info, end)
    if info.offset_data + info.size > end:
        raise ArchiveError(f"the tar is corrupt: {info.name!r} has two sizes")
    return Record(Kind.TAR, info.offset_data, info.offset_data + info.size, info.size)


def _sparse_record(info: tarfile.TarInfo, end: int) -> Record:
    extents = [extent for extent in cast(list[tuple[int, int]], info.sparse) if extent[1]]
    stop = info.offset_data + sum(length for _, length in extents)
    edges = [0, *(edge for offset, length in extents for edge in (offset, offset + length)), info.size]
    if stop > end or edges != sorted(edges) or info.size >> 63:
        raise ArchiveError(f"the tar is corrupt: the sparse map of {info.name!r} does not fit its data")
    return Record(Kind.SPARSE_TAR, info.offset_data, stop, info.size, extents=extents)


def _check_end(file: IO[bytes], end: int, size: int) -> None:
    """tarfile takes a cut, a bad header and a run of zeros alike for the end, so look for ourselves."""
    if size - end < tarfile.BLOCKSIZE:
        raise ArchiveError(f"the tar is cut: it has no end marker after byte {end}")
    # `tar --concatenate` keeps the second archive's padding, and adds its own.
    padding = max([2 * tarfile.RECORDSIZE, *(record for record in RECORDS if end and size % record == 0)])
    file.seek(end)
    if file.read(padding + END_MARKER).strip(b"\0"):
        raise ArchiveError(f"the tar is corrupt: what follows byte {end} is neither a member nor padding")
    if size - end >= padding + END_MARKER:
        raise ArchiveError(
            f"the tar goes on after byte {end} for longer than padding explains, so members may be lost; "
            "if it was made with an unusual --blocking-factor, pack it again without"
        )


def _refuse_compressed(file: IO[bytes]) -> None:
    file.seek(0)
    head = file.read(8)
    for magic, compressor in COMPRESSORS.items():
        if head.startswith(magic):
            raise ArchiveError(
                f"the tar is compressed with {compressor}, so its members cannot be read by range; "
                "read it as a file, or store it uncompressed"
            )
