"""libfuse 3.10, which Ubuntu 22.04 ships, names some of its functions differently."""

from pathlib import Path

from tests.support import MiB, random_bytes, read_tree

LIBRARY = Path(__file__).parents[2] / ".tools/old-libfuse/lib/libfuse3.so.3"


def test_it_mounts_reads_and_refreshes(s3, mount, cli):
    assert LIBRARY.exists(), "`make real-tools` installs it"
    objects = {"folder/small": b"old", "large": random_bytes(5 * MiB)}
    s3.put_many(objects)
    mounted = mount(driver="fusepy", env={"FUSE_LIBRARY_PATH": str(LIBRARY)})
    (server,) = (process["pid"] for process in mounted.stats()["processes"] if process["role"] == "server")
    assert "libfuse3.so.3.10" in Path(f"/proc/{server}/maps").read_text()
    assert read_tree(mounted.path) == objects
    s3.put("folder/small", b"longer")
    cli("refresh", mounted.path, check=True)
    assert (mounted / "folder/small").read_bytes() == b"longer"
