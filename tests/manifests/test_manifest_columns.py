"""Lists with more than a name on each line, JSON objects and labels, against a bucket that is a dict."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.errors import ManifestError
from s3mountfs.manifests import limits
from s3mountfs.manifests.catalog.blocks import BlockWriter
from s3mountfs.manifests.formats import plain_list
from s3mountfs.model import is_valid_name
from tests.manifests.samples import Parsed, parquet, parsed_among

NAMES = ["a/1.jpg", "a/grey  heron.jpg"]
LAYOUTS = {
    "{name}{sep}7": 1,
    '{name}{sep}A bird, seen at St.Ives; "grey" | tall.': 1,
    "{name}{sep}48211{sep}2025-06-01": 1,
    "   48211{sep}{name}": 2,
    "cat{sep}{name}{sep}0.5": 2,
}
stems = st.lists(st.text("ab1é-", min_size=1, max_size=3), min_size=1, max_size=3).map(" ".join)
names = st.lists(st.builds("x/{}{}".format, stems, st.sampled_from([".jpg", ".PNG"])), min_size=1, max_size=6)


@settings(max_examples=150)
@given(
    names,
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from([" ", "  ", "\t", ",", ";", "|"]),
    st.sampled_from(["\n", "\r\n\r\n"]),
)
def test_a_list_with_columns_is_refused_with_the_flag_that_reads_it(names, layout, separator, ending):
    content = "\ufeff" + "".join(layout.format(name=name, sep=separator) + ending for name in names)
    if separator in ",;":
        content = content.replace('"', "")
    with pytest.raises(ManifestError, match=rf"line 1: .*--manifest-key {LAYOUTS[layout]}\b"):
        parsed_among(content, names)
    assert parsed_among(content, names, keys=(str(LAYOUTS[layout]),)).rows == names
    assert parsed_among(ending.join(names), names).rows == names


def test_the_advised_key_takes_the_whole_of_a_name_after_a_size():
    names = ["a.jpg", "b.jpg copy"]
    content = "".join(f"   48211 {name}\n" for name in names)
    with pytest.raises(ManifestError, match=r"Give --manifest-key 2-\.$"):
        parsed_among(content, names)
    assert parsed_among(content, names, keys=("2-",)).rows == names
    with pytest.raises(ManifestError, match=r"Give --manifest-key 2\.$"):
        parsed_among("cat a.jpg\nbig cat a.jpg\n", names)


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ("a.jpg b.png\nc d.jpg e f.png\n", ["1", "2"], ["a.jpg", "b.png", "c d.jpg", "e f.png"]),
        (
            "a.jpg 0\nMr.Smith at home.jpg 1\na.jpg (1).jpg 2\n",
            ["1"],
            ["a.jpg", "Mr.Smith at home.jpg", "a.jpg (1).jpg"],
        ),
        ("ab 0\ncd ef 1\n", ["1"], ["ab", "cd ef"]),
        ("     12 READ ME\n   1234 a.jpg\n", ["2-"], ["READ ME", "a.jpg"]),
        ('"a b.jpg" 0\n', ["1"], ["a b.jpg"]),
        ('"a,b.jpg","two\nlines"\nc.jpg,x\n', ["1"], ["a,b.jpg", "c.jpg"]),
        ('a.wav|"Stray quote\nb.wav|x\n', ["1"], ["a.wav", "b.wav"]),
        ("# made by make.py\npath label\na.jpg 0\nTotal 1\nb.jpg\n", ["1"], ["a.jpg", "b.jpg"]),
        ("Path label\na b.jpg 0\n", ["path"], ["a b.jpg"]),
        ("id,label\n7,1\n", ["1=x/{}.jpg"], ["x/7.jpg"]),
        ("Birds\nid,label\n7,1\nid,label\n8,1\n", ["1=x/{}.jpg"], ["x/7.jpg", "x/8.jpg"]),
        ("id,avg. score\n7,1\n", ["1=x/{}.jpg"], ["x/7.jpg"]),
        ("id,label\n7,1\nowl,1\n8,0\nTotal,3\n", ["id=x/{}.jpg"], ["x/7.jpg", "x/owl.jpg", "x/8.jpg"]),
        ("a.jpg,1\nb.jpg,2\n", ["1"], ["a.jpg", "b.jpg"]),
        ("s3://bucket/d/a b.jpg 0\n", ["1"], ["a b.jpg"]),
        ("a b.jpg\nc.jpg\n", ["1=x"], ["x/a b.jpg", "x/c.jpg"]),
    ],
)
def test_columns_name_these_files(content, keys, expected):
    assert parsed_among(content, expected, keys=tuple(keys)).rows == expected


@pytest.mark.parametrize(
    ("line", "footer"),
    [
        ("    48211 2025-06-01 12:00:00.062626927 {}", ""),
        ("2025-06-01 12:00        48211  s3://bucket/d/{}", ""),
        ("2025/06/01 12:00:00             48211  {}", ""),
        ("2025/06/01 12:00:00 STANDARD 9b2cf535f27731c974343645a3985328-2   47.1K  {}", ""),
        ("[2025-06-01 12:00:00 UTC]  47KiB STANDARD {}", ""),
        ("[2025-06-01 12:00:00 +03]    12B {}", "\nTotal Size: 24 B\nTotal Objects: 2\n"),
        ("     48211  2025-06-01T12:00:00Z  gs://bucket/d/{}", "TOTAL: 2 objects, 96422 bytes (94.16 KiB)\n"),
    ],
)
def test_the_listings_of_common_tools_need_no_flag(line, footer):
    assert parsed_among("".join(line.format(name) + "\r\n" for name in NAMES) + footer, NAMES).rows == NAMES


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("s3://bucket/d/a/1.jpg 0\n", {}, "line 1: .*Give --manifest-key 1"),
        (
            "a/1.jpg\n" * 300 + "a/1.jpg 0\n",
            {},
            "line 301: .*Give --manifest-key 1, or --manifest-format list",
        ),
        ("elsewhere.jpg 0\n", {}, "line 1: .*more than a name.*--manifest-key 1"),
        ("a/1.jpg 0\n", {"format": "list"}, "line 1: .*Give --manifest-key 1"),
        ("\n1.jpg\n2.jpg\n", {}, "line 2: '1.jpg' was not found.*--manifest-key 1=FOLDER"),
        ("s3://bucket/e/1.jpg\n", {}, "line 1: .* was not found"),
        ('[{"prefix": "s3://bucket/d/a"},\n"1.jpg"]', {}, "line 2: .*d/a1.jpg' was not found.*last slash"),
        ("a/1.jpg 0\n", {"keys": ("2",)}, "line 1: '0' was not found"),
        ("0 a/1.jpg\n1\n", {"keys": ("2",)}, "line 2: '1' has too few columns"),
        ("cat a/1.jpg\nbig cat a/1.jpg\n", {"keys": ("2",)}, "line 2: .*unclear where the name ends"),
        ("a/1.jpg 0\n" * 300 + "a/1.jpg,0\n", {"keys": ("1",)}, "line 301: .*--manifest-separator"),
        ('a/1.jpg\t"A heron.\nAt dusk."\na/1.jpg\tx\n', {"keys": ("1",)}, "line 2: .*cell that began above"),
        ("x.jpg a,b\n", {"keys": ("1",)}, "line 1: .*comma or space. Choose with --manifest-separator"),
        ("a/1.jpg grey heron\n", {"keys": ("1",), "label": "2"}, "line 1: .*--manifest-label 2-"),
        ("a/1.jpg 0\n", {"keys": ("1",), "label": "class"}, "line 1: no column is called 'class'"),
        ("a/1.jpg 0\n", {"label": "2"}, ".*Give --manifest-key too"),
        ("file_name,kind\na/1.jpg,0\n", {"label": "label"}, "line 2: .*no field 'label'.*'kind'"),
        ("file_name,n,N\na/1.jpg,0,1\n", {"label": "n"}, "line 1: the header repeats"),
        (f"file_name,n\na/1.jpg,{'x' * 256}\n", {"label": "n"}, "line 2: .*over 255 bytes"),
        ('{"file_names": ["a/1.jpg", "b"], "n": [1, 2]}', {"label": "n"}, "line 1: .*which go together"),
        ("2025/06/01 12:00:00    4  a/1.jpg\n      DIR  b/\n", {}, "line 2: .*recursively"),
        ('{\n"images": [{"path": "a"}]}', {}, ".*--manifest-key among these: 'images.path'"),
        ('{"images": [{"path": "a"}]}', {}, ".*--manifest-key .*among these: 'images.path'"),
        ('{\n"images": [{"file_name": "1.jpg"}]}', {}, "line 2: '1.jpg' was not found"),
        ('{\n"images": [{"file_name": "a/1.jpg"}],\n"more": [', {}, "line 3: this is not valid JSON"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_is_unclear_is_refused_with_its_line_and_flag(content, options, message):
    with pytest.raises(ManifestError, match=f"^s3://bucket/d/m(, )?{message}"):
        parsed_among(content, NAMES, **options)


@pytest.mark.parametrize("keys", [(), ("1",)])
def test_lines_of_annotations_between_the_names_are_not_mounted(keys):
    content = "".join(f"{name}\n2\n449 330 122 149\n361 98 263 339\n" for name in NAMES)
    with pytest.raises(ManifestError, match=r"line 2: '2' .*Keep only the lines that name files"):
        parsed_among(content, NAMES, keys=keys)


def test_many_words_may_be_files_or_folders():
    words = [f"n{number}" for number in range(30)]
    assert parsed_among("\n".join([*words, "a.jpg"]), [*words, "a.jpg"]).rows == [*words, "a.jpg"]
    files = [f"{word}/{number}.jpg" for word in words[:2] for number in range(5)]
    assert parsed_among("\n".join(words + files), files).catalog.listing("n1").names[0] == "0.jpg"


def test_a_manifest_of_which_only_later_files_exist_mounts_with_a_warning():
    names = [f"{number}.jpg" for number in range(1000)]
    parsed = parsed_among("\n".join(names), names[500:900])
    assert parsed.rows == names
    assert "Warning" in parsed.remarks


@pytest.mark.parametrize("keys", [(), ("images.file_name",), ("Images.File_Name", "more.deep.file_name")])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_object_is_streamed_past_the_limit_of_a_line(monkeypatch, indent, keys):
    monkeypatch.setattr(limits, "MAX_LINE", 1000)
    names = [f"{number}.jpg" for number in range(300)]
    coco = {
        "licenses": [],
        "annotations": [{"segmentation": [[0.5] * 2000], "image_id": 1}],
        "images": [{"id": 1, "file_name": name} for name in names],
        "more": [{"deep": {"file_name": ["z.png"]}}],
    }
    expected = names if len(keys) == 1 else [*names, "z.png"]
    assert parsed_among(json.dumps(coco, indent=indent), expected, keys=keys).rows == expected


@pytest.mark.parametrize("count", [2, 300])
@pytest.mark.parametrize("indent", [None, 2])
def test_each_table_of_a_json_object_must_name_objects(indent, count):
    images, masks = ([f"{number}.{ending}" for number in range(count)] for ending in ("jpg", "png"))
    tables = {"images": images, "annotations": masks}
    panoptic = json.dumps(
        {key: [{"file_name": name} for name in tables[key]] for key in tables}, indent=indent
    )
    stored = images + [f"masks/{name}" for name in masks]
    with pytest.raises(ManifestError, match=r"'0.png' was not found.*key annotations.file_name=FOLDER"):
        parsed_among(panoptic, stored)
    keys = ("images.file_name", "annotations.file_name=masks")
    assert parsed_among(panoptic, stored, keys=keys).rows == stored


def test_an_object_of_many_tables_may_lack_a_file():
    clips = {str(number): [{"file_name": f"{number}/{frame}.jpg"} for frame in "ab"] for number in range(9)}
    names = [frame["file_name"] for frames in clips.values() for frame in frames]
    assert parsed_among(json.dumps(clips, indent=1), names[1:-2]).rows == names


ROWS = [{"file_name": "a/1.jpg", "kind": 0}, {"file_name": "a/grey  heron.jpg", "kind": 10}]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a/1.jpg 0 first\na/grey  heron.jpg 10\n", {"keys": ("1",), "label": "2"}),
        ("0 | a/1.jpg\n10 | a/grey  heron.jpg\n", {"keys": ("2",), "label": "1"}),
        ("file_name;Kind\na/1.jpg; 0\na/grey  heron.jpg;10\na/unlabelled.jpg;\n", {"label": "kind"}),
        ("\n".join(map(json.dumps, ROWS)), {"label": "kind"}),
        (parquet([row | {"kind": float(row["kind"])} for row in ROWS]), {"label": "kind"}),
        (json.dumps({"images": ROWS}), {"label": "images.kind"}),
        (json.dumps({"images": ROWS}, indent=1), {"keys": ("images.file_name",), "label": "images.kind"}),
    ],
    ids=range(7),
)
def test_labels_come_from_any_rows(content, options):
    parsed = parsed_among(content, NAMES, **options)
    assert parsed.keys() == {"0/1.jpg": "d/a/1.jpg", "10/grey  heron.jpg": "d/a/grey  heron.jpg"}
    assert parsed.catalog.listing("").names == ["0", "10"]


@pytest.mark.parametrize(
    ("options", "folder"), [({"label": "2-"}, "big cat"), ({"label": "2", "separator": "space"}, "big")]
)
def test_a_flag_settles_where_a_label_ends(options, folder):
    assert parsed_among("a/1.jpg big cat\n", NAMES, keys=("1",), **options).rows == [f"{folder}/1.jpg"]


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


def keep_as_before_revisions(objects, folder):
    finish = BlockWriter.finish
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain_list, "has_separator", lambda name: False)
        patch.setattr(
            BlockWriter,
            "finish",
            lambda self, header: finish(self, {part: header[part] for part in ("contents", "summary")}),
        )
        Parsed(objects, folder)
    (path,) = folder.iterdir()
    return path


def test_an_older_catalog_is_used_unless_it_may_have_columns_for_names(tmp_path):
    sound = {"d/m": "a.jpg\n", "d/a.jpg": ""}
    path = keep_as_before_revisions(sound, tmp_path / "sound")
    inode = path.stat().st_ino
    assert Parsed(sound, path.parent).rows == ["a.jpg"]
    assert path.stat().st_ino == inode

    misread = {"d/m": "a.jpg\na.jpg 0\n", "d/a.jpg": ""}
    path = keep_as_before_revisions(misread, tmp_path / "misread")
    with pytest.raises(ManifestError, match="--manifest-key 1"):
        Parsed(misread, path.parent)
