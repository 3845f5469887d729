"""The parser of LIST replies, whose quick path is a regular expression, against a real XML parser."""

from datetime import UTC, datetime
from urllib.parse import quote_plus, unquote_plus
from xml.dom import minidom
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.store.backend import Page
from s3mountfs.store.failures import Transient
from s3mountfs.store.s3.pages import _parse_usual, parse_page

LOOKALIKE = (
    "<Contents><Key>ghost</Key><LastModified>2020-01-01T00:00:00Z</LastModified>"
    '<ETag>"0"</ETag><Size>1</Size></Contents>'
)
PLAIN_KEYS = st.text("ab/ +%41.>'\"\n\t", min_size=1, max_size=8)
ODD_KEYS = st.text("a/<&\ré日]>", min_size=1, max_size=8) | st.just(LOOKALIKE)
OPTIONAL_FIELDS = (
    ("", "<ChecksumAlgorithm>CRC32</ChecksumAlgorithm><ChecksumType>FULL_OBJECT</ChecksumType>"),
    ("", "<Owner><ID>1</ID><DisplayName>a &amp; b</DisplayName></Owner>"),
    ("", "<StorageClass>STANDARD</StorageClass>", "<StorageClass>GLACIER</StorageClass>"),
)
ASIDES = (
    f"<!--{LOOKALIKE}-->",
    f"<?note {LOOKALIKE}?>",
    f"<![CDATA[{LOOKALIKE}]]>",
    f"<Note>{LOOKALIKE}</Note>",
)


@st.composite
def replies(draw):
    """Half are as S3 writes them. The others take XML's liberties here and there."""
    is_usual, is_encoded = draw(st.booleans()), draw(st.booleans())

    def sometimes():
        return not is_usual and draw(st.integers(0, 3)) == 0

    def name():
        text = draw(ODD_KEYS if sometimes() else PLAIN_KEYS)
        return quote_plus(text, safe="/") if is_encoded else escape(text)

    def contents():
        quote = draw(st.sampled_from(['"', "&quot;", "&#34;"]))
        checksum, owner, storage_class = (draw(st.sampled_from(choices)) for choices in OPTIONAL_FIELDS)
        modified = datetime.fromtimestamp(draw(st.integers(0, 2**32)), UTC)
        fields = [
            f"<Key>{name()}</Key>",
            f"<LastModified>{modified:%FT%T}.000Z</LastModified>",
            f"<ETag>{quote}{draw(st.text('0f-', min_size=1, max_size=4))}{quote}</ETag>",
            *(checksum, f"<Size>{draw(st.integers(0, 2**42))}</Size>", owner, storage_class),
        ]
        gap = "\n " if sometimes() else ""
        return f"<Contents>{gap.join(draw(st.permutations(fields)) if sometimes() else fields)}</Contents>"

    parts = [contents() for _ in range(draw(st.integers(0, 4)))]
    parts += [
        f"<CommonPrefixes><Prefix>{name()}</Prefix></CommonPrefixes>" for _ in range(draw(st.integers(0, 2)))
    ]
    if token := draw(st.sampled_from(["", "a+b%2F="])):
        parts.append(f"<NextContinuationToken>{token}</NextContinuationToken>")
    parts.append(f"<IsTruncated>{'true' if token else 'false'}</IsTruncated>")
    if is_encoded:
        parts.append("<EncodingType>url</EncodingType>")
    if sometimes():
        parts.append(draw(st.sampled_from(ASIDES)))
    space = "" if sometimes() else ' xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'
    inner = "".join(draw(st.permutations(parts)))
    return f'<?xml version="1.0"?>\n<ListBucketResult{space}>{inner}</ListBucketResult>'.encode()


def by_a_real_parser(body):
    def children(parent, name):
        return [node for node in parent.childNodes if node.nodeName == name]

    def text(parent, name):
        return "".join(node.data for child in children(parent, name) for node in child.childNodes)

    root = minidom.parseString(body).documentElement
    decode = unquote_plus if text(root, "EncodingType") == "url" else str
    objects = [
        (
            decode(text(item, "Key")),
            (
                int(text(item, "Size")),
                text(item, "ETag").strip('"'),
                datetime.fromisoformat(text(item, "LastModified")).timestamp(),
                text(item, "StorageClass") == "GLACIER",
                "",
            ),
        )
        for item in children(root, "Contents")
    ]
    prefixes = [decode(text(item, "Prefix")) for item in children(root, "CommonPrefixes")]
    token = text(root, "NextContinuationToken") or None
    return Page(objects, prefixes, text(root, "IsTruncated") == "false", token)


def test_a_page_says_what_its_xml_says():
    took_quick_path = set()

    @settings(max_examples=300)
    @given(replies())
    def check(body):
        page = parse_page(body)
        assert page == by_a_real_parser(body)
        if page.objects:
            took_quick_path.add(_parse_usual(body) is not None)

    check()
    assert took_quick_path == {True, False}


@given(replies(), st.floats(0, 1, exclude_max=True))
def test_a_reply_that_is_cut_short_is_never_a_page(body, share):
    with pytest.raises(Transient):
        parse_page(body[: min(int(len(body) * share), len(body) - 1)])
