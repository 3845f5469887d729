"""Keeps catalogs in the cache directory, so that a manifest is parsed once.

A catalog's file is named by a hash of all that is known before parsing: the manifests' identities, the
options and the source. What only parsing shows, such as further files that it read and the store's answers
to its questions, is checked again before use. So a node with a cache shows what a new one does.
"""

import hashlib
import json
import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from s3mountfs.errors import ManifestError
from s3mountfs.files import mark_used, scratch_folder
from s3mountfs.manifests.catalog.blocks import VERSION, BlockReader, Damaged, write_blocks
from s3mountfs.manifests.catalog.reader import Catalog
from s3mountfs.manifests.checking import check
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.parsing import ParseJob
from s3mountfs.manifests.rows.sample import Name
from s3mountfs.model import ObjectRef, Source

log = logging.getLogger(__name__)
REVISION = 4
"""Of the readers, and part of each file's name. Raise it whenever a manifest would be read differently."""


def load_catalog(
    job: ParseJob, endpoint: str, state_dir: Path | None
) -> tuple[Catalog, list[str], list[str]]:
    """With the format of each manifest, and remarks. Raises ManifestError, also for a failed check."""
    path = state_dir and state_dir / _file_name(job, endpoint)
    build = partial(write_catalog, job.write_catalog, path)
    blocks = (path and _kept(job, path)) or build()
    catalog, header = Catalog(blocks, job.source, build), blocks.header

    def is_folder(path: str) -> bool:
        return not job.options.label and catalog.is_folder(path) and bool(catalog.listing(path).names)

    drawn, suspects = (list(map(Name._make, names)) for names in header["names"])
    warning = check(job.new_context(), header["formats"], drawn, suspects, is_folder)
    return catalog, header["formats"], list(filter(None, [*header["remarks"], warning]))


def changed_input(inputs: Iterable[tuple[str, str]], locator: FileLocator) -> str | None:
    """The location of a file that is no longer as a catalog was made from it."""
    for location, identity in inputs:
        document = locator.find(location)
        if document is None or document.identity != identity:
            return location
    return None


def reopen_catalog(descriptor: int, source: Source) -> Catalog | None:
    """The catalog that an earlier process had open, even if it has been deleted. None if it is damaged."""
    link = Path(f"/proc/self/fd/{descriptor}")
    with suppress(Damaged, OSError):
        if os.fstat(descriptor).st_nlink:
            return Catalog(BlockReader(link.readlink()), source)
        # SQLite opens only what has a name.
        return Catalog(write_blocks(partial(shutil.copyfile, link), scratch=scratch_folder()), source)
    return None


def _file_name(job: ParseJob, endpoint: str) -> str:
    manifests = [each if isinstance(each, str) else (each.location, each.identity) for each in job.manifests]
    options = job.options
    # Rewritten copies hold absolute paths.
    mountpoint = job.mountpoint if options.url_keys else None
    chosen = vars(options) | {"allow_missing": None}
    identity = [REVISION, VERSION, endpoint, job.source, manifests, job.beside, chosen, mountpoint]
    return f"{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}.sqlite"


def _kept(job: ParseJob, path: Path) -> BlockReader | None:
    try:
        blocks = BlockReader(path)
    except Damaged as damage:
        if os.path.exists(path):
            log.warning("the parsed manifest in the cache cannot be used (%s), and is being rebuilt", damage)
        return None
    answers = {ObjectRef(*ref): exists for ref, exists in blocks.header["answers"]}
    found = set(job.locator.existing(list(answers)))
    if changed_input(blocks.header["inputs"], job.locator) or found != set(filter(answers.get, answers)):
        blocks.close()
        return None
    mark_used(path)
    return blocks


def write_catalog(write: Callable[[Path], None], path: Path | None) -> BlockReader:
    """To `path` if it can be kept there, and otherwise to a temporary file."""
    if path is not None:
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            return write_blocks(write, path)
        except (OSError, sqlite3.Error, Damaged) as error:
            log.warning("the parsed manifest cannot be kept in %s: %s", path.parent, error)
    try:
        return write_blocks(write, scratch=scratch_folder())
    except (OSError, sqlite3.Error, Damaged) as error:
        cure = "Point TMPDIR at a disk with room"
        if folder := scratch_folder():
            cure = f"Make {folder} larger: SSE-C data stays off disks"
        raise ManifestError(f"Cannot write the parsed manifest: {error}. {cure}.") from None
