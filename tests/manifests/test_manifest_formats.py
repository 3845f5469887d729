"""The parsers and the catalog, without a mount."""

import gzip
import json
import math
import tempfile
from pathlib import Path

import pytest
from braceexpand import braceexpand
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.errors import ManifestError
from s3mountfs.manifests import limits
from s3mountfs.manifests.catalog import reader as catalog_module
from s3mountfs.manifests.formats import READERS
from s3mountfs.manifests.local_rows import rows_of_local_file
from s3mountfs.manifests.options import FORMATS, ManifestOptions
from s3mountfs.model import ObjectRef, is_valid_name
from tests.manifests.samples import SOURCE, WRITERS, Parsed, as_index, parquet, parsed_among
from tests.support.tree_model import MARK, expected_tree, files_in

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


@settings(max_examples=300)
@given(st.data(), st.sampled_from([*WRITERS, "imaginaire", "parquet"]), st.sampled_from([None, *FORMATS]))
def test_damaged_input_is_refused_or_stays_inside_the_tree(data, kind, forced):
    names = ["a/b.jpg", "c.png"]
    others = {"imaginaire": b'{"a": ["b"], "c/d": ["e"]}', "parquet": parquet([{"file_name": names[0]}])}
    content = bytearray(others.get(kind) or WRITERS[kind](names).encode())
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        pieces = [
            b"..",
            b"/",
            b"\\",
            b'"',
            b"\0",
            b"\xff",
            b"\n",
            b"{",
            b"]",
            b"\\u0000",
            b"\\ud800",
            b"1e999",
        ]
        content[start : start + data.draw(st.integers(0, 4))] = data.draw(st.sampled_from([b"", *pieces]))
    objects = {"d/m": bytes(content), "d/metadata.json": '{"t": "x"}'}
    try:
        parsed = Parsed(
            objects, format=forced and data.draw(st.sampled_from([forced, kind])), layout="folder"
        )
    except ManifestError as error:
        assert "s3://bucket/d/m" in str(error)
        assert "\n" not in str(error)
    else:
        assert all(is_valid_name(name) for path in parsed.walk() for name in path.split("/"))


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


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\n\n../b\n", "line 3: '../b' leads out of the source"),
        ("a\n..\\..\\b\n", "line 2: .* leads out of the source"),
        ("a\n/etc/passwd\n", "line 2: '/etc/passwd' is an absolute path"),
        ("C:\\data\\a.jpg\n", "line 1: .* is an absolute path"),
        ("s3://bucket/d/../a\n", "line 1: .* has a part that is empty"),
        ("s3://../a\n", "line 1: a bucket's name may have only"),
        ("a\n" + "b" * 256, "line 2: .* over 255 bytes"),
        ("a/" * 600 + "a", "line 1: .* limit of 1024 bytes"),
        (b"a\ncaf\xe9\n", "line 2: .* not valid UTF-8"),
        ("https://user:secret@host/a?token=secret", "line 1: this is an http.*--manifest-url-key FIELD.$"),
        ('{"file_name": "a"}\n{"file_name": "b"\n', "line 2: this is not valid JSON"),
        ('{"file_name": "a"}\n{"file_name": 7}\n', "line 2: the field 'file_name' holds 7"),
        ('{"image": "a", "text": "b"}\n', "--manifest-key .*'image', 'text'"),
        ("image,text\na.jpg,b\n", "--manifest-key .*'image', 'text'"),
        ("file_name,text\na,b\nc,d,e\n", "line 3: the row has 3 cells and the header has 2"),
        ("id,file_name\n1,a\n2;b.jpg\n", "line 3: the row has too few columns"),
        ('file_name,text\na,"b\nc,d\n', "line 3: this is not valid CSV"),
        ('[\n"a",\n"b",\n7]', "line 4: expected a name"),
        ('[\n"a",\n"b"', "line 3: this is not valid JSON"),
        ('[\n"a"]["b"]', "line 2: this is not valid JSON"),
        ("2025-06-01 12:00:00    4.7 KiB d/a\n", "line 1: .*--human-readable"),
        ("                           PRE a/\n", "line 1: .*--recursive"),
        ("2025-06-01 12:00:00          4 e/a\n", "no file is named.*outside the source: 1"),
        (as_index(["a", "b"]).rpartition("{")[0], "line 3: the index is cut short"),
        (as_index(["a", "b"]).replace('["a",1,"etag",2,0]', ""), "do not add up"),
        (as_index(["a"]).replace('"version":1', '"version":3'), "has version 3.*Upgrade"),
        (gzip.compress(b"a\nb\n")[:-5], "the gzip data is cut"),
        (parquet([{"file_name": "a"}])[:-9], "not a whole, valid Parquet file"),
        (b"\x28\xb5\x2f\xfd....", "this is zstd data"),
        ("<html><body>Not found", "not a manifest"),
        ("\n\n", "no file is named"),
        ('{"a": ' * 101 + "1" + "}" * 101, "limit of 100 levels"),
        ("[" * 100_000, "limit of 100 levels"),
        (gzip.compress(b"\n" * 50_000_000), "limit of 500 times its size"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "bytes",
)
def test_a_broken_manifest_is_refused_with_its_line_and_cause(content, message):
    with pytest.raises(ManifestError, match=f"^s3://bucket/d/m.*{message}"):
        Parsed({"d/m": content})


@pytest.mark.parametrize(
    ("limit", "content", "message"),
    [
        ("MAX_ENTRIES", "a\n" * 2000, "limit of 1,000 entries"),
        (
            "MAX_LINE",
            "file_name,x\n" + '"a\n",' * 2000,
            "line 2[0-9]+: the row that began .* lines above is longer",
        ),
        (
            "MAX_CONTAINERS",
            f'{{"file_name": "a", "x": {[[]] * 2000}}}\n' * 2,
            "line 1: .*1,000 arrays and objects",
        ),
        (
            "MAX_CONTAINERS",
            f'[\n{{"file_name": "a", "x": {[[]] * 2000}}}]',
            "line 2: .*1,000 arrays and objects",
        ),
        ("MAX_LINE", "a" * 2000, "line 1: the line is longer"),
        ("MAX_LINE", f'["{"a" * 200_000}"]', "line 1: a value is longer"),
        ("MAX_LINE", f'{{"a": "{"a" * 200_000}"}}', "line 1: a value is longer"),
        ("MAX_BYTES", "a\n" * 2000, "larger than the limit"),
        ("MAX_BYTES", gzip.compress(b"a\n" * 2000), "larger than the limit"),
    ],
    ids=range(9),
)
def test_limits_hold(monkeypatch, limit, content, message):
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(ManifestError, match=message):
        Parsed({"d/m": content})


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{0..99999999999999}.tar", "limit of 1,000,000 names"),
        ("{a,b}" * 30, "limit of 1,000,000 names"),
        ("{a,{0..999}{0..999}{0..9}}", "limit of 1,000,000 names"),
        ("{0..3.tar", "do not pair up"),
        ("../{a,b}", "leads out of the source"),
    ],
)
def test_a_bad_pattern_is_refused(pattern, message):
    with pytest.raises(ManifestError, match=message):
        Parsed({}, locations=(pattern,))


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


@pytest.mark.parametrize(
    ("names", "metadata", "message"),
    [
        ('{\n"../../s": ["f"]}', '{"rgb": "jpg"}', "all_filenames.json, line 2: .*has a part"),
        ('{"s": ["f",\n7]}', '{"rgb": "jpg"}', "line 2: expected a file's stem"),
        ('{"seg": {"s": ["f"]}}', '{"rgb": "jpg"}', "no extension for the data type 'seg'"),
        ('{"s": ["f"]}', '{"../rgb": "jpg"}', "metadata.json: .*not a folder's name"),
        ('{"s": ["f"]}', '{"rgb":\n}', "metadata.json, line 2: this is not valid JSON"),
    ],
)
def test_broken_imaginaire_manifests_are_refused(names, metadata, message):
    with pytest.raises(ManifestError, match=message):
        Parsed({"d/all_filenames.json": names, "d/metadata.json": metadata}, layout="folder")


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


@pytest.mark.parametrize(
    "content",
    [
        "a.jpg\n{} 0\n",
        '{{"file_name": {{"url": "{}"}}}}',
        '{{"file_name": "a.jpg"}}\n"{}"',
        '["a.jpg", ["{}"]]',
        "1,{}\n2,b\n",
        "2025-06-01 12:00:00   1 d/a.jpg\n{}\n",
        "2025/06/01 12:00:00   1  a.jpg\n{}\n",
        "a.jpg\n/{}\n",
    ],
)
@pytest.mark.parametrize(
    "secret",
    [
        "https://user:hunter2@host/b.jpg",
        "https://host/b.jpg?X-Amz-Date=1&sig=hunter2",
        "s3://hunter2:a/hunter2@bucket/b.jpg",
        "s3://bucket/d/b.jpg?X-Amz-Signature=hunter2",
    ],
)
def test_a_refusal_holds_no_secret(content, secret):
    with pytest.raises(ManifestError) as refusal:
        parsed_among(content.format(secret), ["a.jpg"])
    assert "hunter2" not in str(refusal.value)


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


def test_rows_of_a_local_file_keep_their_number_and_order(tmp_path):
    rows = [{"a": "./x", "b": "s3://o/y"}, {"a": None}, {"a": "/mnt/z"}, {"a": "x", "b": "https://host/u?v"}]
    (tmp_path / "rows").write_text("\n".join(map(json.dumps, rows)))
    found = rows_of_local_file(tmp_path / "rows", ManifestOptions(keys=("a=img", "b")))
    assert list(found) == [["img/x", "s3://o/y"], [], ["/mnt/z"], ["img/x", "https://host/u?v"]]


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ('{"a": "x"}', ("a=../img",), [["../img/x"]]),
        ('{"a": "x"}', ("a=s3://bucket",), [["s3://bucket/x"]]),
        ("2025-06-01 12:00:00   1 d/a\n2025-06-01 12:00:00   1 e/b\n", (), [["s3://bucket/d/a"], []]),
    ],
)
def test_rows_of_a_local_file_lead_to_the_objects_that_a_mount_would_show(tmp_path, content, keys, expected):
    (tmp_path / "rows").write_text(content)
    assert list(rows_of_local_file(tmp_path / "rows", ManifestOptions(keys=keys), SOURCE)) == expected
