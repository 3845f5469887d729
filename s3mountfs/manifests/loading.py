"""Keeps catalogs in the cache directory, so that a manifest is parsed once.

A catalog's file is named by a hash of all that is known before parsing: the manifests' identities, the
options and the source. What only parsing shows, such as further files that it read and objects that it found
missing, is in the catalog's summary, and is checked again before the catalog is used.
"""

import hashlib
import json
import logging
import os
import shutil
import sqlite3
from contextlib import suppress
from functools import partial
from pathlib import Path

from s3mountfs.errors import ManifestError
from s3mountfs.files import mark_used, scratch_folder
from s3mountfs.manifests.catalog.blocks import VERSION, BlockReader, Damaged, write_blocks
from s3mountfs.manifests.catalog.reader import Catalog
from s3mountfs.manifests.documents.cells import has_separator
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.formats.columns import is_number
from s3mountfs.manifests.parsing import REVISION, ParseJob, Summary
from s3mountfs.manifests.rows.fields import given_keys
from s3mountfs.model import HADOOP_MARKER, ObjectRef, Source

log = logging.getLogger(__name__)
_NAMING = "0.1.0"
"""Part of every file's name. It stays from release to release, so that an upgrade parses nothing again."""


def load_catalog(job: ParseJob, endpoint: str, state_dir: Path | None) -> tuple[Catalog, Summary]:
    name = _file_name(job, endpoint)
    build = partial(_build, job, state_dir, name)
    blocks = (state_dir and _kept(job, state_dir / name)) or build()
    return Catalog(blocks, job.source, build), _summary(blocks)


def reopen_catalog(descriptor: int, source: Source) -> Catalog | None:
    """The catalog that an earlier process had open, even if it has been deleted. None if it is damaged."""

    def rebuild() -> BlockReader:
        raise ManifestError("The parsed manifest in the cache is damaged. Mount again.")

    link = Path(f"/proc/self/fd/{descriptor}")
    with suppress(Damaged, OSError):
        if os.fstat(descriptor).st_nlink:
            return Catalog(BlockReader(link.readlink()), source, rebuild)
        # SQLite opens only what has a name.
        return Catalog(
            write_blocks(partial(shutil.copyfile, link), scratch=scratch_folder()), source, rebuild
        )
    return None


def _file_name(job: ParseJob, endpoint: str) -> str:
    manifests = [each if isinstance(each, str) else (each.location, each.identity) for each in job.manifests]
    options = job.options
    # Rewritten copies hold absolute paths.
    mountpoint = job.mountpoint if options.url_keys else None
    # Options that came later count only where they are used, so that existing catalogs keep their names.
    chosen = {
        name: value for name, value in vars(options).items() if value or name not in ("label", "separator")
    }
    identity = [_NAMING, VERSION, endpoint, job.source, manifests, chosen, mountpoint]
    return f"{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}.sqlite"


def _summary(blocks: BlockReader) -> Summary:
    return Summary(**blocks.header["summary"])


def _kept(job: ParseJob, path: Path) -> BlockReader | None:
    try:
        blocks = BlockReader(path)
    except Damaged as damage:
        if os.path.exists(path):
            log.warning("the parsed manifest in the cache cannot be used (%s), and is being rebuilt", damage)
        return None
    needs_archives = blocks.header.get("names_members") and not job.locator.has_archives
    if needs_archives or _may_be_misread(blocks, job) or not _still_holds(_summary(blocks), job.locator):
        blocks.close()
        return None
    mark_used(path)
    return blocks


def _may_be_misread(blocks: BlockReader, job: ParseJob) -> bool:
    """Before the first revision, columns and Hadoop's markers passed for names, and none had to exist."""
    if "escapes_names" not in blocks.header and {"index", "aws-ls", "inventory"} & {
        *_summary(blocks).formats
    }:
        return True  # Keys that Linux cannot name were left out.
    if "revision" in blocks.header:
        return bool(blocks.header["revision"] != REVISION)
    summary = _summary(blocks)
    if any("were not found" in remark for remark in summary.remarks):
        return True
    if any(map(is_number, given_keys(job.options))):
        return True
    is_list = "list" in summary.formats
    paths = (blocks.read(number).decode() for number in blocks.header["contents"]["order_blocks"])
    return any(HADOOP_MARKER in text or (is_list and has_separator(text)) for text in paths)


def _still_holds(summary: Summary, locator: FileLocator) -> bool:
    for location, identity in summary.consulted:
        document = locator.find(location)
        if document is None or document.identity != identity:
            return False
    return not locator.existing([ObjectRef(*ref) for ref in summary.missing])


def _build(job: ParseJob, state_dir: Path | None, name: str) -> BlockReader:
    if state_dir is not None:
        try:
            state_dir.mkdir(mode=0o700, exist_ok=True)
            return write_blocks(job.write_catalog, state_dir / name)
        except (OSError, sqlite3.Error, Damaged) as error:
            log.warning("the parsed manifest cannot be kept in %s: %s", state_dir, error)
    try:
        return write_blocks(job.write_catalog, scratch=scratch_folder())
    except (OSError, sqlite3.Error, Damaged) as error:
        folder = scratch_folder()
        cure = (
            f"Make {folder} larger: SSE-C data stays off disks"
            if folder
            else "Point TMPDIR at a disk with room"
        )
        raise ManifestError(f"Cannot write the parsed manifest: {error}. {cure}.") from None
