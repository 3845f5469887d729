"""http(s) URLs: their reader against servers of every kind, and then a mount."""

import errno
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import trustme

from s3mountfs.errors import AccessDenied, NotFound, ObjectChanged, StoreError, Unavailable
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef, Version
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store
from s3mountfs.store.urls import spool as url_spool
from s3mountfs.store.urls import web as url_web
from tests.support import FaultyS3, KiB, MiB, fails_with, faults, random_bytes
from tests.support.messages import Disconnect, Reply

DATA = random_bytes(3 * MiB + 5)


def chunked(request, answer):
    reply = answer(request)
    body = bytes(reply.body)
    framed = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
    return replace(reply, headers=reply.headers | {"Transfer-Encoding": "chunked"}, delivery=[framed])


def until_close(request, answer):
    def pieces():
        yield reply.body
        raise Disconnect

    reply = answer(request)
    return replace(reply, headers=reply.headers | {"Content-Length": None}, delivery=pieces())


def unknown_total(request, answer):
    reply = answer(request)
    if span := reply.headers.get("Content-Range"):
        reply.headers["Content-Range"] = span.partition("/")[0] + "/*"
    return reply


def redirect(location: str):
    return lambda request, answer: Reply(302, {"Location": location})


NO_ETAG = faults.set_header("ETag", None)
SERVERS = {
    "complete": [],
    "no Range": [faults.ignore_range],
    "no ETag": [NO_ETAG],
    "weak ETag": [faults.set_header("ETag", 'W/"same"')],
    "no total": [unknown_total],
    "chunked": [chunked, faults.ignore_range],
    "nothing": [until_close, NO_ETAG, faults.set_header("Last-Modified", "soon"), faults.ignore_range],
}


class Client:
    """What the server and a worker do together, in one process."""

    def __init__(self, spool_dir, ca_bundle=None) -> None:
        connection = Connection(endpoint_url="http://127.0.0.1", retry_deadline=30, ca_bundle=ca_bundle)
        self.store = Store(connection, Metrics(), "unused", spool_dir=spool_dir)

    def head(self, url: str) -> Version:
        return self.store.head(ObjectRef.of_url(url))

    def read(self, url: str, start: int = 0, stop: int = 4 * MiB, version: Version | None = None) -> bytes:
        return self.store.get(ObjectRef.of_url(url), start, stop, version)[1]


@pytest.fixture
def client(tmp_path):
    return Client(tmp_path)


@pytest.fixture
def web():
    with FaultyS3() as server:
        server.inject(faults.status(405), kind="HEAD")
        server.put("file", DATA)
        yield server


def url_of(server: FaultyS3, key: str = "file") -> str:
    return f"{server.url}/{server.name}/{key}"


@pytest.mark.parametrize("server", SERVERS)
def test_any_server_gives_the_right_bytes_without_sending_them_over_and_over(client, web, server):
    web.put_many({"small": b"small", "empty": b""})
    for fault in SERVERS[server]:
        web.inject(fault)
    assert client.read(url_of(web, "small")) == b"small"
    assert client.read(url_of(web, "empty")) == b""
    assert client.head(url_of(web, "empty")).size == 0
    version = client.head(url_of(web))
    assert version.size == len(DATA)
    starts = range(0, len(DATA), 100 * KiB)[::-1]
    pieces = [client.read(url_of(web), start, start + 100 * KiB, version) for start in starts]
    assert b"".join(reversed(pieces)) == DATA
    assert web.count("GET", "file") <= (len(starts) + 1 if server == "complete" else 3)


@pytest.mark.parametrize("server", SERVERS)
def test_versions_are_never_mixed(client, web, server):
    for fault in SERVERS[server]:
        web.inject(fault)
    version = client.head(url_of(web))
    new = web.put("file", DATA[::-1])
    with pytest.raises(ObjectChanged):  # by a client that has no copy of the old one
        Client(None).read(url_of(web), MiB, 2 * MiB, version)
    assert client.read(url_of(web)) == new


def test_parallel_reads_share_one_download(client, web):
    web.inject(faults.ignore_range)
    version = client.head(url_of(web))
    with ThreadPoolExecutor(4) as pool:
        pieces = pool.map(
            lambda at: client.read(url_of(web), at, at + MiB, version), range(0, len(DATA), MiB)
        )
        assert b"".join(pieces) == DATA


@pytest.mark.parametrize("server", ["complete", "no ETag", "chunked"])
def test_passing_faults_are_retried(client, web, server):
    def cut(request, answer):
        def pieces():
            yield b"".join(reply.delivery or [reply.body])[:MiB]
            raise Disconnect

        reply = answer(request)
        return replace(reply, delivery=pieces())

    for fault in (faults.status(503), faults.reset, cut):
        web.inject(fault, times=1)
    for fault in SERVERS[server]:
        web.inject(fault)
    assert client.read(url_of(web)) == DATA


def test_redirects_are_followed_and_a_password_stays_with_its_host(client, web, s3):
    s3.inject(redirect("second"), key="first")
    s3.inject(redirect(url_of(web)), key="second")
    assert client.read(url_of(s3, "first").replace("://", "://user:secret@"), 5, 10) == DATA[5:10]
    assert [request.headers["authorization"] for request in s3.log] == ["Basic dXNlcjpzZWNyZXQ="] * 2
    assert not any("authorization" in request.headers for request in web.log)


def test_a_redirect_may_hold_unescaped_bytes_and_a_login_may_lack_a_password(client, web):
    web.put("café 1", b"data")
    web.inject(redirect("café 1"), key="first")
    assert client.read(url_of(web, "first").replace("://", "://token@")) == b"data"
    assert {request.headers["authorization"] for request in web.log} == {"Basic dG9rZW46"}


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (faults.status(404), NotFound),
        (faults.status(403), AccessDenied),
        (faults.status(400), StoreError),
        (faults.wrong_range(), StoreError),
        (redirect("file"), StoreError),
        (redirect("http://[broken"), StoreError),
        (faults.status(500), Unavailable),
        (faults.hang_up, Unavailable),
    ],
)
def test_a_dead_url_fails_long_before_the_deadline_and_keeps_its_secrets(
    client, web, fault, error, monkeypatch
):
    monkeypatch.setattr(url_web, "RETRY_SECONDS_FOR_NEW_HOST", 0.2)
    web.inject(fault)
    with pytest.raises(error) as raised:
        client.head(url_of(web).replace("://", "://user:secret@") + "?token=secret")
    assert "secret" not in str(raised.value)
    assert len(web.log) <= 11


def test_a_host_is_not_taken_for_dead_while_the_resolver_can_get_no_thread(client, web, monkeypatch):
    monkeypatch.setattr(url_web, "RETRY_SECONDS_FOR_NEW_HOST", 0)
    monkeypatch.setattr(url_web, "try_thread", lambda *_: False)
    web.inject(faults.reset, times=3)
    assert client.read(url_of(web), 5, 10) == DATA[5:10]


def test_the_urls_of_a_dead_host_do_not_each_wait(client, web, monkeypatch):
    monkeypatch.setattr(url_web, "RETRY_SECONDS_FOR_NEW_HOST", 0.2)
    web.inject(faults.reset)
    for key in ("first", "second"):
        with pytest.raises(Unavailable):
            client.head(url_of(web, key))
    assert web.count("GET", "second") == 1
    web.heal()
    assert client.read(url_of(web)) == DATA


def test_only_http_is_fetched(client, web, tmp_path):
    (local := tmp_path / "local").write_text("private")
    web.inject(redirect(local.as_uri()))
    for url in (local.as_uri(), url_of(web)):
        with pytest.raises(StoreError, match="not an http"):
            client.read(url)


def test_an_endless_download_is_refused(client, web, monkeypatch):
    monkeypatch.setattr(url_spool, "MAX_DOWNLOAD", MiB)
    web.inject(NO_ETAG)
    with pytest.raises(StoreError, match="limit"):
        client.head(url_of(web))


def test_https_needs_a_trusted_certificate(client, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with FaultyS3(tls=context) as server:
        server.put("file", b"data")
        with pytest.raises(StoreError, match="--ca-bundle"):
            client.head(url_of(server))
        assert Client(None, ca_bundle=str(tmp_path / "ca.pem")).read(url_of(server)) == b"data"


def test_a_proxy_from_the_environment_is_used(web, s3, monkeypatch):
    monkeypatch.setenv("http_proxy", s3.url)
    s3.inject(lambda request, answer: Reply(200, {}, b"by proxy"))
    assert Client(None).read(url_of(web)) == b"by proxy"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert Client(None).read(url_of(web)) == DATA


def test_a_mount_shows_urls_as_files_and_sends_them_no_credentials(s3, web, mount):
    web.put("plain.bin", DATA)
    for fault in SERVERS["nothing"]:
        web.inject(fault, key="plain.bin")
    rows = [{"image": url_of(web, key)} for key in ("file", "dead.bin", "plain.bin")]
    s3.put("rows.jsonl", "\n".join(map(json.dumps, rows)))
    mounted = mount(
        manifest=s3.source("rows.jsonl"),
        manifest_url_key="image",
        requester_pays=True,
        env={"AWS_SESSION_TOKEN": "session"},
    )
    lines = (mounted / "rows.local.jsonl").read_text().splitlines()
    assert not web.log
    ranged, dead, plain = (mounted / json.loads(line)["image"] for line in lines)
    with fails_with(errno.ENOENT):
        dead.read_bytes()
    assert ranged.read_bytes() == plain.read_bytes() == DATA
    sent = {name for request in web.log for name in request.headers}
    assert sent <= {"host", "user-agent", "accept-encoding", "range"}
