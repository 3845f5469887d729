"""Completes a folder once all its parts are there.

It checks that the files are still those that the parts sent, and deletes what earlier uploads of ours have
left, which a loader would take for part of this checkpoint. Then it writes the marker, and clears the records
away. Several parts may do all that at the same time.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from s3mountfs.checkpoints.marker import MARKER_NAME, Files, Marker, Stored
from s3mountfs.checkpoints.records import WHOLE, Record, is_bookkeeping
from s3mountfs.checkpoints.upload.destination import Destination
from s3mountfs.checkpoints.upload.protection import marked_among
from s3mountfs.checkpoints.upload.transfer import Listed
from s3mountfs.errors import AccessDenied, CheckpointError, printable

log = logging.getLogger(__name__)

SHARING_CURE = "If several processes each bring a share of it, give each its --part I/N (part= in Python)."


def complete(
    destination: Destination, parts: list[Record], earlier: list[Record], old: Marker | None, overwrite: bool
) -> None:
    """`earlier` are the folder's other records, and `old` is the marker that it had before this upload."""
    uploader, files = destination.uploader, _merge(destination, parts)
    uploads = tuple(record.name.id for record in parts)
    named = defaultdict(list)
    for table in [*(record.replaces for record in parts + earlier), *(record.files for record in earlier)]:
        for name in table.keys() - files.keys():
            named[name].append(table[name])
    listed = destination.list(most=len(files) + len(named) + 2 * len(parts + earlier) + 1)
    files = uploader.each(lambda name: _verify(destination, name, files[name], listed), files)

    if (current := destination.marker()) and current != old:
        if current.uploads == uploads:
            return
        raise CheckpointError(f"Another upload has completed {destination.uri} meanwhile. {SHARING_CURE}")
    is_ours = uploader.each(
        lambda name: _is_one_of(destination, name, named[name]), filter(listed.may_hold, named)
    )
    keys = {destination.key(name): name for name in is_ours if is_ours[name]}
    needed = marked_among(uploader, keys, but=destination.folder if overwrite else None)
    leftovers = {name for key, name in keys.items() if key not in needed}
    if current and leftovers & current.files.keys():
        destination.withdraw_marker()
    deleted = uploader.each(lambda name: uploader.delete(destination.key(name)), leftovers)
    for name, is_deleted in deleted.items():
        if not is_deleted:
            raise AccessDenied(
                f"{destination.uri} cannot be completed while it holds {name!r} of an earlier upload. "
                "Allow s3:DeleteObject, or upload to a new folder."
            )

    others = [name for name in listed.objects.keys() - files.keys() - leftovers if not is_bookkeeping(name)]
    alone = overwrite or bool(old and old.alone) or (listed.whole and not others)
    if others and not (old and old.alone):
        outcome = "They stay." if alone else "Unless you repeat it with --overwrite, it counts as unverified."
        log.warning(
            "%s also holds files that this upload did not bring, such as %r. %s",
            printable(destination.uri),
            min(others),
            outcome,
        )
    marker = Marker(files, max(record.saved for record in parts), datetime.now(UTC), alone, uploads)
    uploader.put(destination.key(MARKER_NAME), marker.encode())
    names = {record.name._replace(is_done=done) for record in parts + earlier for done in (False, True)}
    written = [name for name in names if not (name.is_done and name.part == WHOLE)]
    uploader.each(lambda name: uploader.delete(destination.key(str(name))), written)


def refuse_other_node(destination: Destination, own: Record, others: Iterable[Record]) -> None:
    """Two uploads without --part that were saved at one time and hold different files are two halves."""
    for other in others:
        theirs, ours = other.files.keys() - own.files.keys(), own.files.keys() - other.files.keys()
        if own.name.part == other.name.part == WHOLE and theirs and ours and own.since < other.called:
            raise CheckpointError(
                f"Another upload is bringing {min(theirs)!r} to {destination.uri}. {SHARING_CURE} "
                "To replace it, pass --overwrite (overwrite=True)."
            )


def _merge(destination: Destination, parts: list[Record]) -> Files:
    first: dict[str, Record] = {}
    for record in parts:
        for name, stored in record.files.items():
            if (other := first.setdefault(name, record)).files[name].content != stored.content:
                raise CheckpointError(
                    f"{destination.uri} is not complete: parts {other.name.part.number} and "
                    f"{record.name.part.number} bring different bytes as {name!r}. "
                    "Let only one part bring that file, or name it after the part."
                )
    return {name: record.files[name] for name, record in first.items()}


def _verify(destination: Destination, name: str, stored: Stored, listed: Listed) -> Stored:
    """A listing only raises the suspicion: it can lag behind, and equal bytes can get a new ETag."""
    if listed.may_match(name, stored):
        return stored
    if found := destination.uploader.find(destination.key(name), stored):
        return found
    raise CheckpointError(
        f"{destination.uploader.uri(destination.key(name))} was replaced or deleted during the upload. "
        f"Run that again, and let only one process write the file. {SHARING_CURE}"
    )


def _is_one_of(destination: Destination, name: str, candidates: list[Stored]) -> bool:
    head = destination.uploader.head(destination.key(name))
    return head is not None and any(
        head.stored[:2] == stored[:2] or (stored.content and head.stored.content == stored.content)
        for stored in candidates
    )
