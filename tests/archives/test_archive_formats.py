"""The tar and zip parsers, the index and the member readers, without a mount."""

import gzip
import io
import random
import struct
import subprocess
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.archives.entries import Kind, Record
from s3mountfs.archives.formats.tar import tar_items
from s3mountfs.archives.formats.zip import zip_items
from s3mountfs.archives.formats.zip_member import CheckedMembers, ZipMember
from s3mountfs.archives.index import Index, pack
from s3mountfs.archives.names import archive_for, folder_for, is_archive_name
from s3mountfs.archives.tree import Tree
from s3mountfs.errors import ArchiveError
from s3mountfs.model import ReadRange, join
from tests.archives.samples import Link, flip, make_tar, make_zip, misdeclare, windows_zip
from tests.support import KiB, MiB, random_bytes
from tests.support.tree_model import expected_tree, files_in

TAR_FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]
FILES = {f"d/{number}.bin": random_bytes(700 * number, number) for number in range(5)}


class Opened:
    def __init__(self, data: bytes, parse=tar_items) -> None:
        self.data = data
        self.index = Index(object(), pack(Tree(parse(io.BytesIO(data), len(data)))))
        self.bytes_read = 0
        self.checked = CheckedMembers()

    def open(self, path: str) -> ReadRange:
        member = self.index.lookup(path)

        def read_object(start: int, stop: int) -> list[bytes]:
            assert member.span[0] <= start <= stop <= member.span[1] <= len(self.data)
            self.bytes_read += stop - start
            return [self.data[start:stop]]

        return (
            member.open(read_object, self.checked)
            if isinstance(member, ZipMember)
            else member.open(read_object)
        )

    def read(self, path: str) -> bytes:
        return b"".join(self.open(path)(0, self.index.lookup(path).size))

    def paths(self, folder: str = "") -> Iterator[str]:
        listing = self.index.list(folder)
        assert list(listing.names) == sorted(listing.names)
        for name in listing.names:
            yield from self.paths(join(folder, name)) if name in listing.folders else [join(folder, name)]

    def files(self) -> dict[str, bytes]:
        return {path: self.read(path) for path in self.paths()}


def unzip(data: bytes) -> Opened:
    return Opened(data, zip_items)


names = st.text("ab-. é\n中", min_size=1, max_size=3).filter(lambda name: name not in (".", ".."))
trees = st.dictionaries(st.lists(names, min_size=1, max_size=3).map("/".join), st.binary(max_size=600))


@given(trees, st.sampled_from(TAR_FORMATS), st.sampled_from(METHODS))
def test_members_round_trip(files, tar_format, method):
    visible = files_in(expected_tree(files))
    assert Opened(make_tar(files, tar_format)).files() == visible
    assert unzip(make_zip(files, method)).files() == visible


@given(
    st.sets(st.lists(st.sampled_from(["a", ".tar", ".zip", ".d", "."]), min_size=1, max_size=4).map("".join))
)
def test_archives_get_distinct_folders_that_hide_no_real_name(real):
    tests = real.__contains__, real.__contains__
    folders = {
        name: folder for name in real if is_archive_name(name) and (folder := folder_for(name, *tests))
    }
    assert not real & set(folders.values())
    assert all(archive_for(folder, *tests) == name for name, folder in folders.items())


@pytest.mark.parametrize("tar_format", TAR_FORMATS[1:])
def test_long_dotted_absolute_and_repeated_names(tar_format):
    long = "/".join(["n" * 200] * 3)
    members = [("./", None), ("./a", b"old"), (long, b"long"), ("/etc/b", b"b"), ("a", b"new"), ("e", None)]
    opened = Opened(make_tar([*members, ("caf\udce9", b"latin")], tar_format))
    assert opened.files() == {"a": b"new", long: b"long", "etc/b": b"b", "caf\udce9": b"latin"}
    assert opened.index.list("e").names == []
    assert not opened.index.warning


def test_links_show_their_targets():
    members = [
        ("early", Link("d/f")),
        ("d/f", b"first"),
        ("hard", Link("./d/f", tarfile.LNKTYPE)),
        ("d/f", b"second"),
        ("d/up", Link("../hard")),
        ("x/alias", Link("../d")),
        ("through", Link("x/alias/../early")),
    ]
    seconds = dict.fromkeys(["early", "d/f", "x/alias/f", "through"], b"second")
    assert Opened(make_tar(members)).files() == seconds | dict.fromkeys(
        ["hard", "d/up", "x/alias/up"], b"first"
    )
    assert unzip(make_zip({"d/f": b"f", "l": Link("d/f"), "out": Link("../f")})).files() == {
        "d/f": b"f",
        "l": b"f",
    }


@pytest.mark.parametrize(
    "bad",
    [
        {"d/" * 2048 + "f": b"x"},
        {"l": Link("/d/f")},
        {"d/l": Link("../../d/f")},
        {"l": Link("../d/f", tarfile.LNKTYPE)},
        {"l": Link("missing")},
        {"l": Link("m"), "m": Link("l")},
        {"d/l": Link("..")},
        {"l": Link(".")},
        {"pipe": Link("", tarfile.FIFOTYPE)},
        {"d": Link("/tmp")},
    ],
)
def test_what_leads_outside_or_loops_is_left_out_with_a_warning(bad):
    opened = Opened(make_tar({**bad, "d/f": b"good"}))
    assert opened.files() == {"d/f": b"good"}
    assert opened.index.warning.startswith("left out")


def test_what_extraction_would_refuse_gets_an_escaped_name_and_can_be_linked_to():
    files = {"../out": b"1", "d/../../out": b"2", "n" * 256: b"3"}
    links = {"soft": Link("n" * 256), "hard": Link("n" * 256, tarfile.LNKTYPE)}
    assert Opened(make_tar(files | links)).files() == files_in(expected_tree(files)) | dict.fromkeys(
        links, b"3"
    )


@given(
    st.dictionaries(
        st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join),
        st.just(b"f")
        | st.lists(st.sampled_from(["a", "b", "c", "..", "."]), max_size=4).map("/".join).map(Link),
    )
)
def test_any_tangle_of_links_gives_a_finite_tree(members):
    assert set(Opened(make_tar(members)).files().values()) <= {b"f"}


@pytest.mark.parametrize("flags", [["--format=gnu"], ["--format=pax"], ["--blocking-factor=256"]])
def test_sparse_files_and_large_records_from_gnu_tar(tmp_path, flags):
    with (tmp_path / "holes").open("wb") as file:
        for offset in (70_000, 300_000):
            file.seek(offset)
            file.write(random_bytes(5000, offset))
        file.truncate(500_000)
    expected = (tmp_path / "holes").read_bytes()
    opened = Opened(subprocess.check_output(["tar", "-cSf", "-", *flags, "holes"], cwd=tmp_path))
    assert opened.files() == {"holes": expected}
    for start in range(0, 450_000, 36_001):
        assert b"".join(opened.open("holes")(start, start + 50_000)) == expected[start : start + 50_000]


@pytest.mark.parametrize(
    ("factor", "size"), [(1, 1), (32, 1), (126, 1), (64, 130 * KiB), (2048, 4 * MiB), (8192, 1)]
)
def test_padding_to_a_blocking_factor_is_not_damage(tmp_path, factor, size):
    (tmp_path / "f").write_bytes(content := random_bytes(size))
    data = subprocess.check_output(["tar", "-cf", "-", f"--blocking-factor={factor}", "f"], cwd=tmp_path)
    assert Opened(data).files() == {"f": content}
    with pytest.raises(ArchiveError):
        Opened(flip(data, len(data) - 1))


@pytest.mark.parametrize(
    "script",
    ["tar --incremental -cf all.tar d e", "tar -cf all.tar d; tar -cf e.tar e; tar -Af all.tar e.tar"],
)
def test_incremental_and_concatenated_tars(tmp_path, script):
    files = {"d/f": b"f", f"d/{'n' * 120}": b"long", "e/g": b"g"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    assert Opened((tmp_path / "all.tar").read_bytes()).files() == files


@pytest.mark.parametrize("tar_format", TAR_FORMATS)
def test_a_cut_tar_is_never_a_shorter_one(tar_format):
    files = FILES | {"é" * 40: b"last"}
    data = make_tar(files, tar_format)
    for length in range(0, data.index(b"last") + 1024, 128):
        with pytest.raises(ArchiveError):
            Opened(data[:length])


def test_damaged_tars_are_errors():
    data = make_tar({"a": b"a", "b": random_bytes(30_000), "c": b"c"}, tarfile.USTAR_FORMAT)
    for damaged in (
        data[:1024].ljust(len(data), b"\0"),
        data[:1024] + bytes(1024) + data[2048:],
        flip(data, 1030),
        data + data,
        bytes(MiB),
        b"text\n" * 1000,
    ):
        with pytest.raises(ArchiveError):
            Opened(damaged)


@pytest.mark.parametrize(("kind", "size"), [(tarfile.GNUTYPE_LONGNAME, 1 << 40), (tarfile.REGTYPE, -512)])
def test_absurd_tar_headers_are_refused(kind, size):
    info = tarfile.TarInfo("x")
    info.type, info.size = kind, size
    with pytest.raises(ArchiveError):
        Opened(make_tar({"a": b"a"})[:1024] + info.tobuf(tarfile.GNU_FORMAT) + bytes(1024))


def test_a_compressed_tar_is_named_as_such():
    with pytest.raises(ArchiveError, match="gzip"):
        Opened(gzip.compress(make_tar(FILES)))


def test_empty_archives():
    assert Opened(make_tar({})).files() == unzip(make_zip({})).files() == {}


def test_zip64_comments_stubs_and_streamed_zips(tmp_path, monkeypatch):
    assert unzip(b"#!/bin/sh\n" + make_zip(FILES)).files() == FILES
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    with zipfile.ZipFile(tmp_path / "64.zip", "w") as archive:
        archive.comment = b"c" * 0xFFFF
        for name, data in FILES.items():
            archive.writestr(name, data)
    data = (tmp_path / "64.zip").read_bytes()
    assert b"PK\x06\x06" in data
    assert unzip(data).files() == FILES

    class Pipe(io.BytesIO):
        def seek(self, *arguments):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("streamed", b"data")
    assert unzip(pipe.getvalue()).files() == {"streamed": b"data"}


@pytest.mark.parametrize(
    ("raw", "unicode_path", "shown"),
    [
        ("café".encode("cp437"), None, "café"),
        ("café".encode(), None, "café"),
        ("猫猫".encode("gbk"), "猫猫", "猫猫"),
        (b"win\\dows", None, "win/dows"),
        ("a\\café\\b".encode("cp437"), None, "a/café/b"),
        ("表.csv".encode("cp932"), None, "ò\\.csv"),
        ("表".encode("cp932"), None, "ò\\"),
    ],
)
def test_old_zip_name_encodings(raw, unicode_path, shown):
    info = zipfile.ZipInfo("Q" * len(raw))
    info.create_system = 0
    if unicode_path:
        body = struct.pack("<BI", 1, zlib.crc32(raw)) + unicode_path.encode()
        info.extra = struct.pack("<HH", 0x7075, len(body)) + body
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(info, b"data")
    assert unzip(buffer.getvalue().replace(info.filename.encode(), raw)).files() == {shown: b"data"}


@given(
    st.lists(
        st.text("表ソ能a.", min_size=2, max_size=4).filter(lambda name: name != ".."), min_size=1, max_size=3
    ),
    st.sampled_from("/\\"),
)
def test_names_in_a_given_code_page_come_back(parts, separator):
    data = windows_zip(separator.join(parts).encode("cp932"), b"data")
    assert Opened(data, partial(zip_items, encoding="cp932")).files() == {"/".join(parts): b"data"}
    raw = "/".join(parts).encode("cp932").decode(errors="surrogateescape")
    data = make_tar({raw: b"data"}, tarfile.GNU_FORMAT)
    assert Opened(data, partial(tar_items, encoding="cp932")).files() == {"/".join(parts): b"data"}


@pytest.mark.parametrize(("path", "is_doubtful"), [("ò/.csv", True), ("猫/é.csv", False)])
def test_an_older_index_is_doubted_only_where_it_may_have_cut_a_character(path, is_doubtful):
    packed = pack(Tree([(path, Record(Kind.ZIP, 0, 0, 0))]))
    older = packed.replace(b', "whole_characters": true', b"")
    assert Index(None, older).may_have_cut_a_character() == is_doubtful
    assert not Index(None, packed).may_have_cut_a_character()


@pytest.mark.parametrize(("make", "parse"), [(make_zip, zip_items), (make_tar, tar_items)])
def test_an_archive_of_little_but_folders_is_refused(make, parse):
    with pytest.raises(ArchiveError, match="limit of 50,000 folders"):
        Opened(make({f"{number}/{'a/' * 2000}x": b"" for number in range(40)}), parse)


def test_a_cut_zip_is_an_error_even_if_it_ends_in_an_inner_zip():
    data = make_zip({"inner.zip": make_zip({"x": b"x"}), **FILES}, zipfile.ZIP_STORED)
    for length in [*range(0, len(data), 97), len(data) - 1]:
        with pytest.raises(ArchiveError):
            unzip(data[:length])


@pytest.mark.parametrize("method", METHODS)
def test_any_flipped_byte_of_a_zip_is_harmless_or_an_error(method):
    files = {"a": b"alpha" * 9, "d/b": b"beta" * 9, "c": b"gamma"}
    data = make_zip(files, method)
    errors = 0
    for offset in range(len(data)):
        try:
            assert unzip(flip(data, offset)).files() == files, offset
        except ArchiveError:
            errors += 1
    assert errors > len(data) / 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1000, 5 * MiB])
def test_a_bad_zip_member_gives_not_even_its_first_byte(method, size):
    content = bytes(size)
    data = make_zip({"good": b"good", "bad": content}, method)
    for damaged, cause in [
        (misdeclare(data, crc=1), "CRC"),
        (misdeclare(data, size=10, crc=zlib.crc32(content[:10])), "longer"),
        (misdeclare(data, size=size + 1), "shorter"),
    ]:
        opened = unzip(damaged)
        read = opened.open("bad")
        for _ in range(2):
            with pytest.raises(ArchiveError, match=cause):
                read(0, 1)
        assert opened.read("good") == b"good"


def test_other_compression_methods_are_named():
    with pytest.raises(ArchiveError, match="bzip2"):
        unzip(make_zip({"a": b"a"}, zipfile.ZIP_BZIP2)).read("a")


@pytest.mark.parametrize("method", METHODS)
def test_a_large_member_in_any_order(method):
    content = random_bytes(12 * MiB).hex().encode() + bytes(3 * MiB + 1)
    opened = unzip(make_zip({"big": content}, method))
    chance = random.Random(0)

    def check(read: ReadRange, start: int) -> None:
        stop = min(start + 128 * KiB, len(content))
        assert b"".join(read(start, stop)) == content[start:stop]

    read = opened.open("big")
    for start in sorted(range(0, len(content), 128 * KiB), key=lambda at: at + chance.randrange(MiB)):
        check(read, start)
    assert opened.bytes_read < 2.2 * len(opened.data), "one pass to check it and one to read it"

    opened.bytes_read = 0
    read = opened.open("big")
    check(read, 0)
    assert opened.bytes_read < MiB, "a second open checks nothing again"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: check(read, start), [chance.randrange(len(content)) for _ in range(20)]))


@given(st.data())
def test_a_lookup_does_not_depend_on_those_before_it(data):
    paths = st.builds("{}{}".format, st.sampled_from(["", "d/", "d/d/", "e/"]), st.sampled_from("abc"))
    members = data.draw(st.lists(paths, unique=True))
    records = [(path, Record(Kind.TAR, 0, size, size)) for size, path in enumerate(members)]
    index = Index(None, pack(Tree(records)))
    for path in data.draw(st.lists(paths, min_size=20)):
        found = index.lookup(path)
        assert (found and found.size) == (members.index(path) if path in members else None)
