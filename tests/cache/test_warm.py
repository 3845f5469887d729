"""`s3mountfs warm`."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.client.warm_list import chosen_rows
from tests.archives.samples import make_tar
from tests.support import KiB, MiB, faults, random_bytes, read_tree
from tests.support.disk import fetches


@pytest.fixture
def files(s3):
    files = {f"train/c{i % 3}/{i:03}.jpg": random_bytes(20 * KiB, i) for i in range(100)}
    s3.put_many(files | {"val/0.jpg": b"val"})
    return files


def fetched(s3):
    return sorted(fetches(s3))


def test_warm_fills_the_disk_and_resumes(s3, mount, cli, files):
    files |= {
        "train/empty": s3.put("train/empty"),
        "train/big": s3.put("train/big", random_bytes(9 * MiB + 1)),
    }
    mounted = mount()
    with s3.inject(faults.status(403, "AccessDenied"), kind="GET", key="train/c1/001.jpg"):
        result = cli("warm", mounted / "train")
    assert result.returncode == 1
    assert "train/c1/001.jpg" in result.stderr
    s3.clear_log()
    assert "102 files" in cli("warm", mounted / "train", check=True).stdout
    assert fetched(s3) == ["train/c1/001.jpg"]
    mounted.kill()
    s3.clear_log()
    assert read_tree(mount() / "train") == {key.removeprefix("train/"): data for key, data in files.items()}
    assert fetched(s3) == []


def test_warm_gets_the_new_version_on_the_run_after_it_met_a_change(s3, mount, cli):
    s3.put("file", b"old")
    mounted = mount(metadata_ttl="indefinite")
    (mounted / "file").stat()
    s3.put("file", b"newer")
    assert "replaced" in cli("warm", mounted / "file").stderr
    cli("warm", mounted / "file", check=True)
    s3.clear_log()
    assert (mounted / "file").read_bytes() == b"newer"
    assert fetched(s3) == []


def test_warm_of_a_mistyped_path_claims_nothing(mount, cli, files):
    result = cli("warm", mount() / "trian")
    assert (result.returncode, result.stdout) == (1, "")
    assert "trian does not exist" in result.stderr


def test_warm_displaces_old_data(s3, mount, cli):
    for name in ("old", "new"):
        s3.put_many({f"{name}/{i}": random_bytes(100 * KiB, name + str(i)) for i in range(110)})
    mounted = mount(cache_size="16MiB")
    read_tree(mounted / "old")
    cli("warm", mounted / "new", check=True)
    mounted.unmount()
    s3.clear_log()
    assert len(read_tree(mount(cache_size="16MiB") / "new")) == 110
    assert fetched(s3) == []


def test_warm_says_beforehand_what_will_not_fit(s3, mount, cli, files):
    result = cli("warm", mount(cache_size="1MiB").path)
    assert result.returncode != 0
    assert "won't fit" in result.stderr
    assert fetched(s3) == []
    assert "no disk cache" in cli("warm", mount(cache_size=0).path).stderr


def test_an_archive_and_its_members_count_once(s3, mount, cli):
    members = {f"{i}.jpg": random_bytes(100 * KiB, i) for i in range(100)}
    s3.put("a.tar", make_tar(members))
    mounted = mount("--archives", cache_size="16MiB")
    assert "101 files" in cli("warm", mounted.path, check=True).stdout
    mounted.unmount()
    s3.clear_log()
    assert read_tree(mount("--archives", cache_size="16MiB") / "a") == members
    assert fetched(s3) == []


def test_hosts_fetch_the_dataset_once_between_them(s3, mount, cli, files, tmp_path):
    rows = tmp_path / "train.jsonl"
    rows.write_text("".join(json.dumps({"image": key.removeprefix("train/")}) + "\n" for key in files))
    s3.deny_list = True
    mounted = mount(manifest=rows, manifest_key="image=train")
    for host, share in enumerate((slice(0, 34), slice(34, 67), slice(67, 100))):
        s3.clear_log()
        cli(
            "warm",
            mounted.path,
            "--from",
            rows,
            "--manifest-key=image=train",
            f"--shard={host}/3",
            check=True,
        )
        assert fetched(s3) == sorted(list(files)[share])


def test_a_list_for_another_folder_is_explained(mount, cli, files, tmp_path):
    (tmp_path / "list").write_text("c0/000.jpg\n")
    result = cli("warm", mount().path, "--from", tmp_path / "list")
    assert result.returncode != 0 and "PATH has to be the folder" in result.stderr


def test_a_list_may_hold_names_uris_and_paths(s3, mount, cli, files, tmp_path):
    mounted, keys = mount(prefix="train"), list(files)
    lines = [keys[0][6:], keys[1][6:], f"s3://bucket/{keys[2]}", str(mounted / keys[3][6:]), keys[4][6:]]
    (tmp_path / "list").write_text("\ufeff" + "\r\n".join(lines))
    cli("warm", mounted.path, "--from", tmp_path / "list", "--rows", "1:4", check=True)
    assert fetched(s3) == sorted(keys[1:4])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["/etc"], "not on an s3mountfs mount"),
        (["/etc", "--rows", "0:2"], "need --from"),
        (["--from", "list", "--shard", "2/2"], "I below N"),
        (["--from", "list", "--rows", "5"], "START:STOP"),
        (["--from", "list"], "need a folder on a mount"),
        (["--from", "nothing"], "nothing"),
        (["--from", "s3://bucket/list"], "path on the mount"),
    ],
)
def test_mistakes_are_explained(cli, tmp_path, arguments, message):
    (tmp_path / "list").write_text("a.jpg\n")
    result = cli("warm", *arguments, cwd=tmp_path)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@given(st.integers(0, 200), st.integers(1, 12))
def test_shards_are_contiguous_and_the_longer_come_first(count, hosts):
    shares = [chosen_rows(count, None, f"{host}/{hosts}") for host in range(hosts)]
    assert [row for share in shares for row in share] == list(range(count))
    lengths = list(map(len, shares))
    assert lengths == sorted(lengths, reverse=True)
    assert lengths[0] - lengths[-1] <= 1


@pytest.mark.parametrize(("connections", "folder"), [(128, "images"), (1, "val")])
def test_warm_does_not_wait_for_a_listing_that_has_paused(s3, mount, cli, connections, folder):
    """A fill's listing pauses with its reader, and holds on to its thread."""
    keys = [f"images/{number:04}.jpg" for number in range(1500)]
    s3.put_many(dict.fromkeys([*keys, "val/0.jpg"], b"x"))
    s3.page_size = 5
    mounted = mount(max_connections=connections)
    assert all((mounted / key).read_bytes() == b"x" for key in random.Random(0).sample(keys, 40))
    mounted.settle()
    cli("warm", mounted / folder, check=True, timeout=20)
