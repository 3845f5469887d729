"""A mount keeps working when its keys change, and signs the way the bucket asks."""

import errno
import json
import os
import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from s3mountfs import control
from s3mountfs.cli import cli as command
from s3mountfs.errors import AccessDenied
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef
from s3mountfs.store import store
from s3mountfs.store.connection import Connection
from s3mountfs.store.s3 import router, routes, session
from tests.support import FaultyS3, fails_with, faults, read_tree, wait_until
from tests.support.helpers import eventually
from tests.support.messages import Reply

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
OBJECTS = {"folder/plain": b"1", "folder/odd\x01": b"2"}


def in_shared_file(sandbox, key):
    (sandbox.home / ".aws").mkdir(exist_ok=True)
    text = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = secret-of-{key}\n"
    (sandbox.home / ".aws/credentials").write_text(text)
    return {}


def from_process(sandbox, key):
    (sandbox.home / ".aws").mkdir(exist_ok=True)
    issued = {
        "Version": 1,
        "AccessKeyId": key,
        "SecretAccessKey": f"secret-of-{key}",
        "SessionToken": "token",
    }
    (sandbox.home / "issued").write_text(json.dumps(issued | {"Expiration": "2999-01-01T00:00:00Z"}))
    (sandbox.home / ".aws/config").write_text(f"[default]\ncredential_process = cat {sandbox.home}/issued\n")
    return {}


def in_credentials_file(sandbox, key):
    path = sandbox.home / "keys.json"
    path.write_text(json.dumps({"aws_access_key_id": key, "aws_secret_access_key": f"secret-of-{key}"}))
    return {"credentials_file": path}


@pytest.mark.parametrize(
    ("issue", "code"),
    [
        (in_shared_file, "InvalidAccessKeyId"),
        (from_process, "ExpiredToken"),
        (in_credentials_file, "ExpiredToken"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_new_keys_are_picked_up_by_whichever_request_meets_them(s3, sandbox, mount, issue, code):
    s3.put_many(OBJECTS | {"folder/later": b"3", "looked-up/file": b"4", "listed/file": b"5"})
    accepted = ["first"]
    s3.inject(faults.accept_keys(accepted, code))
    mounted = mount(env=NO_KEYS, prefetch="off", **issue(sandbox, "first"))
    for folder in ("folder", "looked-up", "listed"):
        (mounted / folder).stat()
    os.listdir(mounted / "folder")

    actions = {
        "second": lambda: (mounted / "folder/plain").read_bytes() == b"1",
        "third": lambda: (mounted / "folder/odd\x01").read_bytes() == b"2",
        "fourth": lambda: (mounted / "looked-up/file").stat().st_size == 1,
        "fifth": lambda: os.listdir(mounted / "listed") == ["file"],
    }
    for key, action in actions.items():
        issue(sandbox, key)
        accepted[:] = [key]
        assert action(), key

    assert (mounted / "folder/later").read_bytes() == b"3"
    assert [request.access_key for request in s3.requests("GET", "folder/later")] == ["fifth"]
    assert "secret-of" not in mounted.log + mounted.output


def test_refused_keys_are_an_error_and_never_an_absence(s3, sandbox, mount):
    s3.put_many(OBJECTS)
    accepted = ["first"]
    s3.inject(faults.accept_keys(accepted, "ExpiredToken"))
    mounted = mount(env=NO_KEYS, retry_deadline=1, **in_shared_file(sandbox, "first"))
    accepted[:] = ["second"]
    with fails_with(errno.EACCES, errno.EIO):
        (mounted / "folder/plain").stat()
    assert "expired" in mounted.log.lower()

    in_shared_file(sandbox, "second")
    assert eventually((mounted / "folder/plain").read_bytes, despite=[errno.EACCES, errno.EIO]) == b"1"


def test_requester_pays(s3, mount):
    s3.put_many(OBJECTS)
    s3.inject(faults.requester_pays)
    mounted = mount(requester_pays=True)
    assert (mounted / "folder/plain").stat().st_size == 1
    assert read_tree(mounted.path) == OBJECTS
    assert not [request for request in s3.log if request.status == 403]


def test_no_sign_request(s3, mount):
    s3.put_many(OBJECTS)
    assert read_tree(mount(no_sign_request=True).path) == OBJECTS
    assert {request.access_key for request in s3.log} == {None}


@pytest.mark.parametrize("redirect", [False, True])
def test_the_region_is_found_once(s3, mount, redirect):
    s3.put_many(OBJECTS)
    s3.inject(faults.in_region("eu-north-1", redirect=redirect))
    mounted = mount()
    s3.clear_log()
    assert read_tree(mounted.path) == OBJECTS
    assert {request.signing_region for request in s3.log} == {"eu-north-1"}


def test_expired_keys_do_not_make_a_manifests_neighbour_look_absent(s3, mount, tmp_path):
    s3.put_many({"named": b"x", "neighbour": b"y"})
    (tmp_path / "files.txt").write_text("named")
    s3.deny_list = True
    mounted = mount(manifest=tmp_path / "files.txt", retry_deadline=1)
    assert (mounted / "named").read_bytes() == b"x"
    s3.inject(faults.accept_keys((), "ExpiredToken"))
    with fails_with(errno.EACCES, errno.EIO):
        (mounted / "neighbour").stat()


ROLE = "role_arn = arn:aws:iam::123456789012:role/reader\n"
BASE = "[profile base]\naws_access_key_id = base\naws_secret_access_key = secret-of-base\n"


@pytest.fixture
def sts(sandbox):
    """A token service that issues new keys whenever it is asked."""

    def issue(request, answer):
        action = "AssumeRoleWithWebIdentity" if b"WebIdentity" in request.body else "AssumeRole"
        keys = f"<AccessKeyId>role{server.count()}</AccessKeyId>"
        keys += "<SecretAccessKey>secret-of-role</SecretAccessKey>"
        rest = "<SessionToken>token</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>"
        result = f"<{action}Result><Credentials>{keys}{rest}</Credentials></{action}Result>"
        return Reply(200, {}, f"<{action}Response>{result}</{action}Response>".encode())

    with FaultyS3() as server:
        server.inject(issue)
        sandbox.variables["AWS_ENDPOINT_URL_STS"] = server.url
        (sandbox.home / ".aws").mkdir()
        (sandbox.home / ".aws/config").write_text(f"[default]\n{ROLE}source_profile = base\n{BASE}")
        yield server


def refuse_with(sts, status, code):
    body = (
        f"<ErrorResponse><Error><Code>{code}</Code><Message>secret-of-token</Message></Error></ErrorResponse>"
    )
    sts.heal()
    sts.inject(lambda request, answer: Reply(status, {}, body.encode()))


def refused_role(sandbox, s3, sts):
    refuse_with(sts, 403, "AccessDenied")
    return [], "the role of the profile 'default': AccessDenied"


def expired_web_token(sandbox, s3, sts):
    refuse_with(sts, 400, "ExpiredTokenException")
    (token := sandbox.home / "token").write_text("secret-of-token")
    (sandbox.home / ".aws/config").unlink()
    sandbox.variables |= {"AWS_WEB_IDENTITY_TOKEN_FILE": str(token), "AWS_ROLE_ARN": ROLE.split()[-1]}
    return [], f"{token}: ExpiredTokenException"


def mfa_behind_another_role(sandbox, s3, sts):
    inner = f"[profile inner]\n{ROLE}source_profile = base\nmfa_serial = arn:aws:iam::123456789012:mfa/me\n"
    (sandbox.home / ".aws/config").write_text(f"[default]\n{ROLE}source_profile = inner\n{inner}{BASE}")
    return [], "the profile 'default' needs an MFA code"


def wrong_key_in_a_file(sandbox, s3, sts):
    s3.inject(faults.accept_keys(["right"]))
    path = in_credentials_file(sandbox, "wrong")["credentials_file"]
    return ["--credentials-file", path], f"the credentials file {path}"


def line_break_after_a_token(sandbox, s3, sts):
    keys = {
        "aws_access_key_id": "key",
        "aws_secret_access_key": "x",
        "aws_session_token": "secret-of-token\n",
    }
    (path := sandbox.home / "keys.json").write_text(json.dumps(keys))
    return ["--credentials-file", path], f"the credentials file {path} has a line break"


def process_that_prints_no_json(sandbox, s3, sts):
    (sandbox.home / ".aws/config").write_text("[default]\ncredential_process = echo secret-of-process\n")
    return [], "the profile 'default'"


@pytest.mark.parametrize(
    "trouble",
    [
        refused_role,
        expired_web_token,
        mfa_behind_another_role,
        wrong_key_in_a_file,
        line_break_after_a_token,
        process_that_prints_no_json,
    ],
    ids=lambda trouble: trouble.__name__,
)
def test_credentials_that_cannot_work_fail_and_name_their_source(
    s3, sts, sandbox, cli, tmp_path, monkeypatch, trouble
):
    flags, source = trouble(sandbox, s3, sts)
    flags, env = [*map(str, flags), "--endpoint-url", s3.url], NO_KEYS | {"COLUMNS": "1000"}
    mount = cli("mount", s3.source(), tmp_path, *flags, env=env, input="")
    monkeypatch.setattr(control, "our_mounts", list)  # Leave this machine's other mounts alone.
    doctor = CliRunner().invoke(command, ["doctor", s3.source(), *flags], env=sandbox.variables | env)
    for status, said in ((mount.returncode, mount.stderr), (doctor.exit_code, doctor.output)):
        assert status == 1 and source in said
        assert not any(text in said for text in ("secret-of", "AWS_ACCESS_KEY_ID", "--endpoint-url"))


def test_routine_denials_do_not_keep_asking_for_new_role_credentials(s3, sts, mount):
    s3.put("file", "x")
    s3.deny_list = True
    mounted = mount(env=NO_KEYS)
    assert (mounted / "file").read_text() == "x"
    sts.clear_log()
    for number in range(25):
        with fails_with(errno.EACCES):
            (mounted / f"missing{number}").stat()
        time.sleep(0.1)
    assert sts.count() <= 1


@pytest.mark.parametrize(("keys_are_bad", "logins"), [(False, range(3, 7)), (True, range(8, 16))])
def test_a_role_is_asked_ever_more_rarely(s3, sts, sandbox, monkeypatch, keys_are_bad, logins):
    for name in NO_KEYS:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts.url)
    monkeypatch.setattr(session, "time", clock := SimpleNamespace())
    asker = router.Router(Connection(endpoint_url=s3.url))
    for second in range(150):
        clock.monotonic = partial(float, second)
        asker.reload_credentials(keys_are_bad)
    assert sts.count() in logins


@pytest.fixture
def role_store(s3, sts, monkeypatch):
    for name in NO_KEYS:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts.url)
    with closing(store.Store(Connection(endpoint_url=s3.url), Metrics(), s3.name)) as opened:
        yield opened


def test_a_token_service_that_stalls_is_not_taken_for_the_store(sts, role_store, monkeypatch):
    monkeypatch.setattr(store, "_STARTUP_SECONDS", 0.5)
    sts.heal()
    sts.inject(faults.stall())
    with pytest.raises(AccessDenied, match="the role of the profile 'default': it does not answer"):
        role_store.check("")


def test_a_login_that_stalls_holds_up_no_reader(s3, sts, role_store, pool, monkeypatch):
    s3.put("file", "x")
    assert role_store.check("")
    monkeypatch.setattr(routes, "_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(routes, "_USE_FOR", 0)
    sts.heal()
    rule = sts.inject(faults.stall())
    pool.submit(role_store.s3.router.reload_credentials, keys_are_bad=True)
    wait_until(lambda: rule.hits)
    assert pool.submit(role_store.get, ObjectRef(s3.name, "file"), 0, 1).result(5)[1] == b"x"
