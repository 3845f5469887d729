"""The records that outlive a server."""

import os

from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.ipc.heap import RecordHeap
from tests.support import MiB, random_bytes

STEPS = st.sampled_from(["remove", "restart"]) | st.integers(0, 700) | st.just(MiB)


@given(st.lists(STEPS, max_size=40), st.randoms())
def test_a_heap_agrees_with_a_model_and_never_repeats_an_id(steps, chance):
    descriptor = os.memfd_create("heap")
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
