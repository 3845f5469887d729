"""Turns keys into names. This is where markers are hidden, and where names are escaped."""

from s3mountfs.escaping import escape, needs_escape, shown_name
from s3mountfs.model import FOLDER, Listing, Version, is_hadoop_marker
from s3mountfs.namespace.known import KeyPrefix, KnownNames, record_of, version_in, with_part
from s3mountfs.store.backend import Page


class FolderBuilder:
    """Collects the names directly below one prefix."""

    def __init__(self, prefix: str, since: float) -> None:
        self.records: dict[str, bytes] = {}
        self.prefix = prefix
        self.folders: set[str] = set()
        self.since = since

    def add_page(self, page: Page) -> None:
        skip = len(self.prefix)
        for key, version in page.objects:
            part, slash, _ = key[skip:].partition("/")
            if slash:  # Some stores list a folder's marker among the objects.
                self.add_folder(part)
            else:
                self.add_file(part, version)
        for prefix in page.prefixes:
            if prefix != self.prefix:
                self.add_folder(prefix[skip:].partition("/")[0])

    def add_file(self, part: str, version: Version) -> None:
        is_odd = needs_escape(part)
        is_taken = not is_odd and part in self.folders
        if not version.size and (is_taken or not part or is_hadoop_marker(part, 0)):
            return
        record = record_of(version, self.since)
        if is_taken or is_odd:
            self.records[escape(part, is_folder=False)] = with_part(record, part)
        else:
            self.records[part] = record

    def add_folder(self, part: str) -> str:
        """Gives its name."""
        name = shown_name(part, is_folder=True)
        if name not in self.folders:
            self.folders.add(name)
            displaced, record = self.records.get(name), record_of(FOLDER, self.since)
            self.records[name] = record if name == part else with_part(record, part)
            if displaced:
                self.add_file(part, version_in(displaced))
        return name

    def settled_records(self, highest: str) -> dict[str, bytes]:
        """Of a partial listing that reached `highest`, the names that no folder on a later page can take."""
        reached = highest[len(self.prefix) :]
        return {name: record for name, record in self.records.items() if name + "/" <= reached}

    def commit(self, known: KnownNames, path: str, flat_prefix: KeyPrefix | None = None) -> Listing:
        """These are all the names of the folder at `path`."""
        listing = Listing(sorted(self.records), self.folders)
        known.learn_listing(path, self.records, listing, self.since, flat_prefix)
        return listing
