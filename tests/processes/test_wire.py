"""The kernel's protocol as bytes: against linux/fuse.h, and against a plain decoder."""

import errno
import struct
import subprocess
from stat import S_IFDIR, S_IFREG

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.fuse import wire

U64, U32 = st.integers(0, 2**64 - 1), st.integers(0, 2**32 - 1)
NAMES = st.binary(min_size=1, max_size=255)
OURS_ALONE = {"KERNEL_MINOR_VERSION", "OLDEST_MINOR_VERSION", "LARGEST_READ", "EXPIRE_ONLY"}
ATTR = ["ino", "size", "blocks", "atime", "mtime", "ctime", "mode", "nlink", "uid", "gid", "blksize"]
LAYOUTS = {
    "IN_HEADER": ("in_header", ["len", "opcode", "unique", "nodeid", "pid"]),
    "OUT_HEADER": ("out_header", ["len", "error", "unique"]),
    "INIT_OUT": (
        "init_out",
        [
            "major",
            "minor",
            "max_readahead",
            "flags",
            "max_background",
            "congestion_threshold",
            "max_write",
            "time_gran",
            "max_pages",
        ],
    ),
    "READ_IN": ("read_in", ["fh", "offset", "size"]),
    "BATCH_FORGET_IN": ("batch_forget_in", ["count"]),
    "FORGET_ONE": ("forget_one", ["nodeid", "nlookup"]),
    "GETXATTR_IN": ("getxattr_in", ["size"]),
    "GETXATTR_OUT": ("getxattr_out", ["size"]),
    "OPEN_OUT": ("open_out", ["fh", "open_flags"]),
    "STATFS_OUT": ("kstatfs", ["blocks", "bfree", "bavail", "files", "ffree", "bsize", "namelen", "frsize"]),
    "ATTR_OUT": ("attr_out", ["attr_valid", "attr_valid_nsec", *(f"attr.{name}" for name in ATTR)]),
    "ENTRY_OUT": (
        "entry_out",
        [
            *["nodeid", "entry_valid", "attr_valid", "entry_valid_nsec", "attr_valid_nsec"],
            *(f"attr.{n}" for n in ATTR),
        ],
    ),
    "DIRENT": ("dirent", ["ino", "off", "namelen", "type"]),
    "NOTIFY_STORE_OUT": ("notify_store_out", ["nodeid", "offset", "size"]),
    "NOTIFY_INVAL_INODE_OUT": ("notify_inval_inode_out", ["ino", "off", "len"]),
}


def run_c(folder, statements):
    source = (
        f"#include <stdio.h>\n#include <stddef.h>\n#include <linux/fuse.h>\nint main(void) {{{statements}}}"
    )
    subprocess.run(
        ["cc", "-xc", "-", "-o", folder / "probe"], input=source, text=True, check=True, timeout=60
    )
    return subprocess.check_output([folder / "probe"], timeout=60)


def test_the_constants_are_those_of_the_header(tmp_path):
    ours = {
        name: value
        for name, value in vars(wire).items()
        if isinstance(value, int) and not name.startswith("_") and name not in OURS_ALONE
    }
    names = (name if name.startswith("FOPEN_") else f"FUSE_{name}" for name in ours)
    printed = run_c(tmp_path, "".join(f'printf("%ld ", (long) {name});' for name in names))
    assert dict(zip(ours, map(int, printed.split()), strict=True)) == ours
    assert len(ours) > 30


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_field_is_where_the_header_has_it(tmp_path, name):
    """Both sides fill the fields with 1, 2, 3 and so on."""
    kind, fields = LAYOUTS[name]
    assignments = "".join(f"value.{field} = {number};" for number, field in enumerate(fields, 1))
    theirs = run_c(
        tmp_path, f"static struct fuse_{kind} value; {assignments} fwrite(&value, sizeof value, 1, stdout);"
    )
    assert getattr(wire, name).pack(*range(1, len(fields) + 1)) == theirs


def test_the_structures_that_are_read_in_part_start_as_expected(tmp_path):
    offsets = ["init_in, flags", "forget_in, nlookup", "interrupt_in, unique", "release_in, fh"]
    printed = run_c(
        tmp_path,
        "".join(f'printf("%zu ", offsetof(struct fuse_{field}));' for field in offsets)
        + 'printf("%zu", sizeof(struct fuse_notify_inval_entry_out));',
    )
    assert list(map(int, printed.split())) == [
        wire.INIT_IN.size - 4,
        0,
        0,
        0,
        wire.NOTIFY_INVAL_ENTRY_OUT.size,
    ]


@given(U64, st.binary(max_size=200), st.sampled_from([errno.ENOENT, errno.EIO]))
def test_a_reply_states_its_own_length(request_id, body, number):
    assert wire.reply(request_id, body) == struct.pack("=IiQ", 16 + len(body), 0, request_id) + body
    assert wire.reply_header(request_id, len(body)) + body == wire.reply(request_id, body)
    assert struct.unpack("=IiQ", wire.error(request_id, number)) == (16, -number, request_id)


@given(U64, NAMES)
def test_a_notification_states_its_own_length(node, name):
    for message in (
        wire.store(node, len(name)) + name,
        wire.expire_attributes(node),
        wire.expire_entry(node, name),
    ):
        length, code, request_id, subject = struct.unpack_from("=IiQQ", message)
        assert (length, code > 0, request_id, subject) == (len(message), True, 0, node)


@given(st.lists(st.tuples(U64, U64, st.sampled_from([S_IFDIR | 0o555, S_IFREG]), NAMES), max_size=10))
def test_directory_entries_read_back(entries):
    data, found = b"".join(wire.dirent(*entry) for entry in entries), []
    while data:
        number, offset, length, kind = struct.unpack_from("=QQII", data)
        found.append((number, offset, {4: S_IFDIR | 0o555, 8: S_IFREG}[kind], data[24 : 24 + length]))
        data = data[(24 + length + 7) // 8 * 8 :]
    assert found == entries


@given(st.lists(st.tuples(U64, U64), max_size=20), st.binary(max_size=40))
def test_a_batch_of_forgets_ends_at_its_count(forgets, rest):
    body = struct.pack("=II", len(forgets), 0) + b"".join(struct.pack("=QQ", *each) for each in forgets)
    assert list(wire.forgotten(body + rest)) == forgets


@given(st.integers(0, 60), U32, U32, st.binary(max_size=48))
def test_the_handshake_asks_for_nothing_that_the_kernel_has_not_offered(
    minor, read_ahead, flags, newer_fields
):
    answer = wire.negotiate(struct.pack("=IIII", 7, minor, read_ahead, flags) + newer_fields, 256, 1 << 20)
    if minor < 27:
        assert answer is None
        return
    major, agreed_minor, agreed_read_ahead, agreed_flags = struct.unpack_from("=IIII", answer)
    assert (major, agreed_minor, agreed_read_ahead) == (7, min(minor, 31), min(read_ahead, 1 << 20))
    assert agreed_flags & ~flags == 0
    assert agreed_flags & wire.DO_READDIRPLUS == flags & wire.DO_READDIRPLUS
