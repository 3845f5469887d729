"""Archives as folders, through real mounts."""

import errno
import gzip
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from s3mountfs import control
from tests.archives.samples import Link, flip, make_tar, make_zip, misdeclare, windows_zip
from tests.support import (
    FaultyS3,
    KiB,
    MiB,
    fails_with,
    faults,
    random_bytes,
    read_tree,
    run_python,
    wait_until,
)
from tests.support.disk import fetches
from tests.support.tree_model import MARK

FILES = {"a.bin": random_bytes(300 * KiB), "empty": b"", "sub/b c.txt": b"text", "sub/deep/é": b"deep"}
TAR, ZIP = make_tar(FILES), make_zip(FILES)


def refresh(mounted, path: str) -> None:
    list(control.call(control.find_mount(mounted.path), "refresh", path=path))


@pytest.fixture(scope="module")
def shared(module_s3, module_mount):
    """Each test keeps to a folder of its own, which it fills before it looks."""
    return module_mount(archives=True, retry_deadline=1)


@pytest.fixture
def folder(request, module_s3, shared):
    name = request.node.name

    def fill(objects: dict[str, bytes]):
        module_s3.put_many({f"{name}/{key}": data for key, data in objects.items()})
        refresh(shared, name)
        module_s3.clear_log()
        return shared / name

    return fill


def test_each_archive_is_a_file_and_a_folder(folder):
    objects = {"t.tar": TAR, "z.zip": ZIP, "UP.ZIP": ZIP, "c.tar.gz": gzip.compress(TAR), "c.tgz": b"x"}
    members = {f"{stem}/{name}": data for stem in ("t", "z", "UP") for name, data in FILES.items()}
    assert read_tree(folder(objects)) == objects | members


def test_members_open_by_name_without_a_listing(folder):
    root = folder({"t.tar": TAR, "z.zip": ZIP, "z": b"real"})
    assert (root / "t/sub/deep/é").read_bytes() == (root / "z.zip.d/sub/deep/é").read_bytes() == b"deep"
    assert (root / "t/a.bin").stat().st_size == len(FILES["a.bin"])
    for missing in ("t/nothing", "t/sub/nothing", "nothing", "t.tar.d"):
        with fails_with(errno.ENOENT):
            (root / missing).stat()


def test_a_real_name_wins_a_clash(folder):
    tar = make_tar({"from": b"tar"})
    root = folder(
        {"f": b"real", "f.tar": tar, "d/x": b"real", "d.tar": tar, "both.tar": tar, "both.zip": ZIP}
    )
    assert sorted(entry.name for entry in os.scandir(root) if entry.is_dir()) == [
        "both", "both.zip.d", "d", "d.tar.d", "f.tar.d",
    ]  # fmt: skip
    assert (root / "f").read_bytes() == (root / "d/x").read_bytes() == b"real"
    assert (
        read_tree(root / "both")
        == read_tree(root / "f.tar.d")
        == read_tree(root / "d.tar.d")
        == {"from": b"tar"}
    )
    assert read_tree(root / "both.zip.d") == FILES


def test_seeing_an_archives_folder_does_not_read_it(folder, module_s3, shared):
    root = folder({f"{number}.tar": TAR for number in range(5)})
    assert sum(path.is_dir() for path in root.iterdir()) == 5
    shared.settle()
    assert module_s3.count("GET") == 0


def test_a_zip_is_indexed_and_read_by_range(folder, module_s3, shared):
    files = {f"{number}.bin": random_bytes(200 * KiB, number) for number in range(120)}
    root = folder({"big.zip": make_zip(files, zipfile.ZIP_STORED)})
    assert sorted(os.listdir(root / "big")) == sorted(files)
    assert (root / "big/60.bin").read_bytes() == files["60.bin"]
    shared.settle()
    assert module_s3.count("GET") <= 4
    assert module_s3.bytes_sent() <= 4 * MiB


def test_parallel_readers_fetch_each_tar_once(folder, module_s3):
    files = {f"{number}.bin": random_bytes(100 * KiB, number) for number in range(60)}
    tar = make_tar(files)
    root = folder({f"{number}.tar": tar for number in range(4)})
    paths = [root / str(number) / name for name in files for number in range(4)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda path: path.read_bytes(), paths)) == [files[path.name] for path in paths]
    assert module_s3.bytes_sent() <= 1.2 * 4 * len(tar)


def test_a_walk_indexes_ahead_but_spares_cold_archives_and_hides_failures(folder, module_s3, shared):
    root = folder({"0.tar": TAR, "1.tar": TAR, "2.tar": TAR[:2000], "4.tar": TAR})
    module_s3.put(f"{root.name}/3.tar", TAR, storage_class="GLACIER_IR")
    assert len(os.listdir(root)) == 10
    assert os.listdir(root / "0") == os.listdir(root / "1")
    wait_until(lambda: module_s3.count("GET", f"{root.name}/4.tar"))
    shared.settle()
    assert not module_s3.count("GET", f"{root.name}/3.tar")
    assert root.name not in shared.log
    assert read_tree(root / "3") == FILES


def test_a_broken_archive_fails_alone_and_stays_a_file(folder, shared):
    broken = {
        "cut.tar": TAR[: 301 * KiB],
        "cut2.zip": ZIP[:-30],
        "packed.tar": gzip.compress(TAR),
        "none.zip": b"",
    }
    root = folder(broken | {"good.tar": TAR})
    for name, data in broken.items():
        with fails_with(errno.EIO):
            os.listdir(root / name[:-4])
        with fails_with(errno.EIO):
            (root / name[:-4] / "a.bin").stat()
        assert (root / name).read_bytes() == data
        assert name in shared.log
    assert read_tree(root / "good") == FILES


def test_a_bad_member_fails_however_it_is_read(folder, shared):
    stored = make_zip({"good": b"good", "bad": random_bytes(6 * MiB)}, zipfile.ZIP_STORED)
    deflated = make_zip({"bad": bytes(MiB)})
    root = folder(
        {
            "flipped.zip": flip(stored, 5 * MiB),
            "bomb.zip": misdeclare(deflated, size=100),
            "hidden.zip": misdeclare(deflated, size=0, crc=0),
        }
    )
    for name in ("flipped", "bomb", "hidden"):
        with fails_with(errno.EIO), (root / name / "bad").open("rb", buffering=0) as file:
            file.read(1)
    assert (root / "flipped/good").read_bytes() == b"good"
    assert "CRC" in shared.log


def test_a_large_deflated_member_streams_and_maps(folder):
    content = random_bytes(10 * MiB).hex().encode()
    root = folder({"z.zip": make_zip({"streamed": content, "mapped": content})})
    assert (root / "z/streamed").read_bytes() == content
    code = """
        import mmap, sys
        with open(sys.argv[1]) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            print(mapped[::-100_003].decode())
    """
    assert run_python(code, root / "z/mapped") == content[::-100_003].decode()


def test_links_stay_inside(folder, shared):
    members = {"f": b"f", "in": Link("f"), "out": Link("../secret"), "abs": Link("/secret"), "../up": b"x"}
    root = folder({"t.tar": make_tar(members), "secret": b"secret"})
    assert read_tree(root / "t") == {"f": b"f", "in": b"f", f"{MARK}dir=../up": b"x"}
    assert sorted(os.listdir(root)) == ["secret", "t", "t.tar"]
    assert "left out" in shared.log


def test_an_outage_while_indexing_is_an_error_that_passes(folder, module_s3):
    root = folder({"t.tar": TAR})
    with module_s3.inject(faults.status(500), kind="GET"), fails_with(errno.EIO):
        os.listdir(root / "t")
    wait_until(lambda: (root / "t").is_dir() and os.access(root / "t/a.bin", os.R_OK))
    assert read_tree(root / "t") == FILES


def test_an_archive_replaced_before_it_is_indexed(folder, module_s3):
    root = folder({"t.tar": TAR})
    assert (root / "t.tar").stat().st_size == len(TAR)
    module_s3.put(f"{root.name}/t.tar", make_tar({"new": b"new"}))
    assert read_tree(root / "t") == {"new": b"new"}


def test_changes_show_after_a_refresh(folder, module_s3, shared):
    root = folder({"t.tar": make_tar({"a": b"old"}), "gone.tar": TAR, "late.tar": TAR})
    assert {"t/a", "gone/a.bin", "late/a.bin"} <= read_tree(root).keys()
    module_s3.put(f"{root.name}/t.tar", make_tar({"first": b"1", "a": b"newer"}))
    refresh(shared, f"{root.name}/t")
    assert read_tree(root / "t") == {"first": b"1", "a": b"newer"}

    module_s3.put(f"{root.name}/late/real", b"real")
    module_s3.delete(f"{root.name}/gone.tar")
    refresh(shared, root.name)
    assert not (root / "gone").exists()
    assert read_tree(root / "late") == {"real": b"real"}
    assert read_tree(root / "late.tar.d") == FILES


def test_changes_show_when_the_ttl_ends(s3, mount):
    s3.put_many({"t.tar": make_tar({"a": b"old"}), "gone.tar": TAR})
    mounted = mount(archives=True, metadata_ttl=0)
    assert (mounted / "t/a").read_bytes() == b"old"
    assert read_tree(mounted / "gone") == FILES
    s3.put("t.tar", make_tar({"a": b"new"}))
    s3.delete("gone.tar")
    assert (mounted / "t/a").read_bytes() == b"new"
    assert not (mounted / "gone").exists()


def test_an_index_is_kept_until_it_is_damaged_or_outdated(s3, mount, sandbox):
    s3.put_many({"kept.tar": TAR, "damaged.tar": TAR, "replaced.tar": TAR})
    first = mount(archives=True, cache_size=0, prefetch="off")
    os.listdir(first / "damaged")
    (index,) = (sandbox.cache_dir / "archives").iterdir()
    index.write_bytes(flip(index.read_bytes(), 150))
    assert os.listdir(first / "kept") == os.listdir(first / "replaced")
    first.unmount()

    s3.put("replaced.tar", make_tar({"new": b"new"}))
    s3.clear_log()
    second = mount(archives=True, cache_size=0, prefetch="off")
    assert os.listdir(second / "kept") == os.listdir(second / "damaged") == ["a.bin", "empty", "sub"]
    assert os.listdir(second / "replaced") == ["new"]
    assert sorted(fetches(s3)) == ["damaged.tar", "replaced.tar"]
    assert len(list(index.parent.iterdir())) == 3
    assert read_tree(second / "kept") == FILES


def test_two_stores_share_no_index_even_if_their_etags_agree(s3, mount, sandbox):
    with FaultyS3() as other:
        for server, name in ((s3, "first"), (other, "second")):
            server.put("t.tar", make_tar({name: b"data"}))
            server.objects["t.tar"] = server.objects["t.tar"]._replace(etag='"1"')
            assert read_tree(mount(server=server, archives=True) / "t") == {name: b"data"}
    assert [index.stat().st_mode & 0o777 for index in (sandbox.cache_dir / "archives").iterdir()] == [
        0o600
    ] * 2


@pytest.mark.parametrize(
    ("key", "data", "deny_list"), [("sets/a.zip", ZIP, False), ("a.tar", TAR, True)], ids=["zip", "tar"]
)
def test_an_archive_as_the_source(s3, mount, key, data, deny_list):
    s3.put_many({key: data, "sets/other": b"other"})
    s3.deny_list = deny_list
    assert read_tree(mount(prefix=key).path) == FILES


def test_archives_without_the_right_to_list(s3, mount):
    s3.put_many({"t-0.tar": TAR, "t-1.tar": TAR, "z.zip": ZIP})
    s3.deny_list = True
    assert read_tree(mount(archives=True) / "z") == FILES
    named = mount(archives=True, manifest="t-{0..1}.tar")
    assert os.listdir(named.path) == ["t-0", "t-0.tar", "t-1", "t-1.tar"]
    assert read_tree(named / "t-1") == FILES


def test_a_code_page_gives_names_whatever_index_was_kept(s3, mount):
    s3.put("z.zip", windows_zip("表.csv".encode("cp932"), b"data"))
    assert read_tree(mount(archives=True) / "z") == {"ò\\.csv": b"data"}
    assert read_tree(mount(archives=True, archive_encoding="CP932") / "z") == {"表.csv": b"data"}


def test_archives_are_plain_files_by_default(s3, mount):
    s3.put("t.tar", TAR)
    assert read_tree(mount().path) == {"t.tar": TAR}
