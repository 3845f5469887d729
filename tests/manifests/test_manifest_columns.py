"""Lists with more than a name on each line, against a bucket that is a dict."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.errors import ManifestError
from tests.manifests.samples import NAMES, Parsed, parsed_among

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


def test_a_row_that_looks_like_a_comment_is_mentioned_and_can_be_quoted():
    content = "a dog\t{}\n{}\t{}\n"
    plain, quoted = (
        parsed_among(content.format(NAMES[0], caption, NAMES[1]), NAMES, keys=("2",))
        for caption in ("# 1 fan", '"# 1 fan"')
    )
    assert plain.rows == NAMES[:1] and "start with #" in plain.remarks
    assert quoted.rows == NAMES and "start with #" not in quoted.remarks
