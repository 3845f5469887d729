"""Keep indexes on disk between mounts.

A file is MAGIC, a digest of the archive's identity and the index together, and the index. So a damaged
file, one of another format and one for an older version of the archive all fail the same comparison.
"""

import logging
import sys
from pathlib import Path

import xxhash

from s3mountfs.files import PRIVATE, mark_used, replacing
from s3mountfs.model import File

log = logging.getLogger(__name__)

MAGIC = f"s3mountfs archive index 1 {sys.byteorder}\n".encode()
PREAMBLE_SIZE = len(MAGIC) + 16


class IndexStore:
    """Never raises: without a usable directory, archives are indexed again on each mount."""

    def __init__(self, directory: Path, endpoint: str, encoding: str | None = None) -> None:
        self._directory = directory
        self._scope = (endpoint, encoding) if encoding else (endpoint,)
        self._warned = False

    def load(self, archive: File) -> bytes | None:
        path = self._path(archive)
        try:
            with path.open("rb") as file:
                preamble, packed = file.read(PREAMBLE_SIZE), file.read()
        except OSError:
            return None
        mark_used(path)
        return packed if preamble == self._preamble(archive, packed) else None

    def save(self, archive: File, packed: bytes) -> None:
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
