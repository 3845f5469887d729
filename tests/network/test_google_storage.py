"""gs:// against a local server with the quirks of Google's S3-compatible API."""

import gzip
import re
from dataclasses import replace

import pytest

import s3mountfs
from s3mountfs.store.connection import Connection
from s3mountfs.store.s3.session import make_client
from tests.archives.samples import make_tar
from tests.support import MiB, faults, random_bytes, read_tree
from tests.support.messages import Reply, error_reply
from tests.support.services import unique_bucket_name

PACKED = gzip.compress(random_bytes(5 * MiB), compresslevel=1)


def like_google(request, answer):
    signed = request.headers.get("authorization", "").partition("SignedHeaders=")[2].partition(",")[0]
    if (
        "accept-encoding" in signed
    ):  # Google's front end rewrites this header before the signature is checked.
        return error_reply(403, "SignatureDoesNotMatch")
    if any("checksum" in name or name == "x-amz-trailer" for name in request.headers):
        return error_reply(400, "InvalidArgument")
    if request.kind == "PUT":
        return Reply(200, {"ETag": '"e"'})
    reply = answer(request)
    if reply.headers.get("Content-Encoding") != "gzip" or "gzip" in request.headers.get(
        "accept-encoding", ""
    ):
        return reply
    # Decompressive transcoding ignores Range. Google then sends no length; a true one is harder to notice.
    headers = {name: reply.headers[name] for name in ("ETag", "Last-Modified")}
    return replace(reply, status=200, headers=headers, body=gzip.decompress(PACKED))


@pytest.fixture
def google(s3):
    s3.inject(like_google)
    return s3


@pytest.mark.parametrize("anonymous", [False, True])
def test_gzipped_objects_come_as_stored(google, mount, anonymous):
    for key in ("set/named", "set/listed"):
        google.put(key, PACKED, headers={"Content-Encoding": "gzip"})
    google.put("set/a b/plain", b"plain")
    mounted = mount(source="gs://bucket/set", no_sign_request=anonymous, retry_deadline=2)
    assert (mounted / "named").read_bytes() == PACKED
    assert read_tree(mounted.path) == {"named": PACKED, "listed": PACKED, "a b/plain": b"plain"}
    assert {request.access_key for request in google.log} == {None if anonymous else "testing"}
    assert mounted.stats()["retries"] == 0


def test_a_manifest_may_be_and_hold_gs_uris(google, mount):
    google.put_many({"set/list.txt": "gs://bucket/set/d/named\n", "set/d/named": b"x", "set/d/other": b"y"})
    mounted = mount(source="gs://bucket/set", manifest="gs://bucket/set/list.txt")
    assert read_tree(mounted / "d") == {"named": b"x"}


def test_messages_name_objects_as_the_source_does(google, mount):
    google.put("set/secret", b"x")
    google.inject(faults.status(403), kind="GET", key="set/secret")
    mounted = mount(source="gs://bucket/set")
    with pytest.raises(OSError, match="Errno"):
        (mounted / "secret").read_bytes()
    assert "gs://bucket/set/secret" in mounted.log
    assert "s3://" not in mounted.log


def test_upload(google, tmp_path):
    (tmp_path / "f").write_bytes(b"data")
    folder = f"gs://{unique_bucket_name()}/run/"
    assert s3mountfs.upload(tmp_path / "f", folder, endpoint_url=google.url) == f"{folder}f"
    assert [(request.key, request.status) for request in google.requests("PUT")] == [("run/f", 200)]


def test_the_default_endpoint_is_googles(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "GOOG1EXAMPLE")
    assert make_client(Connection(scheme="gs")).meta.endpoint_url == "https://storage.googleapis.com"


def without_classes_in_listings(request, answer):
    reply = answer(request)
    if storage_class := reply.headers.pop("x-amz-storage-class", None):
        reply.headers["x-goog-storage-class"] = storage_class
    is_listing = request.kind == "LIST"
    return replace(reply, body=re.sub(rb"<StorageClass>\w+</\w+>", b"", reply.body)) if is_listing else reply


@pytest.mark.parametrize("has_cold", [False, True])
def test_look_ahead_samples_the_storage_class_that_listings_lack(google, mount, has_cold):
    standard = {f"standard/{number:03}" for number in range(200)}
    for key in standard:
        google.put(key, b"x", mtime=1_700_000_000)
        if has_cold:  # A lifecycle rule has moved the older ones.
            google.put(key + ".old", b"x", mtime=1_600_000_000, storage_class="ARCHIVE")
    google.inject(without_classes_in_listings)
    mount(source="gs://bucket", prefetch="all", manifest="off").settle()
    assert {request.key for request in google.requests("GET")} == standard
    assert has_cold or google.count("HEAD") < 20


def test_requester_pays_says_what_to_use(google, cli, tmp_path):
    result = cli("mount", "gs://bucket", tmp_path, "--requester-pays", "--endpoint-url", google.url)
    assert result.returncode != 0 and "--billing-project" in result.stderr


def test_look_ahead_indexes_no_cold_archive_on_google(google, mount):
    for number in range(20):
        google.put(f"{number:02}.tar", make_tar({"a": b"x"}), storage_class="ARCHIVE")
    google.inject(without_classes_in_listings)
    mounted = mount(source="gs://bucket", archives=True, manifest="off")
    for folder in sorted(path for path in mounted.path.iterdir() if not path.suffix)[:5]:
        assert [path.name for path in folder.iterdir()] == ["a"]
    mounted.settle()
    assert {request.key for request in google.requests("GET")} == {f"{number:02}.tar" for number in range(5)}
