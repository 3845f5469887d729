"""The records that outlive a server."""

import mmap
import os

from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.fuse.open_listings import OpenListings
from s3mountfs.ipc.heap import RecordHeap
from s3mountfs.ipc.state import memory_file
from s3mountfs.model import Listing
from tests.support import MiB, random_bytes

STEPS = st.sampled_from(["remove", "restart"]) | st.integers(0, 700) | st.just(MiB)


@given(st.lists(STEPS, max_size=40), st.randoms())
def test_a_heap_agrees_with_a_model_and_never_repeats_an_id(steps, chance):
    descriptor = memory_file("heap")
    heap, model, ended = RecordHeap(descriptor), {}, set()
    for number, step in enumerate(steps):
        if step == "restart":
            heap = RecordHeap(descriptor)
        elif step != "remove":
            record = heap.add(payload := random_bytes(step, number))
            assert record not in ended | model.keys() | {0, 1}
            model[record] = payload
        elif model:
            heap.remove(record := chance.choice(sorted(model)))
            ended.add(record)
            del model[record]
        assert {record: heap[record] for record in heap} == model
        assert not any(record in heap for record in ended)
    os.close(descriptor)


def test_handles_share_a_listing_across_a_restart_and_its_memory_ends_with_the_last():
    def pages():
        return os.fstat(descriptor).st_blocks * 512 // mmap.PAGESIZE

    descriptor, names = memory_file("listings"), [f"{number:030}" for number in range(100_000)]
    listings, empty = OpenListings(descriptor), pages()
    listings.keep(0, Listing(names, {names[1]}), request=1)
    one_copy = pages()
    for handle in range(1, 8):
        listings.keep(handle, Listing(names.copy(), {names[1]}), request=1 + handle)
    listings = OpenListings(descriptor)
    listings.keep(8, Listing(names, {names[1]}), request=9)
    assert pages() <= one_copy + 1
    for handle in range(9):
        assert listings[handle] == (names, {names[1]})
        listings.drop(handle)
    assert pages() <= empty + 4 < one_copy
    os.close(descriptor)
