"""Looks up some of the names that manifests gave, at every mount, and refuses those that would mislead.

Nothing that is learned here changes the tree.
"""

from collections import Counter
from collections.abc import Callable

from s3mountfs.errors import ManifestError, printable
from s3mountfs.manifests.documents.cells import SPACE, cut, extension
from s3mountfs.manifests.errors import quoted
from s3mountfs.manifests.options import SEPARATORS
from s3mountfs.manifests.rows.context import Context
from s3mountfs.manifests.rows.names import refs_of, spread
from s3mountfs.manifests.rows.sample import MOST_NAMES, Name
from s3mountfs.model import ObjectRef

_TOLERATED = 0.04
"""The share of names that may be missing."""
_FIRST_LOOK = 64
"""If all of these exist, hardly more than that share can be missing."""
_MOST_SUSPECTS = 40
_MOST_COLUMNS = 12


def check(
    context: Context,
    formats: list[str],
    drawn: list[Name],
    suspects: list[Name],
    is_folder: Callable[[str], bool],
) -> str:
    """Gives a warning or nothing, or raises ManifestError. `is_folder` leaves out empty ones."""
    allow_missing = context.options.allow_missing
    thrift = 8 if context.locator.has_archives else 1  # Each name may have an archive indexed.
    suspects = [name for name in suspects if not is_folder(name.path.removesuffix("/"))]
    suspects = list(spread(suspects, _MOST_SUSPECTS // thrift))
    words = {name.path for name in suspects if name.is_word}
    drawn = [name for name in drawn if not (name.path in words or name.is_folder or is_folder(name.path))]
    tried = drawn[: _FIRST_LOOK // thrift] or suspects
    if set(_missing(context, tried + suspects)).intersection(tried):
        tried = drawn[: MOST_NAMES // thrift] or suspects
    missing, strays = _missing(context, tried), _missing(context, suspects)
    for name in strays[:3] + missing[:3] if "list" in formats else ():
        _refuse_columns(context, name)
    if not allow_missing:
        for name in strays:
            _refuse_a_bare_folder(context, name)
        if drawn or len(missing) == len(tried):
            _refuse_too_many(context, tried, missing)
    else:  # A header must not become a file even so. To tell one takes other names that exist.
        strays = [name for name in strays if "/" not in name.written or not name.number]
    strays = [name for name in strays if name.is_word]
    if strays and len(missing) < len(tried):
        flags = " ".join(dict.fromkeys(f"--manifest-ignore {quoted(name.written)}" for name in strays[:5]))
        raise ManifestError(
            f"{strays[0].place}: {quoted(strays[0].written)} is unlike the other names, and no object. "
            f"If it is a header, a total or an empty folder, give {flags}, or remove its line."
        )
    return f"Warning: {_tally(context, len(tried), missing)}" if missing else ""


def _missing(context: Context, names: list[Name]) -> list[Name]:
    """In the order of the rows. A name that ends in a slash counts as missing."""
    found = set(context.found([name.ref for name in names if not name.is_folder]))
    return sorted(name for name in names if name.ref not in found)


def _tally(context: Context, tried: int, missing: list[Name]) -> str:
    uris = dict.fromkeys(quoted(context.uri(name.ref)) for name in missing[:3])
    return f"Names not found: {len(missing)} of the {tried} tried, such as {', '.join(uris)}."


def _refuse_too_many(context: Context, tried: list[Name], missing: list[Name]) -> None:
    """Too many may be missing in all, or in one list or key, which could hide among larger ones."""
    asked, lost = (Counter(name.sample for name in names) for names in (tried, missing))
    worst = max(lost, key=lambda sample: (lost[sample] / asked[sample], lost[sample]), default=-1)
    if len(missing) <= _TOLERATED * len(tried) and not lost[worst] == asked[worst] > 2:
        return
    missing = [name for name in missing if name.sample == worst]
    first, cure = missing[0], printable(missing[0].cure)
    stem, mark, tail = first.written.rpartition("#")
    if extension(stem):
        cure = f"No flag cuts off {quoted(mark + tail)}, so remove such endings from the manifest."
    elif lost[worst] == asked[worst] and not context.locator.has_archives:
        cure += " If they are members of archives, add --archives."
    raise ManifestError(
        f"{first.place}: {quoted(first.written)} was not found. {_tally(context, asked[worst], missing)} "
        f"{cure} To mount with files that fail to open, give --allow-missing."
    )


def _refuse_a_bare_folder(context: Context, name: Name) -> None:
    folder = ObjectRef(name.bucket, name.key.removesuffix("/") + "/")
    below = context.locator.listed(folder, 2)
    if any(key != folder.key for key, _ in below or ()) or (below is None and name.is_folder):
        raise ManifestError(
            f"{name.place}: the folder {quoted(name.written)} is named without its contents. "
            "List again recursively, or give --allow-missing to mount without them."
        )


def _refuse_columns(context: Context, name: Name) -> None:
    """Where a line was taken for one name, tries each part of it."""
    keys: dict[ObjectRef, str] = {}
    base = ObjectRef(name.bucket, name.key.removesuffix(name.written))
    for row in (cut(name.written, separator) for separator in SEPARATORS.values()):
        for start in range(min(len(row.cells), _MOST_COLUMNS) if len(row.cells) > 1 else 0):
            stop = row.end_of_name(start)
            # A size, a time or a digest is one word, whereas a label may have more in the next row.
            follows_a_number = start > 0 and any(map(str.isdigit, row.cells[start - 1]))
            takes_the_rest = row.separator == SPACE and follows_a_number and stop == len(row.cells)
            for folder in (base, context.mapper.root):
                for ref in refs_of([row.text(start, stop) or "."], folder, context.mapper):
                    keys.setdefault(ref, f"{start + 1}{'-' * takes_the_rest}")
    if found := context.found(list(keys)):
        key = keys[max(found, key=lambda ref: len(ref.key))]
        raise ManifestError(
            f"{name.place}: {quoted(name.written)} is no object, but its column {key.rstrip('-')} is. "
            f"Give --manifest-key {key}."
        )
