"""Slow links, proxies, certificates, encodings, and replies that only look like the store's."""

import base64
import gzip
import os
import resource
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from s3mountfs.store.connection import Connection
from s3mountfs.store.s3.router import Router
from tests.support import FaultyS3, KiB, MiB, faults, random_bytes, read_tree
from tests.support.disk import fetches
from tests.support.helpers import digest
from tests.support.messages import Disconnect, Reply

DATA = random_bytes(3 * MiB)


def test_a_body_may_take_longer_than_the_stall_limit_while_it_moves(s3, mount):
    s3.put_many({f"{number}": DATA for number in range(4)})
    s3.inject(faults.trickle(64 * KiB, 0.08), kind="GET")
    mounted = mount(retry_deadline=2)
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda key: digest((mounted / key).read_bytes()), s3.objects)) == {digest(DATA)}
    stats = mounted.stats()
    assert (stats["retries"], stats["hedges"], s3.count("GET")) == (0, 0, 4)


def test_bytes_reach_the_reader_as_they_arrive(s3, mount):
    s3.put("file", DATA)
    s3.inject(faults.stall_body(0.1, release := threading.Event()), kind="GET")
    descriptor = os.open(mount() / "file", os.O_RDONLY | os.O_DIRECT)
    try:
        assert os.pread(descriptor, 128 * KiB, 0) == DATA[: 128 * KiB]
        assert not any(request.finished for request in s3.requests("GET"))
    finally:
        release.set()
        os.close(descriptor)


@pytest.mark.parametrize(
    ("variables", "is_used"),
    [
        ({"http_proxy": "{proxy}"}, True),
        ({"http_proxy": "{proxy}", "no_proxy": "127.0.0.1:{port}"}, False),
        ({"http_proxy": "{proxy}", "no_proxy": "*"}, False),
        ({"ALL_PROXY": "{proxy}"}, False),
    ],
)
def test_every_request_takes_the_way_that_botocore_would(s3, mount, variables, is_used):
    s3.put("folder/file", b"data")
    with FaultyS3() as proxy:
        proxy.inject(faults.as_proxy(s3))
        env = {name: value.format(proxy=proxy.url, port=s3.port) for name, value in variables.items()}
        assert read_tree(mount(env=env).path) == {"folder/file": b"data"}
        assert (bool(proxy.log), bool(s3.log)) == (is_used, not is_used)


@pytest.mark.parametrize("password", ["p@ss:word", "p%40ss%3Aword"])
def test_a_proxy_gets_its_password_as_botocore_reads_it(s3, mount, password):
    s3.put("file", b"data")
    with FaultyS3() as proxy:
        proxy.inject(faults.as_proxy(s3))
        mounted = mount(env={"http_proxy": proxy.url.replace("//", f"//me:{password}@")})
        assert (mounted / "file").read_bytes() == b"data"
    logins = {request.headers["proxy-authorization"] for request in proxy.log}
    assert logins == {f"Basic {base64.b64encode(b'me:p@ss:word').decode()}"}


def test_a_mistyped_proxy_is_quoted_without_its_password(s3, cli, tmp_path):
    flags = "--endpoint-url", s3.url, "--retry-deadline", 0.1
    result = cli(
        "mount", s3.source(), tmp_path, *flags, env={"http_proxy": "http://me:secret@127.0.0.1:port"}
    )
    assert result.returncode == 1 and "127.0.0.1:port" in result.stderr and "secret" not in result.stderr


@pytest.mark.parametrize("kind", ["GET", "HEAD", "LIST"])
def test_a_404_that_is_not_the_stores_is_no_deletion(s3, mount, kind):
    s3.put("file", b"data")
    mounted = mount()
    rule = s3.inject(lambda request, answer: Reply(404, {}, b"<html>No route</html>"), kind=kind, times=3)
    assert (mounted / "file").read_bytes() == b"data" and rule.hits


def test_a_self_signed_certificate_needs_no_system_store(mount, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command, *names], check=True, capture_output=True, timeout=60)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with FaultyS3(context) as s3:
        s3.put("file", DATA)
        nowhere = {"SSL_CERT_FILE": "/nonexistent", "SSL_CERT_DIR": "/nonexistent"}
        mounted = mount(server=s3, ca_bundle=certificate, env=nowhere)
        assert digest((mounted / "file").read_bytes()) == digest(DATA)
        assert (s3.count("GET"), mounted.stats()["retries"]) == (1, 0)


def inflating(request, answer):
    """As R2 and Google do, unless gzip is accepted."""
    if "gzip" in request.headers.get("accept-encoding", ""):
        return answer(request)
    reply = faults.ignore_range(request, answer)
    if reply.headers.pop("Content-Encoding", None) is None:
        return answer(request)
    return replace(reply, body=gzip.decompress(reply.body))


def deflating(request, answer):
    """As a web server in front of a store does with any whole reply, if gzip is accepted."""
    reply = answer(request)
    if reply.status != 200 or "gzip" not in request.headers.get("accept-encoding", ""):
        return reply
    return replace(
        reply, headers=reply.headers | {"Content-Encoding": "gzip"}, body=gzip.compress(reply.body)
    )


@pytest.mark.parametrize("quirk", [inflating, deflating])
def test_objects_come_as_stored_however_their_size_is_learned(s3, mount, tmp_path, quirk):
    stored = gzip.compress(DATA + bytes(3 * MiB), compresslevel=1) if quirk is inflating else bytes(3 * MiB)
    keys = [f"{folder}/{number}" for folder in ("named", "listed") for number in range(8)]
    for key in keys:
        s3.put(key, stored, headers={"Content-Encoding": "gzip"} if quirk is inflating else None)
    s3.inject(quirk, kind=("GET", "HEAD"))
    assert {digest(data) for data in read_tree(mount(cache_size=0) / "listed").values()} == {digest(stored)}
    (tmp_path / "files.txt").write_text("\n".join(keys))
    s3.deny_list = True
    mounted = mount(manifest=tmp_path / "files.txt", cache_size=0)
    assert {digest((mounted / key).read_bytes()) for key in keys} == {digest(stored)}


@pytest.mark.parametrize("is_chunked", [False, True])
def test_junk_in_front_of_a_body_that_breaks_off_is_never_served(s3, mount, is_chunked):
    def junk_then_cut(request, answer):
        def pieces():
            yield b"%x\r\n" % len(reply.body) * is_chunked + reply.body[: len(reply.body) // 2]
            raise Disconnect

        reply = faults.padded_body(request, answer)
        framing = {"Transfer-Encoding": "chunked", "Content-Length": None} if is_chunked else {}
        return replace(reply, headers=reply.headers | framing, delivery=pieces())

    s3.put("file", DATA)
    rule = s3.inject(junk_then_cut, kind="GET", times=2)
    assert digest((mount() / "file").read_bytes()) == digest(DATA)
    assert rule.hits == 2


def test_a_proxys_page_on_first_contact_with_an_object_is_not_its_content(s3, mount, tmp_path):
    objects = {f"{number}": b"%d" % number for number in range(30)}
    s3.put_many(objects)
    (tmp_path / "files.txt").write_text("\n".join(objects))
    s3.deny_list = True
    mounted = mount(manifest=tmp_path / "files.txt", prefetch="off")
    assert (mounted / "0").read_bytes() == b"0"
    for key in list(objects)[1:]:
        s3.inject(lambda request, answer: Reply(200, {}, b"<html>Please sign in</html>"), key=key, times=2)
    assert read_tree(mounted.path) == objects


def test_a_low_limit_on_descriptors_costs_connections_and_not_the_cache(s3, sandbox, tmp_path):
    objects = {f"{number}": random_bytes(40 * KiB, number) for number in range(300)}
    s3.put_many(objects)
    s3.latency, log = 0.05, tmp_path / "log"
    (path := tmp_path / "data").mkdir()
    flags = [
        "--endpoint-url",
        s3.url,
        "--cache-dir",
        sandbox.cache_dir,
        "--cache-size",
        "16MiB",
        "--log-file",
        log,
    ]
    for _ in range(2):
        limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))  # noqa: E731
        sandbox.cli("mount", s3.source(), path, *flags, preexec_fn=limit, check=True)
        with ThreadPoolExecutor(150) as pool:
            assert dict(pool.map(lambda file: (file.name, file.read_bytes()), path.iterdir())) == objects
        sandbox.cli("unmount", path, check=True)
    assert len(fetches(s3)) == len(objects)
    assert "WARNING" not in log.read_text()


def test_a_directory_bucket_is_read_with_its_session(s3, mount):
    bucket = s3.add_bucket("data--use1-az4--x-s3")
    bucket.put("folder/file", b"data")
    s3.inject(faults.express_sessions())
    assert read_tree(mount(source=bucket.source()).path) == {"folder/file": b"data"}


@pytest.mark.parametrize(("seconds", "is_renewed"), [(300, False), (30, True)])
def test_a_session_is_renewed_only_near_its_end(s3, sandbox, seconds, is_renewed):
    s3.inject(faults.express_sessions(seconds))
    router = Router(Connection(endpoint_url=s3.url))
    first, second = (router.route("data--use1-az4--x-s3").keys for _ in range(2))
    assert (first != second) == is_renewed and second.access_key == f"key-of-{second.token}"


def test_a_directory_bucket_without_sessions_gets_the_roles_token(s3, mount):
    bucket = s3.add_bucket("data--use1-az4--x-s3")
    bucket.put("file", b"data")
    env = {"AWS_S3_DISABLE_EXPRESS_SESSION_AUTH": "true", "AWS_SESSION_TOKEN": "of-the-role"}
    assert read_tree(mount(source=bucket.source(), env=env).path) == {"file": b"data"}
    tokens = {(name, value) for sent in s3.log for name, value in sent.headers.items() if "token" in name}
    assert tokens == {("x-amz-security-token", "of-the-role")}


def test_the_route_to_amazon_follows_boto3s_rules(sandbox, monkeypatch):
    answers = iter([["192.0.2.1", "192.0.2.2"], ["192.0.2.3"]])
    monkeypatch.setattr(
        "socket.getaddrinfo", lambda *_, **__: [(2, 1, 6, "", (ip, 443)) for ip in next(answers)]
    )
    router = Router(Connection())
    router.relocate("bucket", "eu-north-1")
    router.route("bucket")
    route = router.route("bucket")
    assert (route.origin, route.path, route.region) == (
        "https://bucket.s3.eu-north-1.amazonaws.com",
        "",
        "eu-north-1",
    )
    assert sorted(route.network.addresses) == ["192.0.2.1", "192.0.2.2", "192.0.2.3"]
    assert "secret" not in repr(route)
