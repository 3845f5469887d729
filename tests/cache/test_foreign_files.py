"""The cache deletes only what it wrote, whatever else its directory holds."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from s3mountfs.cache.disk import DiskCache
from s3mountfs.errors import ConfigError
from tests.support import KiB, MiB, read_tree
from tests.support.disk import ENDPOINT, RELEASED_CACHE, side_file

MD5, SHA256 = "5d41402a" * 4, "2cf24dba" * 8
USERS_FILES = [
    f"archives/{SHA256}.tar",
    f"archives/{MD5}",
    f"archives/{MD5}.index",
    f"archives/{MD5}.{MD5}",
    f"archives/.{MD5}.tar.tmp",
    f"manifests/{MD5}-train.jsonl",
    f"manifests/{MD5}.sqlite.bak",
]


def add_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(name.encode().ljust(600 * KiB))


def test_pruning_and_clearing_leave_the_users_files(folder, mount, cli):
    add_files(folder, USERS_FILES)
    with closing(sqlite3.connect(folder / f"manifests/{MD5}.sqlite")) as database:
        database.execute("CREATE TABLE labels (name TEXT)")
    folder.chmod(0o755)
    before = read_tree(folder)
    too_large = side_file(folder, "archives", 1, MiB)
    draft = folder / f"manifests/.{2:032x}.sqlite.{3:016x}.tmp"
    draft.touch()

    mount(cache_dir=folder, cache_size="1MiB").unmount()
    assert not too_large.exists()
    cli("cache", "clear", "--cache-dir", folder, check=True)
    assert read_tree(folder) == before
    assert folder.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("name", ["index", "index.new", "ledger", "0badcafe.seg"])
def test_a_users_folder_with_the_name_of_ours_is_refused_and_not_cleared(folder, cli, name):
    add_files(folder, [f"chunks-v1/{name}"])
    before = read_tree(folder)
    with pytest.raises(ConfigError, match="did not write"):
        DiskCache(folder, MiB, ENDPOINT)
    assert "Nothing is cached" in cli("cache", "clear", "--cache-dir", folder, check=True).stdout
    assert read_tree(folder) == before


@pytest.mark.parametrize("release", ["2b44ca2", "1fa0a89"])
def test_what_a_release_wrote_is_pruned_and_cleared(folder, cli, release):
    shutil.copytree(RELEASED_CACHE.parents[1] / release / "cache", folder)
    (manifest,) = (folder / "manifests").iterdir()
    manifest.write_bytes(manifest.read_bytes().ljust(MiB))
    DiskCache(folder, MiB, ENDPOINT).close()
    assert not manifest.exists()
    assert any((folder / "archives").iterdir()) and any(folder.rglob("*.seg"))
    cli("cache", "clear", "--cache-dir", folder, check=True)
    assert read_tree(folder) == {}
