"""Lists with more than a name on each line, JSON objects and labels, against a bucket that is a dict."""

import io
import json
import re

import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.errors import ManifestError
from s3mountfs.manifests import limits
from s3mountfs.model import is_valid_name
from tests.manifests.samples import Parsed, jsonl, parquet, parsed_among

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
            'a.jpg 0\nMr.Smith at home.jpg 1\n"a.jpg (1).jpg" 2\n',
            ["1"],
            ["a.jpg", "Mr.Smith at home.jpg", "a.jpg (1).jpg"],
        ),
        ('ab 0\n"cd ef" 1\n', ["1"], ["ab", "cd ef"]),
        ("     12 READ ME\n   1234 a.jpg\n", ["2-"], ["READ ME", "a.jpg"]),
        ('"a b.jpg" 0\n', ["1"], ["a b.jpg"]),
        ('"a,b.jpg","two\nlines"\nc.jpg,x\n', ["1"], ["a,b.jpg", "c.jpg"]),
        ('a.wav|"Stray quote\nb.wav|x\n', ["1"], ["a.wav", "b.wav"]),
        ("# made by make.py\na.jpg 0\nb.jpg\n", ["1"], ["a.jpg", "b.jpg"]),
        ("Path label\na b.jpg 0\n", ["path"], ["a b.jpg"]),
        ("# path,label\na.jpg,0\n# path,label\nb.jpg,1\n", ["path"], ["a.jpg", "b.jpg"]),
        ("# path label\na.jpg 0\n", ["path"], ["a.jpg"]),
        ("# path, as exported\nlabel,path\n0,a.jpg\n", ["path"], ["a.jpg"]),
        ("7,1\n", ["1=x/{}.jpg"], ["x/7.jpg"]),
        ("Birds\nid,label\n7,1\nid,label\n8,1\n", ["id=x/{}.jpg"], ["x/7.jpg", "x/8.jpg"]),
        ("id,label\n7,1\nowl,1\n8,0\n", ["id=x/{}.jpg"], ["x/7.jpg", "x/owl.jpg", "x/8.jpg"]),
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
            "line 301: .*Give --manifest-key 1",
        ),
        ("elsewhere.jpg 0\n", {}, "line 1: 'elsewhere.jpg 0' was not found.*their column"),
        ("a/1.jpg 0\n", {"format": "list"}, "line 1: .*Give --manifest-key 1"),
        ("\n1.jpg\n2.jpg\n", {}, "line 2: '1.jpg' was not found.*--manifest-key 1=FOLDER"),
        ("s3://bucket/e/1.jpg\n", {}, "line 1: .* was not found"),
        ('[{"prefix": "s3://bucket/d/a"},\n"1.jpg"]', {}, "line 2: .*was not found.*d/a1.jpg'.*last slash"),
        ("a/1.jpg 0\n", {"keys": ("2",)}, "line 1: '0' was not found"),
        ("0 a/1.jpg\na/1.jpg\n", {"keys": ("2",)}, "line 2: the row has too few columns"),
        ("cat a/1.jpg\nbig cat a/1.jpg\n", {"keys": ("2",)}, "line 2: 'cat a/1.jpg' was not found"),
        (
            "a/1.jpg 0\na/1.jpg 0\na/1.jpg (1).jpg 0\n",
            {"keys": ("1",)},
            "line 3: .*unclear where the name ends",
        ),
        ("a/1.jpg 0\n" * 300 + "a/1.jpg,0\n", {"keys": ("1",)}, "line 301: 'a/1.jpg,0' is unlike"),
        ("x.jpg a,b\n", {"keys": ("1",)}, "line 1: .*--manifest-separator space"),
        ("a/1.jpg grey heron\n", {"keys": ("1",), "label": "2"}, "line 1: .*--manifest-label 2-"),
        ("a/1.jpg 0\n", {"keys": ("1",), "label": "class"}, ": no file has a label in 'class'"),
        ("f n s\na/1.jpg owl val\na/1.jpg  val\n", {"keys": ("f",), "label": "n"}, "line 3: .*too few cells"),
        ("file_name,n,s\na/1.jpg,0,v\nfile_name,s,n\n", {"label": "n"}, "line 3: .*in another order"),
        ("a/1.jpg,0\na/1.jpg,1a/1.jpg,0\na/1.jpg,0\n", {"keys": ("1",)}, "line 2: two rows"),
        ("a/1.jpg 0\n", {"label": "2"}, ".*give --manifest-key too"),
        ("file_name,kind\na/1.jpg,0\n", {"label": "label"}, ": no file has a label in 'label'.*'kind'"),
        ("file_name,n,N\na/1.jpg,0,1\n", {"label": "n"}, "line 1: the header repeats"),
        (f"file_name,n\na/1.jpg,{'x' * 256}\n", {"label": "n"}, "line 2: .*over 255 bytes"),
        ('{"file_names": ["a/1.jpg", "b"], "n": [1, 2]}', {"label": "n"}, "line 1: .*which go together"),
        ("2025/06/01 12:00:00    4  a/1.jpg\n      DIR  b/\n", {}, "line 2: .*recursively"),
        ('{\n"images": [{"path": "a"}]}', {}, ".*--manifest-key .*among these: 'images.path'"),
        ('{"images": [{"path": "a"}]}', {}, ".*--manifest-key .*among these: 'images.path'"),
        ('{\n"images": [{"file_name": "1.jpg"}]}', {}, "line 2: '1.jpg' was not found"),
        ('{\n"images": [{"file_name": "a/1.jpg"}],\n"more": [', {}, "line 3: this is not valid JSON"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_is_unclear_is_refused_with_its_line_and_flag(content, options, message):
    with pytest.raises(ManifestError, match=f"^s3://bucket/d/m(, )?{message}"):
        parsed_among(content, NAMES, **options)


@pytest.mark.parametrize("keys", [(), ("clip",), ("1",)])
@pytest.mark.parametrize("separator", "\t|")
@given(
    st.lists(st.sampled_from(['"Stay," she said.', '"Open', 'close"', '"Whole"', 'a "b" c', '"']), min_size=1)
)
def test_quotes_in_sentences_lose_no_row(keys, separator, sentences):
    names = [f"{number}.mp3" for number in range(len(sentences))]
    header = [] if keys == ("1",) else [(*(keys or ["file_name"]), "sentence", "votes")]
    rows = [*header, *((name, text, "2") for name, text in zip(names, sentences, strict=True))]
    assert parsed_among("\n".join(map(separator.join, rows)), names, keys=keys).rows == names


@pytest.mark.parametrize("separator", "\t,")
def test_a_cell_spans_lines_unless_it_would_take_in_a_row(separator):
    def rows(content, **options):
        return Parsed({"d/m": content.replace("~", separator)}, **options).rows

    assert rows('file_name~text\na.jpg~"A heron.\n\nAt dusk."\nb.jpg~x\n') == ["a.jpg", "b.jpg"]
    assert rows('file_name~text\na.jpg~"Open\nb.jpg~x\nc.jpg~close"\n') == ["a.jpg", "b.jpg", "c.jpg"]
    unclear = 'file_name~text\na.jpg~"Open\n\nb.jpg~x\nc.jpg~close"\n'
    with pytest.raises(ManifestError, match=r"line 4: .*--manifest-format columns.*--manifest-format csv"):
        rows(unclear)
    assert rows(unclear, format="columns") == ["a.jpg", "b.jpg", "c.jpg"]
    assert rows(unclear, format="csv") == ["a.jpg"]


CLIPS = [{"fold": 1, "clip": "a.wav", "kind": "owl"}, {"fold": 2, "clip": "b.wav", "kind": "cat"}]
CLIP_ROWS = [list(clip.values()) for clip in CLIPS]


@pytest.mark.parametrize(
    ("content", "fold", "clip", "kind"),
    [
        ("Fold,clip,kind\n1,a.wav,owl\n2,b.wav,cat\n", "fold", "clip", "kind"),
        ("1 a.wav owl\n2 b.wav cat\n", "1", "2", "3"),
        (jsonl(*CLIPS), "fold", "clip", "kind"),
        (jsonl(*CLIP_ROWS), "1", "2", "3"),
        (json.dumps(CLIPS), "fold", "clip", "kind"),
        (json.dumps(CLIP_ROWS), "1", "2", "3"),
        (parquet(CLIPS), "fold", "clip", "kind"),
        (parquet(CLIPS), "1", "2", "3"),
        *(
            (json.dumps(value, indent=indent), *(path + field for field in fields))
            for indent in (None, 1)
            for value, path, fields in [
                ({"set": {"train": CLIPS}}, "set.train.", list(CLIPS[0])),
                ({"train": CLIP_ROWS, "n": 2}, "train.", "123"),
                ({"a.wav": CLIPS[0], "b.wav": CLIPS[1]}, "*.", list(CLIPS[0])),
                ({"by": {"x": CLIP_ROWS[0], "y": CLIP_ROWS[1]}}, "by.*.", "123"),
            ]
        ),
    ],
    ids=range(16),
)
def test_a_key_means_the_same_in_every_format(content, fold, clip, kind):
    stored = ["audio/fold=1/a.wav", "audio/fold=2/b.wav", "a.wav", "b.wav"]
    template = f"audio/fold={{{fold}}}/{{{clip}}}"
    assert parsed_among(content, stored, keys=(clip,)).rows == stored[2:]
    assert parsed_among(content, stored, keys=(template,)).rows == stored[:2]
    labelled = parsed_among(content, stored, keys=(template,), label=kind)
    assert labelled.keys() == {"owl/a.wav": f"d/{stored[0]}", "cat/b.wav": f"d/{stored[1]}"}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("value", "wrong", "key"),
    [
        ({"train": [["a.png", "owl"], ["b.png", "cat"]]}, "train", "train.1"),
        (
            {"metadata": {"size": 1}, "weight_map": {"l.0.w": "a.png", "l.1.w": "b.png"}},
            "weight_map",
            "weight_map.*",
        ),
    ],
)
def test_the_advised_key_works(value, wrong, key, indent):
    content, names = json.dumps(value, indent=indent), ["a.png", "b.png"]
    for keys in (("other",), (wrong,)):
        with pytest.raises(ManifestError, match=re.escape(key)):
            parsed_among(content, names, keys=keys)
    assert parsed_among(content, names, keys=(key,)).rows == names


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("value", [["a", "b", "c"], [["a", "b"], ["c"]], {"x": "a", "y": ["b", "c"]}])
def test_a_star_takes_all_values(value, indent):
    assert parsed_among(json.dumps({"v": value}, indent=indent), "abc", keys=("v.*",)).rows == list("abc")


def test_a_star_takes_the_values_of_a_map_in_parquet():
    file, kind = io.BytesIO(), pyarrow.map_(pyarrow.string(), pyarrow.string())
    pyarrow.parquet.write_table(
        pyarrow.table({"views": pyarrow.array([[("l", "a"), ("r", "b")]], kind)}), file
    )
    assert parsed_among(file.getvalue(), "ab", keys=("views.*",)).rows == ["a", "b"]


@pytest.mark.parametrize(
    ("write", "key"),
    [
        (lambda rows: jsonl(*rows), "image"),
        (json.dumps, "image"),
        (lambda rows: json.dumps({"data": rows}), "data.image"),
        (lambda rows: json.dumps({"data": rows}, indent=1), "data.image"),
    ],
)
def test_rows_without_the_field_are_counted(write, key):
    parsed = parsed_among(write([{"text": "hi"}] * 300 + [{"image": "a.jpg"}]), ["a.jpg"], keys=(key,))
    assert parsed.rows == ["a.jpg"]
    assert parsed.remarks.startswith("Rows that name no file: 300 ")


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
    with pytest.raises(ManifestError, match=r"\.png' was not found.*key annotations.file_name=FOLDER"):
        parsed_among(panoptic, stored)
    keys = ("images.file_name", "annotations.file_name=masks")
    assert parsed_among(panoptic, stored, keys=keys).rows == stored


def test_an_object_may_have_many_tables():
    clips = {str(number): [{"file_name": f"{number}/{frame}.jpg"} for frame in "ab"] for number in range(9)}
    names = [frame["file_name"] for frames in clips.values() for frame in frames]
    assert parsed_among(json.dumps(clips, indent=1), names).rows == names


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
        ("0.5 1.0 10", "0.5 1.0 10", "^$"),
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


def test_a_row_that_looks_like_a_comment_is_mentioned_and_can_be_quoted():
    content = "a dog\t{}\n{}\t{}\n"
    plain, quoted = (
        parsed_among(content.format(NAMES[0], caption, NAMES[1]), NAMES, keys=("2",))
        for caption in ("# 1 fan", '"# 1 fan"')
    )
    assert plain.rows == NAMES[:1] and "start with #" in plain.remarks
    assert quoted.rows == NAMES and "start with #" not in quoted.remarks


def test_one_hot_labels_are_refused():
    def rows(*labels):
        return jsonl(*({"file_name": name, "n": each} for name, each in zip(NAMES, labels, strict=True)))

    with pytest.raises(ManifestError, match="one-hot"):
        parsed_among(rows([1, 0, 0], [0, 0, 1]), NAMES, label="n")
    assert len(parsed_among(rows([0, 0, 1], [1]), NAMES, label="n").keys()) == 3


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
