"""The disk cache's direct I/O takes any offset and length, although the kernel wants whole pages."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.cache.disk import direct
from s3mountfs.cache.disk.files import PAGE, OpenFile
from tests.support import random_bytes
from tests.support.helpers import digest

SIZES = st.one_of(
    st.integers(0, 6 * PAGE),
    st.builds(lambda pages, off: pages * PAGE + off, st.integers(1, 9), st.integers(-1, 1)),
)


@settings(max_examples=80)
@given(
    writes=st.lists(st.tuples(st.none() | SIZES, st.lists(SIZES, min_size=1, max_size=4)), max_size=4),
    reads=st.lists(st.tuples(SIZES, SIZES), min_size=1, max_size=4),
)
def test_unaligned_writes_and_reads_agree_with_a_model(tmp_path, writes, reads):
    path, model = tmp_path / "segment", bytearray()
    file = OpenFile(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(direct, "_STAGE", 4 * PAGE)
        patch.setattr(direct, "_SMALLEST_WRITE", PAGE // 2)
        writer, reader = direct.DirectWriter(), direct.DirectReader(path)
        for number, (place, sizes) in enumerate(writes):
            offset = len(model) if place is None else min(place, len(model))
            pieces = [random_bytes(size, f"{number}.{index}") for index, size in enumerate(sizes)]
            writer.write(file, pieces, offset)
            model[offset : offset + sum(sizes)] = b"".join(pieces)
            for start, size in [*reads, (offset, sum(sizes))]:
                assert digest(reader.read(size, start)) == digest(model[start : start + size])
    assert digest(path.read_bytes()) == digest(model)
