"""Google's own sign-in, against loopback mocks of the store and the token services."""

import base64
import json
import os
import shutil
from contextlib import closing

import pytest

import s3mountfs
from s3mountfs.errors import AccessDenied, ConfigError
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef
from s3mountfs.store.connection import Connection
from s3mountfs.store.s3.session import BotoSession
from s3mountfs.store.store import Store
from tests.network.test_google_storage import PACKED, like_google
from tests.support import KiB, MiB, faults, random_bytes, read_tree
from tests.support.google import REFRESH_TOKEN, GoogleStore, TokenService
from tests.support.helpers import digest
from tests.support.messages import Reply
from tests.support.nodes import cache_flags, mount_node, read_at_once, settle, shared_stats

RENEWED_AT_ONCE = 200
"""Seconds. google-auth renews a token that has less than 225 left."""


@pytest.fixture
def tokens(tmp_path):
    with TokenService(tmp_path) as service:
        yield service
    assert not service.requests("CONNECT"), "a request was meant for a real service"


@pytest.fixture
def gcs(tokens):
    with GoogleStore(tokens) as store:
        yield store


@pytest.fixture
def sign_in(tokens, sandbox, monkeypatch):
    """For this process, which must never look for a metadata server: google-auth reads its address once."""

    def with_file(login="service account", **more):
        for name, value in (tokens.variables(login) | more).items():
            monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)

    return with_file


def token_of(gcs):
    return BotoSession(Connection(scheme="gs", endpoint_url=gcs.url)).login.keys().token


@pytest.mark.parametrize("login", ["service account", "federation", "metadata"])
def test_a_mount_signs_in_and_outlives_its_token(tokens, gcs, mount, login):
    gcs.put_many({"a b/one": b"1", "later/two": b"2", "later/three": b"3"})
    mounted = mount(server=gcs, env=tokens.variables(login), prefetch="off", debug=True)
    assert read_tree(mounted / "a b") == {"one": b"1"}
    assert not (mounted / "missing").exists() and tokens.issued == [login]
    tokens.valid.clear()
    assert (mounted / "later/two").read_bytes() == b"2"
    assert set(tokens.issued) == {login} and "ya29" not in mounted.log + mounted.output


def test_a_gcloud_login_bills_nobody(tokens, gcs, sandbox, sign_in, monkeypatch):
    sign_in(None, PATH="")  # Or google-auth would run a real gcloud.
    monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{tokens.url}/token")
    (folder := sandbox.home / ".config/gcloud").mkdir(parents=True)
    shutil.copy(tokens.file("gcloud"), folder / "application_default_credentials.json")
    gcs.put("file", b"x")
    connection = Connection(scheme="gs", endpoint_url=gcs.url)
    with closing(Store(connection, Metrics(), gcs.name)) as store:
        assert store.get(ObjectRef(gcs.name, "file"), 0, 1)[1] == b"x"
    assert tokens.issued == ["gcloud"] and "gcloud" in BotoSession(connection).login.source

    revoked = {"error": "invalid_grant", "error_description": "Revoked.", "echo": REFRESH_TOKEN}
    tokens.inject(lambda *_: Reply(400, {}, json.dumps(revoked).encode()))
    with pytest.raises(AccessDenied, match=r"invalid_grant.*application-default login") as raised:
        token_of(gcs)
    assert REFRESH_TOKEN not in str(raised.value)


def test_a_token_is_renewed_early_and_serves_while_its_service_is_down(tokens, gcs, sign_in):
    sign_in()
    tokens.lifetime = RENEWED_AT_ONCE
    login = BotoSession(Connection(scheme="gs", endpoint_url=gcs.url)).login
    first, second = login.keys(), login.keys()
    assert first != second
    tokens.inject(faults.status(400))
    assert [login.keys() for _ in range(3)] == [second] * 3 and tokens.count() == 3


def test_an_expired_token_does_not_serve(tokens, gcs, sign_in):
    sign_in()
    tokens.lifetime = -1
    login = BotoSession(Connection(scheme="gs", endpoint_url=gcs.url)).login
    login.keys()
    tokens.inject(faults.status(400))
    with pytest.raises(AccessDenied, match="cannot get credentials from"):
        login.keys()


def test_gzipped_objects_come_as_stored(tokens, gcs, mount):
    gcs.put("packed", PACKED, headers={"Content-Encoding": "gzip"})
    gcs.inject(like_google)
    assert (mount(server=gcs, env=tokens.variables()) / "packed").read_bytes() == PACKED


@pytest.mark.parametrize(
    ("key", "options", "source"),
    [
        ("GOOG1HMAC", {}, "the environment"),
        ("AKIAAMAZON", {}, "GOOGLE_APPLICATION_CREDENTIALS"),
        ("AKIAAMAZON", {"endpoint_url": "https://storage-own.p.googleapis.com"}, "GOOGLE_APPLICATION"),
        ("minio", {"endpoint_url": "https://mirror.example"}, "the environment"),
        ("GOOG1HMAC", {"profile": "named"}, "the profile 'named'"),
        (None, {}, "GOOGLE_APPLICATION_CREDENTIALS"),
    ],
)
def test_which_login_wins(tokens, sandbox, sign_in, key, options, source):
    """Choosing takes no request. The default profile is a role of Amazon's that would prompt."""
    sign_in(AWS_ACCESS_KEY_ID=key, AWS_SECRET_ACCESS_KEY=key, AWS_ENDPOINT_URL_STS=tokens.url)
    (sandbox.home / ".aws").mkdir()
    (sandbox.home / ".aws/config").write_text(
        "[profile named]\naws_access_key_id=a\naws_secret_access_key=b\n"
        "[default]\nrole_arn=arn:aws:iam::123456789012:role/r\nsource_profile=named\nmfa_serial=m\n"
    )
    assert source in BotoSession(Connection(scheme="gs", **options)).login.source
    assert not tokens.log


@pytest.mark.parametrize(
    ("variables", "options", "words"),
    [
        ({"GOOGLE_APPLICATION_CREDENTIALS": "/missing"}, {}, "from /missing, which GOOGLE_APP.* not found"),
        ({"GOOGLE_APPLICATION_CREDENTIALS": __file__}, {}, "not a valid json"),
        ({}, {"endpoint_url": "http://mirror.example"}, "only over HTTPS"),
        (
            {"AWS_ACCESS_KEY_ID": "GOOG1", "AWS_SECRET_ACCESS_KEY": "s"},
            {"billing_project": "p"},
            "come first",
        ),
    ],
)
def test_a_login_that_cannot_work_says_why(sign_in, variables, options, words):
    sign_in(**variables)
    with pytest.raises((AccessDenied, ConfigError), match=words):
        BotoSession(Connection(scheme="gs", **options))


def test_a_key_file_of_googles_is_no_credentials_file(tokens):
    with pytest.raises(ConfigError, match="Name it in GOOGLE_APPLICATION_CREDENTIALS"):
        BotoSession(Connection(credentials_file=str(tokens.file("service account"))))


def test_without_a_login_the_mount_names_the_ways(tokens, gcs, cli, tmp_path):
    (folder := tmp_path / "mount").mkdir()
    result = cli("mount", gcs.source(), folder, "--endpoint-url", gcs.url, env=tokens.variables(None))
    assert result.returncode and "application-default login" in result.stderr and "HMAC" in result.stderr
    assert "Traceback" not in result.stderr and not gcs.log


@pytest.mark.slow
def test_google_auth_is_imported_only_for_its_own_logins(tokens, s3, mount, cli, tmp_path):
    (package := tmp_path / "hiding/google").mkdir(parents=True)
    (package / "__init__.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')\nraise ImportError\n")
    hidden = {"PYTHONPATH": os.pathsep.join(filter(None, [str(package.parent), os.getenv("PYTHONPATH")]))}
    s3.put("file", b"x")
    assert (mount(source="gs://bucket", env=hidden) / "file").read_bytes() == b"x"
    assert not (tmp_path / "imported").exists()
    result = cli("checkpoints", "gs://bucket", "--endpoint-url", s3.url, env=tokens.variables() | hidden)
    assert result.returncode and "s3mountfs[gcs]" in result.stderr


def test_requester_pays_takes_a_project(tokens, gcs, mount, cli, tmp_path):
    gcs.put("file", b"x")
    gcs.payer, variables = "payer-1", tokens.variables()
    (folder := tmp_path / "mount").mkdir()
    for flags in ([], ["--billing-project", "another"]):
        result = cli("mount", gcs.source(), folder, "--endpoint-url", gcs.url, *flags, env=variables)
        assert result.returncode and "--billing-project" in result.stderr
    assert read_tree(mount(server=gcs, env=variables, billing_project="payer-1").path) == {"file": b"x"}


def test_index_lists_and_writes(tokens, gcs, cli, mount):
    gcs.put("set/file", b"x")
    flags = "--endpoint-url", gcs.url, "--output", gcs.source("index.gz")
    cli("index", gcs.source("set"), *flags, env=tokens.variables(), check=True)
    mounted = mount(server=gcs, prefix="set", manifest=gcs.source("index.gz"), env=tokens.variables())
    assert read_tree(mounted.path) == {"file": b"x"}


def test_an_upload_outlives_its_token_and_is_not_repeated(tokens, gcs, sign_in, mount, tmp_path):
    sign_in(AWS_REQUEST_CHECKSUM_CALCULATION="when_supported")
    files = {"small": b"x", "large": random_bytes(17 * MiB)}
    (folder := tmp_path / "step-1").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    gcs.payer, gcs.encryption_key = "payer-1", random_bytes(32)
    (tmp_path / "key").write_bytes(base64.b64encode(gcs.encryption_key))
    options = {"billing_project": gcs.payer, "sse_c_key_file": tmp_path / "key"}

    def revoke(request, answer):
        tokens.valid.clear()
        return answer(request)

    gcs.inject(revoke, kind="PUT", key="run/large", times=1)
    s3mountfs.upload(folder, gcs.source("run"), endpoint_url=gcs.url, requester_pays=True, **options)
    assert gcs.files("run") == files and 401 in {request.status for request in gcs.log}
    assert "x-amz-meta-s3mountfs-content" in gcs.objects["run/large"].headers

    gcs.delete("run/.s3mountfs-complete.json")
    gcs.clear_log()
    gcs.inject(revoke, kind="LIST", times=1)  # So that a HEAD is refused, which has no body to say why.
    s3mountfs.upload(folder, gcs.source("run"), endpoint_url=gcs.url, **options)
    assert not gcs.requests("PUT", ["run/small", "run/large"])
    assert (mount(server=gcs, env=tokens.variables(), **options) / "run/small").read_bytes() == b"x"


def test_nodes_share_a_cache_on_google(tokens, gcs, s3, sandbox):
    data = s3.put("file", random_bytes(KiB))
    s3.inject(faults.delay(0.3), kind="GET")
    variables = tokens.variables()
    nodes = [mount_node(sandbox, s3, gcs, env=variables, no_sign_request=True) for _ in range(2)]
    gcs.latency = 0.05  # Both miss before either claims.
    assert read_at_once([node / "file" for node in nodes]) == [digest(data)] * 2
    settle(*nodes)
    assert s3.count("GET", "file") == 1 and not any(shared_stats(node)["failures"] for node in nodes)
    sandbox.cli("cache", "clear", *cache_flags(gcs), env=variables, check=True)
    assert not gcs.objects


def test_doctor_shows_the_login(tokens, gcs, s3, cli):
    gcs.put("data/file", b"x")
    flags = "--endpoint-url", gcs.url, *cache_flags(gcs)
    report = cli("doctor", gcs.source("data"), *flags, env=tokens.variables("metadata"), check=True).stdout
    assert "a Google token from Google's metadata server" in report and "conditional ones" in report
    assert "read from file" in report and "ya29" not in report
    assert "HMAC keys from the environment" in cli("doctor", "gs://none", "--endpoint-url", s3.url).stdout
