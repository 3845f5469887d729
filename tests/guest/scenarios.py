"""What happens inside the guest. To add a scenario, write a function of the driver and list it below.

pytest would take too long to start under emulation, so asserts here need their own messages.
"""

import os
import threading
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support import FaultyS3, KiB, MiB, Sandbox, faults, random_bytes, read_tree, run_python, wait_until
from tests.support.helpers import listings_of
from tests.support.processes import is_mounted, kill_all, replace_children, report_of
from tests.support.sandbox import as_flags

DRIVERS = ("kernel", "fusepy")

PATIENCE = 180
SAMPLES = {f"train/{n % 3}/{n}.jpg": random_bytes(100 * KiB + n, seed=n) for n in range(24)}
OBJECTS = SAMPLES | {"empty": b"", "naïve name.txt": b"text", "model.bin": random_bytes(9 * MiB + 1)}

_CHECKSUM_OF_MAPPING = """
    import mmap, sys, zlib
    with open(sys.argv[1], "rb") as file:
        print(zlib.crc32(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
"""


@contextmanager
def mounted(sandbox: Sandbox, s3: FaultyS3, driver: str, **options: object) -> Iterator[Path]:
    """Mount in the background and unmount by command, as a user does."""
    assert os.geteuid() != 0, "root would not need fusermount3"
    path, log = sandbox.root / "data", sandbox.root / "log"
    with suppress(FileExistsError):  # `exist_ok` would stat it, which fails on a dead mount.
        path.mkdir()
    options |= {"endpoint_url": s3.url, "cache_dir": sandbox.cache_dir, "log_file": log}
    flags = as_flags(options | {"driver": driver})
    try:
        sandbox.cli("mount", s3.source(), path, *flags, timeout=PATIENCE, check=True)
        yield path
        sandbox.cli("unmount", path, timeout=PATIENCE, check=True)
        assert not is_mounted(path), "still mounted"
    finally:
        if log.exists():
            print(log.read_text(errors="replace")[-8000:])


def check_files(path: Path) -> None:
    found = read_tree(path)
    wrong = [name for name in found.keys() | OBJECTS.keys() if found.get(name) != OBJECTS.get(name)]
    assert not wrong, f"these differ: {wrong}"


def everyday_use(driver: str) -> None:
    with FaultyS3() as s3, Sandbox() as sandbox:
        s3.put_many(OBJECTS)
        with mounted(sandbox, s3, driver) as path:
            sizes = {
                str(file.relative_to(path)): file.stat().st_size for file in path.rglob("*") if file.is_file()
            }
            assert sizes == {name: len(data) for name, data in OBJECTS.items()}, f"listed {sizes}"

            # Before any read, so that the page faults reach the mount.
            mapped = run_python(_CHECKSUM_OF_MAPPING, path / "model.bin", timeout=PATIENCE)
            assert int(mapped) == zlib.crc32(OBJECTS["model.bin"]), "the mapped file differs"

            check_files(path)
            owner = Path(f"/proc/{report_of(path)['pid']}").stat().st_uid
            assert owner == os.getuid(), f"the mount runs as user {owner}"


def remount_from_the_disk_cache(driver: str) -> None:
    with FaultyS3() as s3, Sandbox() as sandbox:
        s3.put_many(OBJECTS)
        with mounted(sandbox, s3, driver) as path:
            check_files(path)
        fetched = s3.count("GET")
        with mounted(sandbox, s3, driver) as path:
            check_files(path)
        assert s3.count("GET") == fetched, f"{s3.count('GET') - fetched} requests after the remount"


def readers_outlive_a_child(driver: str) -> None:
    """Linux 6.1 cannot send the requests of a dead server again, so the mount has to keep them."""
    with FaultyS3() as s3, Sandbox() as sandbox, ThreadPoolExecutor() as pool:
        s3.put_many(OBJECTS | {"unlisted/a": "a"})
        with (
            mounted(sandbox, s3, driver, prefetch="off") as path,
            (path / "train/0/0.jpg").open("rb") as file,
        ):
            for name in ("unlisted", "model.bin"):
                (path / name).stat()
            s3.clear_log()
            stall = s3.inject(faults.stall(answer := threading.Event()))
            read, listing = pool.submit(file.read), pool.submit(os.listdir, path / "unlisted")
            mapped = pool.submit(run_python, _CHECKSUM_OF_MAPPING, path / "model.bin", timeout=PATIENCE)
            waited_for = {"train/0/0.jpg", "unlisted/", "model.bin"}
            wait_until(lambda: waited_for <= {request.key for request in s3.requests()}, PATIENCE)

            role = "server" if driver == "kernel" else "worker"
            replace_children(path, role, timeout=PATIENCE)
            stall.lift()
            answer.set()
            assert read.result(PATIENCE) == OBJECTS["train/0/0.jpg"], "the open file differs"
            assert listing.result(PATIENCE) == ["a"], "the listing differs"
            assert int(mapped.result(PATIENCE)) == zlib.crc32(OBJECTS["model.bin"]), "the mapped file differs"
            report = report_of(path)
            assert report["restarts"][role] and not report["errors"], report


def mount_over_a_dead_mount(driver: str) -> None:
    with FaultyS3() as s3, Sandbox() as sandbox:
        s3.put("a.txt", "hello")
        (path := sandbox.root / "data").mkdir(mode=0o755)
        flags = as_flags({"endpoint_url": s3.url, "driver": driver})
        sandbox.cli("mount", s3.source(), path, *flags, timeout=PATIENCE, check=True)
        kill_all([report_of(path)["pid"]])
        with ExitStack() as later:
            with listings_of(path, pause=0.002) as seen:
                later.enter_context(mounted(sandbox, s3, driver))
            assert () not in seen, "a reader has seen an empty folder"
            assert os.listdir(path) == ["a.txt"], "the new mount does not answer"
        assert path.stat().st_mode & 0o777 == 0o755, "the folder's mode has changed"


SCENARIOS = (everyday_use, remount_from_the_disk_cache, readers_outlive_a_child, mount_over_a_dead_mount)
