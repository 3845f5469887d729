"""Faults that last for as long as the real timeouts do."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from s3mountfs.namespace.live.finder import PROBE_PAGE_SECONDS
from tests.support import KiB, MiB, faults, random_bytes, read_tree
from tests.support.helpers import digest, open_uncached

pytestmark = pytest.mark.slow

SMALL = random_bytes(300 * KiB)
LARGE = random_bytes(5 * MiB + 7)


def test_stalls_and_trickles_are_given_up(s3, mount):
    """All at once, since each takes ten seconds. Left alone, each would last for two minutes or more."""
    troubles = [
        ("HEAD", "file", faults.stall()),
        ("LIST", "", faults.stall()),
        ("LIST", "", faults.stall_body()),
        ("LIST", "", faults.trickle()),
        ("GET", "file", faults.stall()),
        ("GET", "file", faults.stall_body()),
        ("GET", "file", faults.trickle()),
    ]

    s3.put_many({f"{number}/": "" for number in range(len(troubles))})
    mounted = mount(prefetch="off", retry_deadline=30)

    def suffer(folder, kind, name, fault):
        s3.put_many({f"{folder}/file": SMALL, f"{folder}/other": SMALL})
        (mounted / folder).stat()
        time.sleep(PROBE_PAGE_SECONDS)
        with s3.inject(fault, kind=kind, key=f"{folder}/{name}", times=1) as rule:
            assert (mounted / folder / "file").stat().st_size == len(SMALL)
            assert [digest(data) for data in read_tree(mounted / folder).values()] == [digest(SMALL)] * 2
        assert rule.hits

    with ThreadPoolExecutor(len(troubles)) as pool:
        results = [pool.submit(suffer, str(number), *trouble) for number, trouble in enumerate(troubles)]
        for result in results:
            result.result(timeout=45)


def test_a_20_second_outage_is_invisible(s3, mount):
    s3.put_many({"warm/file": LARGE, "stream/file": LARGE * 4, "unseen/file": SMALL, "listed/file": ""})
    mounted = mount(prefetch="off")
    (mounted / "warm/file").read_bytes()
    for name in ("unseen", "listed"):
        (mounted / name).stat()
    with (mounted / "stream/file").open("rb") as stream, ThreadPoolExecutor() as pool:
        head = stream.read(100)
        with s3.outage():
            rest = pool.submit(stream.read)
            unseen = pool.submit((mounted / "unseen/file").read_bytes)
            listing = pool.submit(os.listdir, mounted / "listed")
            time.sleep(10)
            with open_uncached(mounted / "warm/file") as cached:
                assert digest(cached.read()) == digest(LARGE)
            time.sleep(10)
        assert digest(head + rest.result()) == digest(LARGE * 4)
        assert digest(unseen.result()) == digest(SMALL)
        assert listing.result() == ["file"]
