"""Keep indexes on disk between mounts.

A file is MAGIC, a digest of the archive's identity and the index together, and the index. So a damaged
file, one of another format and one for an older version of the archive all fail the same comparison.
"""

import logging
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import xxhash

from s3mountfs.files import PRIVATE, mark_used, replacing
from s3mountfs.model import MIB, File
from s3mountfs.threads import DiskThreads, Stalled

log = logging.getLogger(__name__)

MAGIC = f"s3mountfs archive index 1 {sys.byteorder}\n".encode()
PREAMBLE_SIZE = len(MAGIC) + 16
_PATIENCE = 2.0
_READERS = 4
_PIECE = 4 * MIB
"""Read at a time, so that a large index on a slow disk is no stall."""


class IndexStore:
    """Never raises, nor waits for a stalled disk. At worst, an archive is indexed again."""

    def __init__(self, directory: Path, endpoint: str, encoding: str | None = None) -> None:
        self._directory = directory
        self._scope = (endpoint, encoding) if encoding else (endpoint,)
        self._warned = False
        # Apart, because a frozen disk still reads.
        self._readers = DiskThreads("index-reader", _PATIENCE, _READERS)
        self._writer = DiskThreads("index-writer", _PATIENCE)

    def load(self, archive: File) -> bytes | None:
        path, pieces = self._path(archive), list[bytes]()
        try:
            while not pieces or len(pieces[-1]) == _PIECE:
                pieces.append(self._readers.call(partial(_read_piece, path, len(pieces) * _PIECE)))
        except OSError:
            return None
        if not self._writer.is_stalled:
            self._writer.try_start(partial(mark_used, path))
        preamble, pieces[0] = pieces[0][:PREAMBLE_SIZE], pieces[0][PREAMBLE_SIZE:]
        packed = b"".join(pieces)
        return packed if preamble == self._preamble(archive, packed) else None

    def save(self, archive: File, packed: bytes) -> None:
        with suppress(Stalled):
            self._writer.call(partial(self._write, archive, packed))

    def _write(self, archive: File, packed: bytes) -> None:
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._path(archive), PRIVATE) as draft, draft.open("wb") as file:
                file.writelines((self._preamble(archive, packed), packed))
        except OSError as error:
            if not self._warned:
                log.warning("archive indexes cannot be kept for the next mount: %s", error)
            self._warned = True

    def _path(self, archive: File) -> Path:
        # The version is not part of the name, so a new index replaces the one that it outdates.
        return self._directory / f"{self._digest(*archive.ref).hexdigest()}.index"

    def _preamble(self, archive: File, packed: bytes) -> bytes:
        digest = self._digest(*archive.ref, archive.version.etag, archive.version.size)
        digest.update(packed)
        return MAGIC + digest.digest()

    def _digest(self, *identity: str | int) -> xxhash.xxh3_128:
        return xxhash.xxh3_128(ascii((*self._scope, *identity)).encode())


def _read_piece(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(min(_PIECE, max(0, os.fstat(file.fileno()).st_size - offset)))
