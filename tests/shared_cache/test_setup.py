"""What is refused, who signs in where, and the stored format."""

import hashlib
import struct
from pathlib import Path

import pytest
import xxhash

from s3mountfs.cache.shared.entries import entry_for
from s3mountfs.config import Settings
from s3mountfs.config.settings import from_keywords
from s3mountfs.errors import ConfigError
from s3mountfs.model import ObjectRef
from tests.support import KiB, faults, random_bytes, read_tree
from tests.support.nodes import cache_flags, mount_node, settle, shared_stats

SAMPLE = Path(__file__).parents[1] / "released/shared-cache"


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("s3://data", {"shared_cache": "s3://data/cache"}, "overlaps"),
        ("s3://data/train", {"shared_cache": "s3://data"}, "overlaps"),
        ("gs://data/train", {"shared_cache": "s3://data/train/"}, "overlaps"),
        ("s3://data/train", {"shared_cache": "s3://data//train/cache"}, "overlaps"),
        ("s3://data/sets//train", {"shared_cache": "s3://data/x/../sets/train/cache"}, "overlaps"),
        ("s3://data/train", {"shared_cache": "s3://data/train/../cache"}, "overlaps"),
        ("s3://data", {"shared_cache": "https://host/cache"}, "--shared-cache-endpoint-url"),
        ("s3://data", {"shared_cache": "s3://host:9000/cache"}, "--shared-cache-endpoint-url"),
        ("s3://data", {"shared_cache_profile": "near"}, "needs --shared-cache"),
    ],
)
def test_bad_settings_are_refused(source, options, words):
    with pytest.raises(ConfigError, match=words):
        Settings.resolve(source, "/mnt", from_keywords(options))


def test_a_prefix_beside_the_source_is_no_overlap():
    settings = Settings.resolve(
        "s3://data/train", "/mnt", from_keywords({"shared_cache": "s3://data/train2"})
    )
    assert str(settings.shared_cache) == "s3://data/train2"


def test_sse_c_objects_never_go_there(s3, cache, sandbox, tmp_path):
    (tmp_path / "key").write_bytes(bytes(range(32)))
    s3.put("a", "secret")
    node = mount_node(sandbox, s3, cache, sse_c_key_file=tmp_path / "key")
    assert (node / "a").read_text() == "secret"
    settle(node)
    assert cache.log == [] and "SSE-C" in node.output and "SSE-C" in shared_stats(node)["state"]


def test_each_store_gets_its_own_keys_and_names_without_etags_are_shared(s3, cache, sandbox, tmp_path):
    (sandbox.home / ".aws").mkdir()
    (sandbox.home / ".aws/credentials").write_text(
        "".join(f"[{name}]\naws_access_key_id={name}\naws_secret_access_key=x\n" for name in ("far", "near"))
    )
    files = {f"{n}.bin": s3.put(f"{n}.bin", random_bytes(KiB, n)) for n in range(40)}
    (tmp_path / "list.txt").write_text("\n".join(files))
    s3.deny_list = True
    cache.inject(faults.in_region("eu-west-1"))
    for own, key in (({}, "testing"), ({"shared_cache_profile": "near"}, "near")):
        cache.clear_log()
        node = mount_node(
            sandbox, s3, cache, profile="far", manifest=tmp_path / "list.txt", prefetch="all", **own
        )
        settle(node)
        assert read_tree(node.path) == files
        settle(node)
        assert {request.access_key for request in cache.log} == {key}
    assert {request.access_key for request in s3.log} == {"far"}
    assert len(files) * KiB <= s3.bytes_sent(files) <= len(files) * (KiB + 4)

    flags = ("--endpoint-url", s3.url, *cache_flags(cache), "--shared-cache-profile", "typo")
    refused = sandbox.cli("mount", "-f", s3.source(), tmp_path, *flags)
    assert (
        refused.returncode
        and "--shared-cache-profile" in refused.stderr
        and "Traceback" not in refused.stderr
    )


def test_doctor_tries_reads_writes_and_conditions(cache, cli):
    assert "and conditional ones" in cli("doctor", *cache_flags(cache)).stdout
    assert cache.objects == {}
    with cache.inject(faults.status(403), kind="PUT"):
        assert "but not fill it" in cli("doctor", *cache_flags(cache)).stdout
    cache.buckets.clear()
    failed = cli("doctor", *cache_flags(cache))
    assert failed.returncode == 1 and "--shared-cache-endpoint-url" in failed.stdout


@pytest.mark.parametrize(
    ("status", "code", "cure"),
    [
        (403, "InvalidAccessKeyId", "choose a --shared-cache-profile."),
        (403, "AccessDenied", "check --shared-cache-profile."),
        (301, "PermanentRedirect", "with --shared-cache-region."),
        (400, "InvalidRegionName", "with --shared-cache-region, which"),
        (405, "MethodNotAllowed", "that --shared-cache-endpoint-url is its S3 API."),
        (400, "InvalidRequest", "Check --shared-cache-endpoint-url."),
    ],
)
def test_a_refusal_offers_only_flags_that_the_cache_has(cache, cli, status, code, cure):
    cache.inject(faults.status(status, code))
    assert cure in cli("doctor", *cache_flags(cache)).stdout


def test_the_sample_entry_is_still_read_and_written():
    """Never change the sample: other releases share a cache with this one."""
    data = b"0123456789abcde\n" * 4100
    size, ref = (1 << 20) + len(data), ObjectRef("bucket", "données/model.bin")
    entry = entry_for("https://s3.amazonaws.com", ref, "0123abcd-2", size, 1 << 20, size)
    stored = (SAMPLE / entry.name).read_bytes()
    assert entry.decode(stored, entry.start, entry.stop) == data
    assert entry.encode(data) == stored


def test_the_sample_entry_is_as_the_docs_describe():
    fields = "1 https://s3.amazonaws.com bucket données/model.bin 0123abcd-2 1114176 1048576 1114176"
    encoded = [field.encode() for field in fields.split()]
    digest = hashlib.sha256(b"".join(struct.pack(">I", len(field)) + field for field in encoded)).digest()
    stored = (SAMPLE / "s3mountfs-v1" / digest[:1].hex() / digest[1:20].hex()).read_bytes()
    seed, last_block = int.from_bytes(digest[24:]), stored[8 + 64 * KiB :]
    assert last_block[:8] == xxhash.xxh3_64_digest(last_block[8:], seed + 1)
