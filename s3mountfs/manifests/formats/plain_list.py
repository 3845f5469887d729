"""One name or URI on each line."""

from collections import Counter
from collections.abc import Iterator

from s3mountfs.manifests.documents.cells import SPACE, cut, has_separator, unquoted
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.formats.columns import holds_more_than_a_name
from s3mountfs.manifests.options import SEPARATORS, ManifestOptions
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.names import PROBED_NAMES, NameResolver, NameRule, extension, found

_MOST_QUESTIONS = 50
_MOST_COLUMNS = 12


def recognise(document: Document, options: ManifestOptions) -> bool:
    if "\0" in document.head or document.head[:14].lower().startswith(("<?xml", "<!doctype", "<html")):
        raise ParseError("this is not a manifest in any known format.")
    return True


def read(document: Document, context: Context) -> Rows:
    names = NameResolver(document, context, _names(document), NameRule(), hand_written=True)
    place, guard = names.resolve, _ColumnGuard(document, context, names)
    for name in _names(document):
        if has_separator(name) and not name.endswith(guard.trusted):
            guard.check(name)
        if named := place(name):
            yield (named,)
    names.finish("N" if guard.has_doubts else "1")


def _names(document: Document) -> Iterator[str]:
    for line in document.lines():
        if name := line.strip(" \t\r\n\ufeff"):
            if name[-1] == '"':  # As a spreadsheet saves one column.
                name = unquoted(name)
            elif (
                name[-1] == ":" and name.endswith("/:") and "://" in name
            ):  # As `gsutil ls -r` heads a folder.
                name = name[:-1]
            if name:
                yield name


class _ColumnGuard:
    """Refuses lines that hold more than a name. The store is asked about the first few of each kind."""

    def __init__(self, document: Document, context: Context, names: NameResolver) -> None:
        self.trusted: tuple[str, ...] = ()
        """Extensions of lines that had a separator, and were names all the same."""
        self.has_doubts = False
        self._document, self._context, self._names = document, context, names
        self._asked: Counter[tuple[str, bool]] = Counter()

    def check(self, line: str) -> None:
        if line[0] == "#" or line[-1] == "/":
            return
        if self._context.options.format == "list" and not self._names.lead_nowhere:
            return
        kind = ending, has_inner_extension = extension(line), holds_more_than_a_name(line)
        if self._asked[kind] >= PROBED_NAMES or self._asked.total() >= _MOST_QUESTIONS:
            return
        self._asked[kind] += 1
        if self._found([line]):
            self._asked[kind] = PROBED_NAMES
            self.trusted += (ending,) if ending else ()
            return
        self.has_doubts = True
        columns = _columns(line)
        if existing := self._found(list(columns)):
            key = columns[max(existing, key=len)]
            problem = f"is no object, but its column {key.rstrip('-')} is. Give --manifest-key {key}"
        elif has_inner_extension:
            problem = "seems to hold more than a name. Give the name's column, as in --manifest-key 1"
        else:
            return
        otherwise = "" if self._names.lead_nowhere else ", or --manifest-format list if each line is one name"
        raise ParseError(f"{quoted(line)} {problem}{otherwise}.")

    def _found(self, names: list[str]) -> list[str]:
        return found(names, self._document, self._context, NameRule())


def _columns(line: str) -> dict[str, str]:
    """The parts of a line that could be a name, and the --manifest-key for each."""
    columns: dict[str, str] = {}
    for separator in SEPARATORS.values():
        row = cut(line, separator)
        ends = [index for index, cell in enumerate(row.cells) if separator == SPACE and extension(cell)]
        for start in range(min(len(row.cells), _MOST_COLUMNS)):
            # A size, a time or a digest is one word, whereas a label may have more in the next row.
            follows_a_number = (
                separator == SPACE and start > 0 and any(map(str.isdigit, row.cells[start - 1]))
            )
            for last in (start, next((end for end in ends if end >= start), start)):
                takes_the_rest = follows_a_number and last + 1 == len(row.cells)
                columns.setdefault(row.text(start, last + 1), f"{start + 1}{'-' * takes_the_rest}")
    return {text: key for text, key in columns.items() if text not in ("", line)}
