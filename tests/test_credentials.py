"""A mount keeps working when its keys change, and signs the way the bucket asks."""

import errno
import json
import os

import pytest

from tests.support import fails_with, faults, read_tree
from tests.support.helpers import eventually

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
