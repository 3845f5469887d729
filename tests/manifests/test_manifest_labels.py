"""Labels as folders, against a bucket that is a dict."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.errors import ManifestError
from s3mountfs.model import is_valid_name
from tests.manifests.samples import NAMES, Parsed, jsonl, parquet, parsed_among

ROWS = [{"file_name": "a/1.jpg", "kind": 0}, {"file_name": "a/grey  heron.jpg", "kind": 10}]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a/1.jpg 0\na/grey  heron.jpg 10\n", {"keys": ("1",), "label": "2"}),
        ("0 | a/1.jpg\n10 | a/grey  heron.jpg\n", {"keys": ("2",), "label": "1"}),
        ("file_name;Kind\na/1.jpg; 0\na/grey  heron.jpg;10\na/1.jpg;\n", {"label": "kind"}),
        ("\n".join(map(json.dumps, ROWS)), {"label": "kind"}),
        (parquet([row | {"kind": float(row["kind"])} for row in ROWS]), {"label": "kind"}),
        (json.dumps({"images": ROWS}), {"label": "images.kind"}),
        (json.dumps({"images": ROWS}, indent=1), {"keys": ("images.file_name",), "label": "images.kind"}),
    ],
    ids=range(7),
)
def test_labels_come_from_any_rows(content, options):
    parsed = parsed_among(content, NAMES, **options)
    assert parsed.keys() == {"00/1.jpg": "d/a/1.jpg", "10/grey  heron.jpg": "d/a/grey  heron.jpg"}
    assert parsed.catalog.listing("").names == ["00", "10"]


@pytest.mark.parametrize(
    ("options", "folder"), [({"label": "2-"}, "big cat"), ({"label": "2", "separator": "space"}, "big")]
)
def test_a_flag_settles_where_a_label_ends(options, folder):
    assert parsed_among("a/1.jpg big cat\n", NAMES, keys=("1",), **options).rows == [f"{folder}/1.jpg"]


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{:02}", "{:.18e}"])
def test_numbers_sort_as_numbers(spelling):
    content = "".join(f"a/1.jpg,{spelling.format(number)}\n" for number in reversed(range(1000)))
    parsed = parsed_among(content, NAMES, keys=("1",), label="2")
    assert list(map(int, sorted(parsed.catalog.listing("").names))) == list(range(1000))
    assert parsed.remarks == ""


@pytest.mark.parametrize(
    ("labels", "folders", "warning"),
    [
        ("0 1 10", "00 01 10", "gives '10' the class number 2"),
        ("1 2", "1 2", "gives '1' the class number 0"),
        ("-1 0 1", "-1 0 1", "gives '-1' the class number 0"),
        ("0 1 NaN", "0 1 NaN", "gives 'NaN' the class number 2"),
        ("0.5 1.0 10", "0.5 1.0 10", "gives '0.5' the class number 0"),
        ("0 1 2 2.5 10", "0 1 10 2 2.5", "gives '10' the class number 2"),
        ("cat dog", "cat dog", "^$"),
    ],
)
def test_numbers_that_image_folder_changes_get_a_warning(labels, folders, warning):
    parsed = parsed_among(
        "".join(f"a/1.jpg {label}\n" for label in labels.split()), NAMES, keys=("1",), label="2"
    )
    assert parsed.catalog.listing("").names == folders.split()
    assert re.search(warning, parsed.remarks)


@pytest.mark.parametrize(
    ("content", "label", "separator", "folders"),
    [
        ("a/1.jpg 0 3\n", "2-", "space", ["0", "3"]),
        ("a/1.jpg,0,3\na/1.jpg,0,3\na/1.jpg,0\n", "2-", "comma", ["0", "3"]),
        ("a/1.jpg,0 3\n", "2", "space", ["0", "3"]),
        ("a/1.jpg,rust|mould\n", "2", "bar", ["mould", "rust"]),
        ("a/1.jpg\trust; mould\n", "2", "semicolon", ["mould", "rust"]),
        ("a/1.jpg\t['rust', 'mould']\n", "2", "comma", ["mould", "rust"]),
        ("a/1.jpg,['leaf rust' 'mould']\n", "2", "space", ["leaf rust", "mould"]),
        ("a/1.jpg,[0 3]\n", "2", "space", ["0", "3"]),
        ("a/1.jpg\t(0, 3)\n", "2", "comma", ["0", "3"]),
        ("a/1.jpg\t['mould', rust]\n", "2", "comma", ["mould", "rust"]),
    ],
)
def test_several_labels_are_refused_with_the_flag_that_splits_them(content, label, separator, folders):
    with pytest.raises(ManifestError, match=f"line 1: .*--manifest-label-separator {separator}"):
        parsed_among(content, NAMES, keys=("1",), label="2")
    for name, expected in ((separator, len(folders)), ("none", content.count("\n") // 3 + 1)):
        shown = parsed_among(content, NAMES, keys=("1",), label=label, label_separator=name).catalog.listing(
            ""
        )
        assert len(shown.names) == expected
        assert (shown.names == folders) == (name == separator)


def test_one_hot_labels_are_refused():
    def rows(*labels):
        return jsonl(*({"file_name": name, "n": each} for name, each in zip(NAMES, labels, strict=True)))

    with pytest.raises(ManifestError, match="one-hot"):
        parsed_among(rows([1, 0, 0], [0, 0, 1]), NAMES, label="n")
    assert len(parsed_among(rows([0, 0, 1], [1]), NAMES, label="n").keys()) == 3


def test_a_label_is_not_given_to_every_field_that_names_a_file():
    row = jsonl({"file_name": NAMES[0], "mask_file_name": NAMES[1], "n": "cat"})
    with pytest.raises(ManifestError, match=r"'file_name', 'mask_file_name'\. Give --manifest-key"):
        parsed_among(row, NAMES, label="n")
    assert parsed_among(row, NAMES, label="n", keys=("file_name",)).rows == ["cat/1.jpg"]
    assert len(parsed_among(row, NAMES, label="n", keys=("file_name", "mask_file_name")).keys()) == 2


def test_a_label_that_joins_others_gets_a_warning():
    parsed = parsed_among("a/1.jpg,scab\na/1.jpg,rust\na/1.jpg,scab rust\n", NAMES, keys=("1",), label="2")
    assert "'scab rust' is one folder" in parsed.remarks


def test_a_rewritten_copy_has_the_padded_labels():
    rows = jsonl(*({"url": f"https://host/{number}.jpg", "n": number} for number in (1, 10)))
    parsed = Parsed({"d/m.jsonl": rows}, url_keys=("url",), label="n")
    copy = parsed.catalog.copy("m.local.jsonl")
    lines = b"".join(copy.derived.open(None)(0, copy.size)).splitlines()
    assert [json.loads(line)["url"] for line in lines] == [f"/mnt/{path}" for path in parsed.rows]
    assert parsed.rows[0].startswith("01/")


labels = st.lists(st.sampled_from(["/", ".", "%", "2F", "%2E", "\0", "a"]), min_size=1, max_size=3).map(
    "".join
)


@given(st.lists(st.tuples(st.sampled_from(["1.jpg", "a/1.jpg", "b/1.jpg", "b/2", "2"]), labels), min_size=1))
def test_labels_and_names_stay_distinct_and_inside_the_tree(pairs):
    def shown(pairs):
        rows = [json.dumps({"file_name": name, "label": label}) for name, label in pairs]
        return parsed_among("\n".join(rows), [name for name, _ in pairs], label="label").keys()

    keys = shown(pairs)
    assert keys == shown(pairs[::-1])
    assert sorted(keys.values()) == sorted(f"d/{name}" for name, _ in set(pairs))
    assert len({path.split("/")[0] for path in keys}) == len({label for _, label in pairs})
    for path, key in keys.items():
        assert list(map(is_valid_name, path.split("/"))) == [True, True]
        assert path.endswith(".jpg") == key.endswith(".jpg")
