"""Mounts in different partitions take nothing from each other's cache."""

from tests.archives.samples import make_tar
from tests.support import KiB, random_bytes


def test_chunks_parsed_manifests_and_archive_indexes_stay_apart(s3, mount, sandbox):
    content = s3.put("file", random_bytes(100 * KiB))
    s3.put_many({"a.tar": make_tar({"member": b"x"}), "list.txt": "file\na.tar\n"})

    def read_in(partition):
        """Whether that fetched the file, and how many manifests and indexes are kept by then."""
        s3.clear_log()
        mounted = mount(cache_partition=partition, manifest=s3.source("list.txt"), archives=True)
        assert (mounted / "file").read_bytes() == content
        assert (mounted / "a/member").read_bytes() == b"x"
        mounted.unmount()
        kept = [len(list((sandbox.cache_dir / kind).iterdir())) for kind in ("manifests", "archives")]
        return s3.bytes_sent("file") >= len(content), kept

    assert [read_in(name) for name in ("one", "two", "one")] == [
        (True, [1, 1]),
        (True, [2, 2]),
        (False, [2, 2]),
    ]
