"""What a released version wrote, or was given, still works."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from s3mountfs.cache.disk import DiskCache
from tests import released
from tests.released import FILES, FLAGS, MANIFEST, MEMBERS, OBJECTS, SampleStore, version_id
from tests.support import MiB, read_tree
from tests.support.disk import chunks, fetches, fill, hits
from tests.support.nodes import PREFIX, mount_node
from tests.support.writable import WritableS3

RELEASES = sorted(path.parent for path in Path(released.__file__).parent.glob("*/stats.json"))
LISTED = FILES | {"rows.jsonl": OBJECTS["rows.jsonl"]}
WITH_MEMBERS = OBJECTS | {f"shard/{name}": data for name, data in MEMBERS.items()}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def samples(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "samples")


@pytest.fixture
def s3():
    with SampleStore() as store:
        yield store


def every(name):
    """The samples of a kind that not all releases wrote."""
    paths = [release / name for release in RELEASES if (release / name).exists()]
    assert paths
    return pytest.mark.parametrize("sample", paths, ids=lambda path: path.parent.name)


def files_in(folder):
    """An inode changes if the file is made again."""
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.iterdir()}


def types_in(value, path=""):
    if isinstance(value, dict):
        return {(path, dict)}.union(*(types_in(each, f"{path}.{key}") for key, each in value.items()))
    # A latency is null until there was a request of its kind, which is up to the engine.
    return {(path, float if value is None and path.startswith(".latency") else type(value))}


def test_chunks_and_archive_indexes_are_used_even_after_new_writes(s3, mount, samples):
    with closing(DiskCache(samples / "cache", 64 * MiB, s3.url)) as cache:
        new = chunks(3, 300_000)
        assert fill(cache, new) == hits(cache, new) == 3
    before = files_in(samples / "cache/archives")
    mounted = mount(cache_dir=samples / "cache", archives=True, **FLAGS)
    assert read_tree(mounted.path) == WITH_MEMBERS
    assert fetches(s3) == []
    assert files_in(samples / "cache/archives") == before


def test_a_parsed_manifest_is_made_again_from_cached_bytes(s3, mount, samples):
    """Its readers guessed, so its tree may be wrong."""
    before = files_in(samples / "cache/manifests")
    assert read_tree(mount(cache_dir=samples / "cache", **FLAGS, **MANIFEST).path) == LISTED
    assert not FILES.keys() & fetches(s3)
    assert len(files_in(samples / "cache/manifests").keys() - before.keys()) == 1


def test_an_index_file_mounts_and_checks(s3, mount, cli, samples):
    assert read_tree(mount(manifest=samples / "bucket.index.gz").path) == OBJECTS
    assert s3.count(["LIST", "HEAD"]) == 0
    assert cli("index", "--check", samples / "bucket.index.gz", "--endpoint-url", s3.url).returncode == 0


@every("versions.index.gz")
def test_an_index_file_with_version_ids_mounts(s3, mount, sample):
    assert read_tree(mount(manifest=sample).path) == OBJECTS
    asked = {(request.key, request.query.get("versionId")) for request in s3.requests("GET", OBJECTS)}
    assert asked == {(key, version_id(key)) for key in OBJECTS}


@every("shared-cache")
def test_shared_cache_entries_are_used(s3, sandbox, sample):
    names = list(FILES)[:2]
    with WritableS3() as shared:
        for path in filter(Path.is_file, sample.rglob("*")):
            shared.put(f"{PREFIX}/{path.relative_to(sample)}", path.read_bytes())
        node = mount_node(sandbox, s3, shared, **FLAGS)
        assert [(node / name).read_bytes() for name in names] == [FILES[name] for name in names]
    assert s3.count("GET", names) == 0


def test_a_config_file_mounts(s3, sandbox, cli, samples):
    config, variables, home = samples / "mounts.yaml", {"SAMPLE_ENDPOINT": s3.url}, sandbox.home
    for name in ("live", "rows"):
        (home / name).mkdir()
    cli("mount", "--config", config, env=variables, check=True)
    assert (read_tree(home / "live"), read_tree(home / "rows")) == (WITH_MEMBERS, LISTED)
    assert (home / "live/a.txt").stat().st_mode & 0o777 == 0o440
    cli("unmount", "--config", config, env=variables, check=True)
    assert (home / "scratch/cache").is_dir()
    assert (samples / "live.log").is_file()


def test_stats_keep_every_field_and_its_type(mount, samples):
    mounted = mount(cache_size="8MiB", archives=True, **FLAGS)
    read_tree(mounted.path)
    assert types_in(json.loads((samples / "stats.json").read_text())) - types_in(mounted.stats()) == set()
