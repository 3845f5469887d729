"""Tells the checkpoints below a folder, and their states, from a listing and the markers. It has no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Self

from s3mountfs.checkpoints import names
from s3mountfs.checkpoints.marker import (
    MARKER_NAME,
    Files,
    Marker,
    Stored,
    decode_marker,
    decode_time,
)
from s3mountfs.checkpoints.records import (
    RECORDS,
    Record,
    current_attempt,
    decode_record,
    is_bookkeeping,
    latest_names,
    record_names,
)
from s3mountfs.model import Version, join, split

State = Literal["complete", "incomplete", "damaged", "unverified"]
Objects = Mapping[str, Version]
"""By path below the folder."""


@dataclass(frozen=True)
class Found:
    """A folder or a single file that is, or may be, a checkpoint."""

    name: str
    """Its path below the folder that was searched. Empty for that folder itself."""
    state: State
    saved: datetime
    files: Files
    """By path below `name`. A single file has the one name ""."""
    problem: str = ""
    parts: int = 1
    missing_parts: list[int] = field(default_factory=list)
    is_in_doubt: bool = False
    """It is incomplete only because its parts cannot be shown to be of one attempt."""

    @property
    def is_file(self) -> bool:
        return "" in self.files

    def to_message(self) -> dict[str, Any]:
        return vars(self) | {"saved": self.saved.isoformat()}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        files = {name: Stored(*row) for name, row in message["files"].items()}
        fields: dict[str, Any] = message | {"saved": decode_time(message["saved"]), "files": files}
        return cls(**fields)


def documents_among(objects: Objects) -> list[str]:
    """The markers and records whose content `survey` needs."""
    wanted = []
    for folder, own in _bookkeeping(objects).items():
        wanted += [join(folder, MARKER_NAME)] * (MARKER_NAME in own)
        wanted += [join(folder, str(name)) for name in latest_names(record_names(own))]
    return wanted


def survey(objects: Objects, documents: Mapping[str, bytes]) -> list[Found]:
    """Every object belongs to one of them at least. A document that has vanished may be left out."""
    ours = _bookkeeping(objects)
    data = {path: version for path, version in objects.items() if not is_bookkeeping(path)}
    contents: dict[str, dict[str, Version]] = {folder: {} for folder in ours}
    for path, version in data.items():
        for folder in folders_above(path):
            if folder in contents:
                contents[folder][_below(folder, path)] = version
    found = {folder: _uploaded(folder, ours[folder], contents[folder], objects, documents) for folder in ours}

    groups: defaultdict[str, dict[str, Version]] = defaultdict(dict)
    for path, version in data.items():
        group = _group_of(path)
        owner = next((folder for folder in reversed(folders_above(path)) if folder in found), None)
        # An uploaded folder may hold steps of its own: by one upload of them all, or by another tool.
        if owner is None or (
            len(group) > len(owner)
            and names.parse(_below(owner, group)).is_step
            and (not owner or _below(owner, path) not in found[owner].files)
        ):
            groups[group][_below(group, path)] = version
    weights = [name for name, files in groups.items() if "" in files and names.holds_weights(name)]
    others = [_unmarked(name, files, found.get(""), weights == [name]) for name, files in groups.items()]
    return [*found.values(), *others]


def folders_above(path: str) -> list[str]:
    """From "" down."""
    return ["", *(path[:place] for place, character in enumerate(path) if character == "/" and place)]


def _below(folder: str, path: str) -> str:
    return path[len(folder) + 1 :] if folder else path


def _bookkeeping(objects: Objects) -> dict[str, list[str]]:
    """The paths of each folder's marker and records, below that folder."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for path in filter(is_bookkeeping, objects):
        folder, name = split(path)
        if path.startswith(("/" + MARKER_NAME, "/" + RECORDS)):  # Its folder has no name.
            continue
        if name == MARKER_NAME:
            found[folder].append(name)
        elif split(folder)[1] == RECORDS:
            found[split(folder)[0]].append(f"{RECORDS}/{name}")
    return found


def _uploaded(
    folder: str, own: list[str], present: Objects, objects: Objects, documents: Mapping[str, bytes]
) -> Found:
    key = join(folder, MARKER_NAME)
    written = _last_written(objects[join(folder, name)] for name in own)
    try:
        marker = decode_marker(documents[key], repr(key)) if key in documents else None
    except ValueError:
        return Found(folder, "damaged", written, _as_files(present), "its marker is damaged")
    if marker:
        state, problem = _compare(marker, objects[key].mtime, present)
        return Found(folder, state, marker.saved, marker.files, problem, marker.parts)

    records = list(_records(folder, own, documents))
    if not records:
        return Found(folder, "incomplete", written, _as_files(present), "its upload has not finished")
    attempt = current_attempt(records)
    state, problem = "incomplete", "its upload has not finished"
    if attempt.is_in_doubt:
        problem = "its parts may be of different attempts. If they are not, upload them with one --attempt"
    elif any(record.replaces for record in records):
        state, problem = "damaged", "it is being replaced or deleted, or that was interrupted"
    saved = max(record.saved for record in records)
    return Found(
        folder, state, saved, _as_files(present), problem, attempt.total, attempt.missing, attempt.is_in_doubt
    )


def _records(folder: str, own: list[str], documents: Mapping[str, bytes]) -> Iterator[Record]:
    for name in latest_names(record_names(own)):
        key = join(folder, str(name))
        try:
            yield decode_record(name, documents[key], repr(key))
        except (KeyError, ValueError):  # It vouches for nothing, so it can only be left out.
            continue


def _compare(marker: Marker, marked_at: int, present: Objects) -> tuple[State, str]:
    if missing := marker.files.keys() - present.keys():
        return "damaged", f"{min(missing)!r} is missing"
    for name, stored in marker.files.items():
        found = present[name]
        if not stored.matches(found) or (not (stored.etag and found.etag) and found.mtime > marked_at):
            return "damaged", f"{name!r} has been replaced since the upload"
    if not marker.alone and (others := present.keys() - marker.files.keys()):
        return "unverified", f"it also holds files that its upload did not bring, such as {min(others)!r}"
    return "complete", ""


def _group_of(path: str) -> str:
    """What an object without a marker is part of: the folder of a step, else its folder, or only itself."""
    folder, name = split(path)
    steps = [above for above in folders_above(path) if names.parse(split(above)[1]).is_step]
    if labelled := [step for step in steps if not names.is_bare_number(step)]:
        return labelled[0]
    if names.is_checkpoint_file(name) and (not steps or names.parse(name).is_step):
        return path
    return steps[-1] if steps else folder or path


def _unmarked(name: str, present: Objects, top: Found | None, is_only_file: bool) -> Found:
    """`top` is the searched folder, if that has been uploaded as a whole."""
    saved, files, base = _last_written(present.values()), _as_files(present), split(name)[1]
    is_whole_file = "" in files and (
        names.is_checkpoint_file(base) or (is_only_file and not names.is_shard(base))
    )
    if is_whole_file:  # An object appears whole or not at all, whoever wrote it.
        return Found(name, "complete", saved, files)
    is_named = top and all(join(name, file).removesuffix("/") in top.files for file in files)
    if top and is_named and "" not in files:
        return Found(name, top.state, saved, files, top.problem)
    return Found(name, "unverified", saved, files, "no marker of `s3mountfs upload` shows that it is whole")


def _as_files(present: Objects) -> Files:
    return {name: Stored(version.size, version.etag) for name, version in present.items()}


def _last_written(versions: Iterable[Version]) -> datetime:
    return datetime.fromtimestamp(max(version.mtime for version in versions), UTC)
