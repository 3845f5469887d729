"""The catalog that holds a parsed manifest, without a mount."""

import tempfile
from pathlib import Path

import pytest
from braceexpand import braceexpand
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.manifests.catalog import reader as catalog_module
from tests.manifests.samples import Parsed, as_index
from tests.support.tree_model import expected_tree, files_in


@given(st.lists(st.text("a-./!", min_size=1, max_size=6), min_size=1, max_size=300))
def test_the_tree_matches_a_model(keys):
    files = set(files_in(expected_tree(dict.fromkeys([*keys, "z"], b"x"))))
    folders = {path[:cut] for path in files for cut, character in enumerate(path) if character == "/"}
    parsed = Parsed({"m": as_index([*keys, "z"])})
    assert sorted(parsed.walk()) == sorted(files)
    assert parsed.catalog.contents.files == len(files)
    for folder in folders | {""}:
        names = [path.rpartition("/")[2] for path in files | folders if path.rpartition("/")[0] == folder]
        assert parsed.catalog.listing(folder).names == sorted(names)
    assert {key for key in keys if parsed.catalog.find(key)} >= set(keys) & files


def test_a_folder_too_large_for_memory_behaves_like_a_list(monkeypatch):
    monkeypatch.setattr(catalog_module, "_MOST_NAMES_IN_MEMORY", 10)
    names, folders = Parsed({}, locations=("f/{000..299}{.jpg,/x}", "{e,g}")).catalog.listing("f")
    expected = sorted(braceexpand("{000..299}{.jpg,}"))
    assert not isinstance(names, list)
    assert (list(names), len(names), names[-1]) == (expected, 600, expected[-1])
    assert (names[100:400], names[::50]) == (expected[100:400], expected[::50])
    assert ("123" in names, "123.png" in names, "123" in folders, "123.jpg" in folders) == (True, False) * 2
    assert (list(folders), len(folders)) == (expected[::2], 300)


@pytest.mark.parametrize(
    ("manifest", "before", "later"),
    [
        ({"d/v2/train.txt": "a.jpg"}, [], "d/a.jpg"),
        ({"d/v2/train.txt": "a.jpg"}, ["d/a.jpg"], "d/v2/a.jpg"),
        (
            {"d/all_filenames.json": '{"h/s": ["f"]}', "d/metadata.json": '{"rgb": "jpg"}'},
            ["h/rgb/s/f.jpg"],
            "d/rgb/s/f.jpg",
        ),
    ],
)
def test_a_node_with_a_cache_shows_what_a_new_one_does(tmp_path, manifest, before, later):
    objects = manifest | dict.fromkeys(before, "")
    assert list(Parsed(objects, tmp_path).keys().values()) != [later]
    objects[later] = ""
    assert list(Parsed(objects, tmp_path).keys().values()) == list(Parsed(objects).keys().values()) == [later]


@settings(max_examples=40)
@given(st.floats(0, 1, exclude_max=True), st.sampled_from(["flip", "cut", "zero"]), st.booleans())
def test_a_damaged_catalog_gives_the_same_tree(place, damage, while_open):
    objects = {"d/m": "\n".join(f"{number % 3}/{number * 7919}" for number in range(1500))}
    with tempfile.TemporaryDirectory() as folder:
        expected = list(Parsed(objects, Path(folder)).walk())
        opened = Parsed(objects, Path(folder))
        (path,) = Path(folder).iterdir()
        data = bytearray(path.read_bytes())
        at = int(place * len(data))
        data[at:] = {
            "flip": bytes([data[at] ^ 4]) + data[at + 1 :],
            "cut": b"",
            "zero": bytes(len(data) - at),
        }[damage]
        path.write_bytes(data)
        assert list((opened if while_open else Parsed(objects, Path(folder))).walk()) == expected


def test_an_unusable_cache_directory_does_not_stop_a_mount(tmp_path):
    (tmp_path / "file").touch()
    assert Parsed({"d/m": "a"}, tmp_path / "file").rows == ["a"]
