"""`latest_checkpoint()` and `list_checkpoints()`. Heavy imports wait, to keep `import s3mountfs` light."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from s3mountfs.api.upload import connection_of, without_empty_parts
from s3mountfs.checkpoints import names
from s3mountfs.checkpoints.latest import Search, choose, order
from s3mountfs.checkpoints.mounts import find_in_mount, is_shown, path_in_mount
from s3mountfs.checkpoints.survey import Found, State
from s3mountfs.errors import CheckpointError, ConfigError

if TYPE_CHECKING:
    from s3mountfs.store.connection import Connection

By = Literal["step", "time"] | None
Unverified = Literal["raise", "accept", "skip"]
_MOST_SEARCHES = 3


@dataclass(frozen=True)
class Checkpoint:
    """One row of `list_checkpoints`."""

    path: Path | str
    """A path in the mount, or a URI."""
    name: str
    """Its path below the folder that was searched."""
    step: int | None
    size: int
    saved: datetime
    state: State
    """complete, incomplete, damaged or unverified."""
    parts: int
    missing_parts: list[int]
    problem: str | None
    """Why it is not complete."""


@overload
def latest_checkpoint(
    path: os.PathLike[str], *, pattern: str | None = ..., by: By = ..., unverified: Unverified = ...
) -> Path | None: ...
@overload
def latest_checkpoint(
    path: str, *, pattern: str | None = ..., by: By = ..., unverified: Unverified = ..., **options: object
) -> Any: ...
def latest_checkpoint(
    path: str | os.PathLike[str],
    *,
    pattern: str | None = None,
    by: By = None,
    unverified: Unverified = "raise",
    **options: object,
) -> Path | str | None:
    """The newest complete checkpoint below `path`: a Path for a folder in a mount, and a URI for a URI.

        if folder := s3mountfs.latest_checkpoint(root / "run7"):
            model.load_state_dict(torch.load(folder / "model.pt"))

    The newest has the highest step in its name, or else was saved last. None means that nothing is there
    but unfinished uploads. Doubt raises a CheckpointError, and these arguments settle it: `pattern` is a
    glob for the names that count, `by` is what orders them, and `unverified` says what to do with those
    that no marker vouches for. `options` are the connection flags for a URI, with underscores.
    """
    search = Search(os.fspath(path), pattern, by, unverified)
    for _ in range(_MOST_SEARCHES):  # `keep` may delete the one that was found.
        folder, found = _find(path, options)
        if (best := choose(found, search)) is None:
            return None
        if isinstance(folder, str) or is_shown(folder, best):
            return _path_of(folder, best)
        hidden = best.name
    raise CheckpointError(
        f"The latest checkpoint in {search.where!r} is {hidden!r}, but the mount does not show it as it "
        "was uploaded. Mount with --manifest off, or pass the URI to get the checkpoint's own."
    )


def list_checkpoints(path: str | os.PathLike[str], **options: object) -> list[Checkpoint]:
    """What lies below a URI or a folder in a mount, complete or not. Each series runs from old to new."""
    return describe(*_find(path, options))


def describe(folder: Path | str, found: list[Found]) -> list[Checkpoint]:
    return [
        Checkpoint(
            _path_of(folder, one),
            one.name,
            names.parse(one.name).step,
            sum(stored.size for stored in one.files.values()),
            one.saved,
            one.state,
            one.parts,
            one.missing_parts,
            one.problem or None,
        )
        for one in sorted(found, key=lambda one: (names.parse(one.name).series, order(one)))
    ]


def find_at_uri(uri: str, connection: Connection) -> tuple[str, list[Found]]:
    from s3mountfs.checkpoints.listing import find_in_bucket
    from s3mountfs.config import parse_source
    from s3mountfs.store.store import open_store

    source, literal = parse_source(without_empty_parts(uri)), parse_source(uri)
    with open_store(connection, source) as store:
        store.check(source.prefix)  # A wrong endpoint fails in seconds.
        found = find_in_bucket(store, source.bucket, source.prefix.removesuffix("/"))
        if not found and literal != source:  # Other tools store `//` as it is.
            return str(literal), find_in_bucket(store, source.bucket, literal.prefix.removesuffix("/"))
        return str(source), found


def _find(path: str | os.PathLike[str], options: dict[str, object]) -> tuple[Path | str, list[Found]]:
    if isinstance(path, str) and "://" in path:
        return find_at_uri(path, connection_of(options))
    if options:
        raise ConfigError(f"There is no option {min(options)!r} for a path. A mount has its own connection.")
    return Path(path), find_in_mount(Path(path))


def _path_of(folder: Path | str, one: Found) -> Path | str:
    return path_in_mount(folder, one) if isinstance(folder, Path) else f"{folder}/{one.name}".rstrip("/")
