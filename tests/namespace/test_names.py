"""How keys become files and folders."""

import errno
import gzip
import io
import itertools
import json
import os
import random
import subprocess
import tarfile
import zipfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import MiB, engines, fails_with, faults, random_bytes, read_tree
from tests.support.bucket import OTHER_ORDERS
from tests.support.tree_model import (
    MARK,
    escaped,
    expected_tree,
    files_in,
    guessed_tree,
    listed_tree,
    names_in,
)

engine = engines.engine

ODD_NAMES = [
    *("a b", " lead", "trail ", "a+b", "100%", "%2F", "%41", "a#b", "a?b=c&d", "<x>", "'\"", "back\\slash"),
    *("new\nline", "cr\r", "tab\t", "bell\x07", "\x01", "\x1b[31m", "del\x7f", "...", ".hidden", "~", "*"),
    *("caf\u00e9", "cafe\u0301", "日本語", "данные", "عربى", "🙂", "\ufeffbom", "x" * 255, "é" * 127),
]
UNSHOWABLE = [
    *("/empty", "./dot", "../up", ".", "..", "y" * 256, "y" * 257, "é" * 128, "nul\0", "content/"),
    *("z" * 256, "z" * 256 + "/in", "z" * 256 + "/" + "猫" * 90, "model", "model/weights"),
    *(f"{MARK}file=model", f"{MARK}dir=./dot", "w" * 255, "w" * 255 + "/in"),
]
SIX = {
    "cat/1.jpg": "cat/1.jpg",
    f"cat/{MARK}dir=/2.jpg": "cat//2.jpg",
    f"{MARK}dir=./owl/1.jpg": "./owl/1.jpg",
    f"cat/{MARK}file-7dec516457b182e8b836de2beaf8fdc9={'猫' * 69}.jpg": f"cat/{'猫' * 90}.jpg",
    f"{MARK}file=model": "model",
    "model/weights": "model/weights",
}
"""Programs store these paths, so they must stay as they are."""
MTIME = 1_600_000_000


@pytest.fixture(scope="module")
def shared(module_s3, module_mount):
    for way in ("listed", "unlisted"):
        module_s3.put_many({f"odd/{way}/files/{name}": name for name in ODD_NAMES})
        module_s3.put_many({f"odd/{way}/folders/{name}/file": name for name in ODD_NAMES})
        module_s3.put_many({f"clash/{way}/{key}": key for key in ("a", "a-b", "a.txt", "a/inner")})
        module_s3.put_many({f"escaped/{way}/{key}": data for key, data in contents(UNSHOWABLE).items()})
    module_s3.put_many({f"six/{key}": key for key in SIX.values()})
    module_s3.put_many({"six/猫/1.jpg": "", "six/🙂/1.jpg": ""})
    module_s3.put_many({"dirs/implied/deep/file": "1", "dirs/marked/": "", "dirs/marked/file": "2"})
    module_s3.put("dirs/empty/")
    module_s3.put_many({"emr/year=1_$folder$": "", "emr/year=1/part": "1", "emr/real_$folder$": "2"})
    for name, size in {"empty": 0, "byte": 1, "large": 3 * MiB + 1}.items():
        module_s3.put(f"sizes/{name}", random_bytes(size), mtime=MTIME)
    module_s3.put("dated/file", "abc", mtime=MTIME)
    return module_mount()


def test_directories_come_from_prefixes_with_or_without_markers(shared):
    assert (shared / "dirs/empty").is_dir()
    assert listed_tree(shared / "dirs") == {
        "implied": {"deep": {"file": b"1"}},
        "marked": {"file": b"2"},
        "empty": {},
    }


def test_hadoops_markers_are_not_files(shared):
    assert listed_tree(shared / "emr") == {"year=1": {"part": b"1"}, "real_$folder$": b"2"}


def test_a_directory_takes_the_name_of_a_file(shared):
    expected = {"a": {"inner": b"a/inner"}, "a-b": b"a-b", "a.txt": b"a.txt", f"{MARK}file=a": b"a"}
    assert listed_tree(shared / "clash/listed") == expected
    assert guessed_tree(shared / "clash/unlisted", names_in(expected)) == expected


def test_odd_names_round_trip_through_a_listing(shared):
    assert listed_tree(shared / "odd/listed") == {
        "files": {name: name.encode() for name in ODD_NAMES},
        "folders": {name: {"file": name.encode()} for name in ODD_NAMES},
    }


def test_odd_names_open_without_a_listing(shared):
    for name in ODD_NAMES:
        assert (shared / "odd/unlisted/files" / name).read_bytes() == name.encode()
        assert (shared / "odd/unlisted/folders" / name / "file").read_bytes() == name.encode()


def test_keys_that_cannot_be_paths_show_under_escaped_names(shared):
    expected = expected_tree(contents(UNSHOWABLE))
    assert len(files_in(expected)) == len(UNSHOWABLE)
    assert listed_tree(shared / "escaped/listed") == expected
    assert guessed_tree(shared / "escaped/unlisted", names_in(expected)) == expected


def test_escaped_names_are_stable_sort_last_and_tell_their_keys(shared):
    for path, key in SIX.items():
        assert (shared / "six" / path).read_text() == key
        assert os.getxattr(shared / "six" / path, "user.s3.uri").decode() == f"s3://bucket/six/{key}"
    names = ["cat", "model", "猫", "🙂", f"{MARK}dir=.", f"{MARK}file=model"]
    assert os.listdir(shared / "six") == names == sorted(names) == sorted(names, key=os.fsencode)


def test_an_object_has_no_second_name(shared):
    for name in (f"{MARK}dir=cat", f"cat/{MARK}file=1.jpg", f"{MARK}file=cat", MARK):
        with fails_with(errno.ENOENT):
            (shared / "six" / name).stat()


def test_a_name_that_was_cut_short_opens_after_its_folder_was_forgotten(s3, mount, cli):
    s3.put(f"{'z' * 256}/{'y' * 256}", "found")
    mounted = mount()
    folder = os.open(mounted / escaped("dir", "z" * 256), os.O_RDONLY)
    try:
        cli("refresh", mounted.path, check=True)
        with open(os.open(escaped("file", "y" * 256), os.O_RDONLY, dir_fd=folder)) as file:
            assert file.read() == "found"
    finally:
        os.close(folder)


def test_an_index_shows_the_same_tree(s3, mount, cli, tmp_path):
    objects = contents(UNSHOWABLE) | random_objects(random.Random(3), 300)
    s3.put_many({f"data/{key}": data for key, data in objects.items()})
    cli("index", s3.source("data"), "-o", tmp_path / "index", "--endpoint-url", s3.url, check=True)
    s3.clear_log()
    mounted = mount(prefix="data", manifest=tmp_path / "index")
    assert listed_tree(mounted.path) == expected_tree(objects)
    assert os.getxattr(mounted / f"{MARK}file=model", "user.s3.uri") == b"s3://bucket/data/model"
    assert s3.count(["LIST", "HEAD"]) == 0


def test_archives_show_the_same_tree(s3, mount):
    """But for what extraction leaves out of a path: empty parts and single dots."""
    objects = contents(UNSHOWABLE) | random_objects(random.Random(4), 500)
    objects = {
        key: data for key, data in objects.items() if "\0" not in key and {"", "."}.isdisjoint(key.split("/"))
    }
    tar_file, zip_file = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tar_file, mode="w") as tar, zipfile.ZipFile(zip_file, "w") as zipped:
        for key, data in objects.items():
            (member := tarfile.TarInfo(key)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
            zipped.writestr(key, data)
    s3.put_many({"a.tar": tar_file.getvalue(), "b.zip": zip_file.getvalue()})
    mounted = mount(archives=True)
    assert listed_tree(mounted / "a") == listed_tree(mounted / "b") == expected_tree(objects)


def test_names_that_no_key_can_have_are_absent(shared):
    for name in (b"\xff\xfe", b"n" * 256):
        with fails_with(errno.ENOENT, errno.ENAMETOOLONG):
            os.stat(os.fsencode(shared / "dirs") + b"/" + name)
    with fails_with(errno.ENOTDIR):
        (shared / "dirs/marked/file/below").stat()


def test_sizes_and_times_are_those_of_the_objects(shared):
    unlisted = (shared / "dated/file").stat()
    assert (unlisted.st_size, unlisted.st_mtime) == (3, MTIME)
    listed = {entry.name: entry.stat() for entry in os.scandir(shared / "sizes")}
    assert {name: info.st_size for name, info in listed.items()} == {
        "empty": 0,
        "byte": 1,
        "large": 3 * MiB + 1,
    }
    assert {info.st_mtime for info in listed.values()} == {MTIME}


def test_inode_numbers_are_unique_and_agree_with_the_listing(shared):
    folders = [shared / "odd/listed/files", shared / "odd/listed/folders", shared / "dirs", shared.path]
    entries = [entry for folder in folders for entry in os.scandir(folder)]
    numbers = [entry.inode() for entry in entries]
    assert numbers == [os.stat(entry.path).st_ino for entry in entries]
    assert len({0, shared.path.stat().st_ino, *numbers}) == len(numbers) + 2


def test_du_and_df_look_sane(shared):
    used = int(subprocess.check_output(["du", "-sB1", shared / "sizes"]).split()[0])
    assert 3 * MiB < used < 3.1 * MiB
    volume = os.statvfs(shared.path)
    assert volume.f_blocks > 0
    assert volume.f_namemax == 255
    assert volume.f_flag & os.ST_RDONLY
    assert "s3://bucket" in subprocess.check_output(["df", shared.path], text=True)


def test_readdir_gives_the_type_of_each_entry(s3, mount):
    s3.put_many({"a/file": "", "b": "", "c/file": "", "d": ""})
    entries = list(os.scandir((mounted := mount()).path))
    mounted.unmount()  # From here on, is_dir() and is_file() can only answer from d_type.
    assert [entry.name for entry in entries if entry.is_dir()] == ["a", "c"]
    assert [entry.name for entry in entries if entry.is_file()] == ["b", "d"]


def test_a_prefix_is_a_folder_and_not_a_piece_of_text(s3, mount):
    s3.put_many({"my data+/train/a": "in", "my data+/train2/b": "out", "my data+/train": "out"})
    assert read_tree(mount(prefix="my data+/train").path) == {"a": b"in"}


def test_moto_shows_the_same_tree(moto, mount):
    names = [name for name in ODD_NAMES if name.isprintable()]
    objects = {f"odd/{name}": name.encode() for name in names}
    objects |= {"a": b"hidden", "a/b": b"1", "empty/": b"", "zero": b"", "large": random_bytes(5 * MiB + 3)}
    moto.put_many({f"data/{key}": data for key, data in objects.items()})
    mounted = mount(server=moto, prefix="data")
    assert (mounted / "odd/a+b").read_bytes() == b"a+b"
    assert listed_tree(mounted.path) == expected_tree(objects)


def contents(keys):
    """Every third is empty, which makes some of those markers."""
    return {key: f"<{key}>".encode() if len(key) % 3 or key in UNSHOWABLE else b"" for key in keys}


def random_objects(chance, count):
    return contents("".join(chance.choices("aa-.//", k=chance.randint(1, 9))) for _ in range(count))


@pytest.mark.parametrize("way", ["listing", "guessing"])
def test_the_tree_matches_a_model(s3, mount, way):
    """A tiny alphabet forces clashes, and `a-`, `a.` and `a/` sort differently as keys and as names."""
    s3.put_many({f"{number}/": "" for number in range(2000)})
    mounted = mount(prefetch="off")  # Each example fills its folder just before reading it.
    numbers = itertools.count()

    @settings(max_examples=60)
    @given(
        st.sets(st.text(f"a-./{MARK}", min_size=1, max_size=7), max_size=10), st.sampled_from([1, 2, 1000])
    )
    @example({"a", "a-", "a-/a", "a.", "a/a", "a//", "./a"}, 1)
    def check(keys, page_size):
        folder, objects = str(next(numbers)), contents(keys)
        s3.page_size = page_size
        s3.put_many({f"{folder}/{key}": data for key, data in objects.items()})
        if way == "guessing":
            names = sorted(
                {"a", escaped("file", "a"), escaped("dir", "a"), *names_in(expected_tree(objects))}
            )
            assert guessed_tree(mounted / folder, names) == expected_tree(objects)
        assert listed_tree(mounted / folder) == expected_tree(objects)

    check()


@pytest.mark.parametrize("quirk", [None, faults.ignore_list_v2], ids=["version 2", "version 1"])
def test_a_walk_that_is_listed_ahead_matches_the_model(s3, mount, quirk):
    objects = random_objects(random.Random(1), 700)
    s3.put_many({f"data/{key}": data for key, data in objects.items()})
    s3.page_size = 23
    if quirk:
        s3.inject(quirk, kind="LIST")
    assert listed_tree(mount(prefix="data").path) == expected_tree(objects)


@pytest.mark.parametrize("order", OTHER_ORDERS)
def test_the_model_holds_on_a_store_that_lists_in_another_order(s3, mount, cli, tmp_path, order):
    chance = random.Random(2)
    keys = sorted({"".join(chance.choices("aa-.//", k=chance.randint(1, 8))) for _ in range(300)})
    late = chance.sample(keys, 20)
    objects = contents([key for key in keys if key not in late] + late)
    for way in ("walked", "guessed", "indexed"):
        s3.put_many({f"{way}/{key}": data for key, data in objects.items()})
    s3.order, s3.page_size = order, 23
    mounted, expected = mount(), expected_tree(objects)
    assert listed_tree(mounted / "walked") == expected

    files = list(files_in(expected).items())
    for path, data in chance.sample(files, len(files)):
        assert (mounted / "guessed" / path).read_bytes() == data
    assert listed_tree(mounted / "guessed") == expected

    cli("index", s3.source("indexed"), "-o", tmp_path / "index", "--endpoint-url", s3.url, check=True)
    rows = gzip.decompress((tmp_path / "index").read_bytes()).splitlines()[1:-1]
    assert [json.loads(row)[0] for row in rows] == keys
