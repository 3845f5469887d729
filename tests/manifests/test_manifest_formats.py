"""The names that each format yields, without a mount."""

import gzip
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.errors import ManifestError
from s3mountfs.manifests.formats import READERS
from s3mountfs.manifests.options import FORMATS
from s3mountfs.model import ObjectRef, is_valid_name
from tests.manifests.samples import WRITERS, Parsed, as_index, parquet
from tests.support.tree_model import MARK

SAVERS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\r\n", "\n").replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\r\n", "\n").replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n") + "\n\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}
parts = st.text("ab.-+%#,;\"'{[ é日", min_size=1, max_size=4).filter(
    lambda p: is_valid_name(p) and p == p.strip()
)
paths = st.lists(parts, min_size=1, max_size=3).map("/".join)


def test_every_format_can_be_named():
    assert set(FORMATS) == set(READERS)


@settings(max_examples=200)
@given(st.lists(paths, min_size=1, max_size=8), st.sampled_from(list(WRITERS)), st.sampled_from(list(SAVERS)))
def test_names_come_back_from_every_format_however_it_is_saved(names, kind, saved):
    parsed = Parsed({"d/manifest": SAVERS[saved](WRITERS[kind](names))} | {f"d/{name}": "" for name in names})
    assert parsed.formats == [kind]
    assert parsed.rows == names


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ('{"image": "a", "n": 1}', ["image=img"], ["img/a"]),
        ('{"Image": ["a", "b"], "m": "c"}', ["image", "m=s3://bucket/d/x/"], ["a", "b", "x/c"]),
        ('{"views": [{"left": "a"}, {"left": "b"}]}', ["views.left"], ["a", "b"]),
        (
            '{"file_name": "a", "x": [{"depth_file_name": "b"}], "frame_file_names": ["c"]}',
            [],
            ["a", "b", "c"],
        ),
        ('{"source-ref": "s3://bucket/d/a", "m-ref": "s3://o/b", "x-ref": 4}', [], ["a", "_buckets/o/b"]),
        ('{"source-ref": "s3://bucket/d/a"}\n{"source-ref": null}', [], ["a"]),
        ('{"views": [{"left": "a"}]}\n{"views": []}', ["views.left"], ["a"]),
        ('[{"image": "a"}, {"image": "b"}]', ["image"], ["a", "b"]),
        ('[{"prefix": "s3://bucket/d/img-"}, "1", "2"]', [], ["img-1", "img-2"]),
        ("sep=;\nid; Image \n1; x\\a \n;\n", ["image"], ["x/a"]),
        ("Export of May\n\nid\tfile_name\n1\ta,b\n", [], ["a,b"]),
        ("file_name,label,note\n1.jpg,cat\n2.jpg\n", [], ["1.jpg", "2.jpg"]),
        ("image,mask\na,b\nc\n", ["image", "mask"], ["a", "b", "c"]),
        ('[["a.jpg", 3], ["b.jpg", 4]]', ["1"], ["a.jpg", "b.jpg"]),
        ('["a", "b"]', ["1=x/{}.jpg"], ["x/a.jpg", "x/b.jpg"]),
        ('{"id": 7}', ["id=img-{}.png"], ["img-7.png"]),
        ("2025-06-01 12:00:00   0 d/y=1_$folder$\n2025-06-01 12:00:00   1 d/y=1/a\n", [], ["y=1/a"]),
        (as_index(["a_$folder$", "b_$folder$"]).replace('$",1', '$",0', 1), [], ["b_$folder$"]),
        ("file_name,text\na,padded\0\n", [], ["a"]),
        ("file_name\na\nfile_name\nb\n", [], ["a", "b"]),
        (".\n./x\n./x/a\ns3://bucket/d/b\nx/../c\n", [], ["x", "x/a", "b", "c"]),
        ("gs://bucket/d/:\ngs://bucket/d/a\n\ngs://bucket/d/x/:\ngs://bucket/d/x/b\n", [], ["a", "x/b"]),
        ('"x/a.jpg"\n"b, ""c"".jpg"\n', [], ["x/a.jpg", 'b, "c".jpg']),
        ("[2020] talk, part 1.mp4\n", [], ["[2020] talk, part 1.mp4"]),
        (
            "2025-06-01 12:00:00          0 d/x/\n"
            "2025-06-01 12:00:00          5 d/ a \n\nTotal Objects: 2\n   Total Size: 5",
            [],
            [" a "],
        ),
        (parquet([{"file_name": "a", "blob": b"x", "s": {"b_file_names": ["b"]}}]), [], ["a", "b"]),
        (gzip.compress(parquet([{"s": {"image": "a"}}])), ["s.image"], ["a"]),
    ],
)
def test_rows_name_these_files(content, keys, expected):
    assert Parsed({"d/m": content}, keys=tuple(keys)).rows == expected


def test_patterns_expand_as_in_webdataset():
    pattern = "t-{08..10}.tar::s3://bucket/d/{a,b}/x"
    assert Parsed({}, locations=(pattern,)).rows == ["t-08.tar", "t-09.tar", "t-10.tar", "a/x", "b/x"]


def test_rows_without_a_file_and_misspelt_keys_are_reported():
    rows = '{"image": "a"}\n{"image": null}\n{"image": ""}\n'
    parsed = Parsed({"d/m": rows, "d/a": ""}, keys=("image",))
    assert parsed.remarks == "Rows that name no file: 2 (the first is s3://bucket/d/m, line 2)."
    with pytest.raises(ManifestError, match="no row has a field 'msak'"):
        Parsed({"d/m": rows}, keys=("image", "msak"))


@pytest.mark.parametrize(
    ("name", "key", "path"),
    [("a", "d/lists/a", "lists/a"), ("a", "d/a", "a"), ("d/a", "d/a", "a"), ("../x/a", "d/x/a", "x/a")],
)
def test_the_store_decides_where_relative_names_start(name, key, path):
    assert Parsed({"d/lists/m": name, key: ""}).keys() == {path: key}


@pytest.mark.parametrize(
    ("names", "layout", "keys"),
    [
        ({"s/t": ["f.1"]}, "folder", {"rgb/s/t/f.1.jpg": "d/rgb/s/t/f.1.jpg"}),
        (
            {"rgb": {".": ["x"], "owl": ["y"]}},
            "folder",
            {"rgb/x.jpg": "d/rgb/x.jpg", "rgb/owl/y.jpg": "d/rgb/owl/y.jpg"},
        ),
        ({"/s": ["f"]}, "folder", {"rgb/s/f.jpg": "d/rgb/s/f.jpg"}),
        ({"h/s___001___": ["f"]}, "bucket-root", {"h/rgb/s/f.jpg": "h/rgb/s/f.jpg"}),
        ({"h/.": ["f"]}, "bucket-root", {"h/rgb/f.jpg": "h/rgb/./f.jpg"}),
        ({"d/s": ["f"], "d/.": ["g"]}, "b", {"rgb/s/f.jpg": "d/rgb/s/f.jpg", "rgb/g.jpg": "d/rgb/g.jpg"}),
        ({"h/s": ["f"]}, "base-folder", {"rgb/s/f.jpg": "d/rgb/s/f.jpg"}),
        ({"h/s": ["f"]}, "base-folder", {"h/rgb/s/f.jpg": "d/h/rgb/s/f.jpg"}),
    ],
)
def test_imaginaire_layouts_are_found_by_probing(names, layout, keys):
    manifests = {"d/all_filenames.json": json.dumps(names), "d/metadata.json": '{"rgb": "jpg"}'}
    parsed = Parsed(manifests | dict.fromkeys(keys.values(), ""))
    assert parsed.keys() == keys
    assert f"Layout {layout}" in parsed.remarks


def test_an_imaginaire_layout_that_is_not_found_can_be_named():
    manifests = {"d/all_filenames.json": '{"h/s": ["f"]}', "d/metadata.json": '{"rgb": "jpg"}'}
    with pytest.raises(ManifestError, match=r"s3://bucket/h/rgb/s/f\.jpg.*--manifest-layout"):
        Parsed(manifests)
    both = tuple(f"s3://bucket/{key}" for key in manifests)
    assert Parsed(manifests, layout="bucket-root", locations=both).rows == ["h/rgb/s/f.jpg"]


@pytest.mark.parametrize("kind", ["aws-ls", "inventory"])
def test_a_listing_of_a_bucket_shows_a_file_beside_a_folder_of_its_name(kind):
    sizes = {"model": 5, "model/weights": 1, "marker": 0, "marker/a": 1}
    report = {"sourceBucket": "bucket", "destinationBucket": "bucket", "fileFormat": "CSV"}
    report |= {"fileSchema": "Bucket, Key, Size", "files": [{"key": "part"}]}
    listing = "".join(f"2025-06-01 12:00:00 {size:10} d/{name}\n" for name, size in sizes.items())
    part = "".join(f'"bucket","d/{name}","{size}"\n' for name, size in sizes.items())
    parsed = Parsed({"m": listing * 2 if kind == "aws-ls" else json.dumps(report), "part": part})
    assert list(parsed.walk()) == ["marker/a", "model/weights", f"{MARK}file=model"]
    assert parsed.catalog.find(f"{MARK}file=model").ref.key == "d/model"


@settings(max_examples=40)
@given(
    st.lists(st.text('N\\"aI-', max_size=6) | st.sampled_from(["NaN", "Infinity"]), max_size=6),
    st.integers(0, 40),
    st.sampled_from([None, 1]),
)
def test_nan_is_taken_in_any_json_and_left_alone_in_strings(texts, padding, indent):
    """The padding moves the place where a long line is cut."""
    rows = [{"x": [math.nan, text, -math.inf], "file_name": "NaN.jpg", "y": text} for text in [*texts, ""]]
    rows[0] = {"padding": "p" * (65_536 - 60 + padding), **rows[0]}
    for document in (rows, {"images": rows}):
        assert Parsed({"d/m": json.dumps(document, indent=indent)}, format="json").rows == ["NaN.jpg"] * len(
            rows
        )


def test_a_parquet_inventory():
    report = {
        "sourceBucket": "bucket",
        "destinationBucket": "arn:aws:s3:::bucket",
        "fileFormat": "Parquet",
        "fileSchema": "message s3.inventory { }",
        "files": [{"key": "part"}],
    }
    part = parquet([{"key": "d/a+b", "size": 7, "is_latest": True}, {"key": "d/c", "is_latest": False}])
    assert Parsed({"manifest.json": json.dumps(report), "part": part}).rows == ["a+b"]


def test_the_rewritten_copy_has_every_row_with_its_urls_replaced():
    rows = [{"urls": [f"https://host/{number}.JPG?a=b", None], "text": "é" * 500} for number in range(300)]
    parsed = Parsed({"d/x/t.jsonl": "\n".join(map(json.dumps, rows))}, url_keys=("urls",))
    copy = parsed.catalog.copy("x/t.local.jsonl")
    read = copy.derived.open(None)
    text = b"".join(
        b"".join(read(start, min(start + 99_999, copy.size))) for start in range(0, copy.size, 99_999)
    )
    for row, rewritten in zip(rows, map(json.loads, text.splitlines()), strict=True):
        path = rewritten["urls"][0]
        assert rewritten == row | {"urls": [path, None]}
        assert path.endswith(".JPG")
        assert parsed.catalog.find(path.removeprefix("/mnt/")).ref == ObjectRef("", row["urls"][0])
