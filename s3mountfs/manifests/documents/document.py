"""One manifest file as a stream. It keeps count of the place being read, so that errors can name it."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

from s3mountfs.errors import ManifestError, printable
from s3mountfs.manifests import limits
from s3mountfs.manifests.errors import ParseError
from s3mountfs.model import GIB, KIB, MIB, File

GZIP_MAGIC = b"\x1f\x8b"
_OTHER_PACKERS = {b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh91AY": "bzip2", b"PK\x03\x04": "zip"}
_FIRST_LINES = 20


@dataclass(eq=False)
class Document:
    location: str
    identity: str
    """Changes whenever the content does."""
    mtime: int
    open_raw: Callable[[], IO[bytes]]
    stored: File | None = None
    """None for a local file."""
    line: int = 0
    """The place being read, counted from 1."""
    unit: str = "line"

    @property
    def name(self) -> str:
        """Without the folder and .gz."""
        return self.location.rpartition("/")[2].removesuffix(".gz")

    @property
    def place(self) -> str:
        return printable(f"{self.location}, {self.unit} {self.line}" if self.line else self.location)

    def beside(self, name: str) -> str:
        """The location of another file in the same folder."""
        folder, slash, _ = self.location.rpartition("/")
        return folder + slash + name

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Turn whatever goes wrong with this file into a ManifestError."""
        try:
            yield
        except ParseError as error:
            raise ManifestError(f"{self.place}: {error}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise ManifestError(f"{self.place}: the gzip data is cut or corrupt. Copy it again.") from None
        except UnicodeError:
            raise ManifestError(f"{self.place}: the text is not valid UTF-16. Save it as UTF-8.") from None
        except OSError as error:
            raise ManifestError(f"{self.place}: cannot read it: {error.strerror or error}.") from None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed."""
        self.line = 0
        with self.open_raw() as raw:
            size = raw.seek(0, io.SEEK_END)
            if size > limits.MAX_BYTES:
                raise _too_large()
            raw.seek(0)
            gzipped = raw.read(len(GZIP_MAGIC)) == GZIP_MAGIC
            raw.seek(0)
            yield io.BufferedReader(_Gunzip(raw), 64 * KIB) if gzipped else raw

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Bytes that are not UTF-8 become lone surrogates, which matter only where they are in a name."""
        wide = self.magic.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding, errors = ("utf-16", "strict") if wide else ("utf-8-sig", "surrogateescape")
        with self.open() as binary, io.TextIOWrapper(binary, encoding, errors, newline="") as text:
            yield text

    def lines(self) -> Iterator[str]:
        """Every line with its ending, while `line` keeps count."""
        with self.open_text() as text:
            read_line, limit = text.readline, limits.MAX_LINE
            while line := read_line(limit + 1):
                self.line += 1
                if len(line) > limit:
                    raise ParseError(f"the line is longer than the limit of {limit // MIB} MiB.")
                yield line

    @cached_property
    def magic(self) -> bytes:
        with self.open() as binary:
            magic = binary.read(8)
        for start, packer in _OTHER_PACKERS.items():
            if magic.startswith(start):
                raise ParseError(f"this is {packer} data. Save the manifest as plain text, or gzip it.")
        return magic

    @cached_property
    def first_lines(self) -> list[str]:
        """To find a header in. Lines of absurd length are cut."""
        with self.open_text() as text:
            return [line for _ in range(_FIRST_LINES) if (line := text.readline(256 * KIB))]

    @cached_property
    def head(self) -> str:
        """The start of the text, to recognise the format by."""
        with self.open_text() as text:
            return text.read(256 * KIB).lstrip()


class _Gunzip(io.RawIOBase):
    """Decompresses, and stops early at data that was made to exhaust its reader."""

    def __init__(self, compressed: IO[bytes]) -> None:
        self._compressed = compressed
        self._gzip = gzip.GzipFile(fileobj=compressed)
        self._total = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._gzip.readinto(buffer)
        self._total += count
        if self._total > limits.MAX_BYTES:
            raise _too_large()
        if self._total > MIB + limits.MAX_EXPANSION * self._compressed.tell():
            raise ParseError(
                f"it expands to more than the limit of {limits.MAX_EXPANSION} times its size. "
                "If it is a real manifest, decompress it first."
            )
        return count


def _too_large() -> ParseError:
    return ParseError(
        f"it is larger than the limit of {limits.MAX_BYTES // GIB} GiB. Split it into several files."
    )
