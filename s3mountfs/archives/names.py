"""Which files are archives, and what the folder beside each is called."""

from collections.abc import Callable

from s3mountfs.model import is_valid_name

# A closed list in order of precedence, so that a folder's archive can be found without a listing.
SUFFIXES = (".tar", ".zip", ".TAR", ".ZIP")
CLASH_SUFFIX = ".d"

NameTest = Callable[[str], bool]


def is_archive_name(name: str) -> bool:
    return name.endswith(SUFFIXES)


def is_zip_name(name: str) -> bool:
    return name.lower().endswith(".zip")


def archive_for(folder: str, exists: NameTest, is_file: NameTest) -> str | None:
    """The archive that shows as `folder`, given tests for the real names beside it."""
    if not is_valid_name(folder) or exists(folder):
        return None
    for suffix in SUFFIXES:
        if is_file(folder + suffix):
            return folder + suffix
    archive = folder.removesuffix(CLASH_SUFFIX)
    if archive == folder or not is_archive_name(archive) or not is_file(archive):
        return None
    return None if archive_for(_stem(archive), exists, is_file) == archive else archive


def folder_for(archive: str, exists: NameTest, is_file: NameTest) -> str | None:
    """The inverse of `archive_for`. None if both possible names are taken."""
    for folder in (_stem(archive), archive + CLASH_SUFFIX):
        if archive_for(folder, exists, is_file) == archive:
            return folder
    return None


def _stem(archive: str) -> str:
    return archive.rpartition(".")[0]
