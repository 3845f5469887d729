"""The disk cache's direct I/O takes any offset and length, although the kernel wants whole pages."""

import mmap
import os
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.cache.disk import DiskCache, direct
from s3mountfs.cache.disk.files import PAGE, OpenFile
from tests.support import MiB, random_bytes
from tests.support.disk import ENDPOINT, chunks, fill, hits
from tests.support.helpers import digest

SIZES = st.one_of(
    st.integers(0, 6 * PAGE),
    st.builds(lambda pages, off: pages * PAGE + off, st.integers(1, 9), st.integers(-1, 1)),
)


def on_a_page(data: bytes) -> memoryview:
    memory = memoryview(mmap.mmap(-1, len(data) + 1))[: len(data)]
    memory[:] = data
    return memory


@settings(max_examples=80)
@given(
    writes=st.lists(st.tuples(st.none() | SIZES, st.lists(SIZES, min_size=1, max_size=4)), max_size=4),
    whole=st.booleans(),
    reads=st.lists(st.tuples(SIZES, SIZES), min_size=1, max_size=4),
)
def test_unaligned_writes_and_reads_agree_with_a_model(tmp_path, writes, whole, reads):
    path, model = tmp_path / "segment", bytearray()
    file = OpenFile(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(direct, "_STAGING_SIZE", 4 * PAGE)
        patch.setattr(direct, "SMALLEST_WRITE", PAGE // 2)
        patch.setattr(direct, "_SCRATCH_SIZE", 4 * PAGE)
        patch.setattr(direct, "_scratch", direct._Scratch())
        writer, reader = direct.DirectWriter(), direct.DirectReader(path)
        for number, (place, sizes) in enumerate(writes):
            offset = len(model) if place is None else min(place, len(model))
            pieces = [random_bytes(size, f"{number}.{index}") for index, size in enumerate(sizes)]
            if whole:  # Only such writes are direct.
                offset -= offset % PAGE
                pieces.append(bytes(-sum(sizes) % PAGE))
            writer.write(file, [on_a_page(piece) if len(piece) % 3 else piece for piece in pieces], offset)
            model[offset : offset + sum(map(len, pieces))] = b"".join(pieces)
            for start, size in [*reads, (offset, sum(sizes))]:
                assert digest(reader.read(size, start)) == digest(model[start : start + size])
    assert digest(path.read_bytes()) == digest(model)


def test_large_aligned_chunks_reach_the_disk_in_one_call_without_a_copy(tmp_path, monkeypatch):
    data = [each._replace(data=on_a_page(each.data)) for each in chunks(3, MiB)]
    calls, pwritev = [], os.pwritev

    def record(fd, pieces, offset):
        calls.append([piece.obj for piece in pieces if len(piece) == MiB])
        return pwritev(fd, pieces, offset)

    monkeypatch.setattr(os, "pwritev", record)
    with closing(DiskCache(tmp_path, 1024 * MiB, ENDPOINT)) as cache:
        assert fill(cache, data) == hits(cache, data) == 3
    assert [each.data.obj for each in data] in calls
