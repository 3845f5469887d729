"""What the parsers refuse, and how they say so, without a mount."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.errors import ManifestError
from s3mountfs.manifests import limits
from s3mountfs.manifests.options import FORMATS
from s3mountfs.model import is_valid_name
from tests.manifests.samples import WRITERS, Parsed, as_index, parquet, parsed_among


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
