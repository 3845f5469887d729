"""What a store says when it refuses, and a 404 that only means that a prefix is empty."""

import errno
import os
from contextlib import closing

import pytest

import s3mountfs
from s3mountfs.errors import S3MountError
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store
from tests.support import fails_with, faults, read_tree

ROLE = "arn:aws:sts::111122223333:assumed-role/a-rather-long-name-for-a-training-role/session"
NO_KMS = f"User: {ROLE} is not authorized to perform: kms:GenerateDataKey on this resource"
WRONG_ADVICE = ("--requester-pays", "--sse-c-key-file")


def failure_of_get(s3, fault):
    s3.inject(fault)
    store = Store(Connection(endpoint_url=s3.url), Metrics(), s3.name)
    with closing(store), pytest.raises(S3MountError) as raised:
        store.get(ObjectRef(s3.name, "key"), 0, 1)
    return str(raised.value)


def test_a_region_that_r2_does_not_know(s3, cli, tmp_path):
    message = "The region name 'eu-west-1' is not valid. Must be one of: wnam, enam, weur, eeur, apac, auto"
    s3.inject(faults.refusal(400, "InvalidRegionName", message))
    said = cli("mount", s3.source(), tmp_path, "--endpoint-url", s3.url).stderr
    assert message in said and "--region" in said and not any(flag in said for flag in WRONG_ADVICE)


def test_an_upload_that_may_not_use_the_kms_key(s3, sandbox, tmp_path):
    (file := tmp_path / "file").write_text("data")
    s3.inject(faults.refusal(403, "AccessDenied", NO_KMS), kind="PUT")
    with pytest.raises(s3mountfs.AccessDenied) as raised:
        s3mountfs.upload(file, s3.source("file"), endpoint_url=s3.url)
    said = str(raised.value)
    assert NO_KMS in said and "allow these credentials kms:GenerateDataKey" in said
    assert not any(advice in said for advice in (*WRONG_ADVICE, "s3:PutObject"))


@pytest.mark.parametrize("code", ["KMS.DisabledException", "InvalidArgument"])
def test_any_other_refusal_is_quoted_without_advice_that_does_not_fit(s3, sandbox, code):
    said = failure_of_get(s3, faults.refusal(400, code, "It is <off>."))
    assert "It is <off>." in said and not any(flag in said for flag in WRONG_ADVICE)


def test_a_message_is_quoted_as_one_short_line_without_secrets(s3, sandbox, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hush-1")
    echoes = ["hush-1", "Signature=hush-2", "https://me:hush-3@proxy", "hush" * 10, "HUSH" * 5]
    said = failure_of_get(s3, faults.refusal(403, "AccessDenied", f"No\n\x1b[2J {' '.join(echoes)}" * 99))
    assert "hush" not in said.lower() and said.isprintable() and len(said) < 1000 and "No " in said


def test_no_such_key_is_an_empty_listing(s3, mount):
    s3.put_many(objects := {"data/file": b"1", "data/folder/file": b"2"})
    s3.inject(faults.empty_prefix_is_missing)
    mounted = mount()
    assert (mounted / "data/file").read_bytes() == b"1" and not (mounted / "data/absent").exists()
    assert read_tree(mounted.path) == objects and not mounted.stats()["errors"]


def test_no_such_key_does_not_end_a_listing_early(s3, mount):
    s3.put_many({f"folder/{number}": "" for number in range(5)})
    s3.page_size, mounted = 2, mount(prefetch="off")
    s3.inject(faults.status(404), kind="LIST", when=lambda request: "continuation-token" in request.query)
    with fails_with(errno.EIO):
        os.listdir(mounted / "folder")


def test_an_endpoint_that_ends_in_the_bucket_is_no_empty_bucket(s3, cli, tmp_path):
    result = cli("mount", s3.source(), tmp_path, "--endpoint-url", f"{s3.url}/{s3.name}")
    assert result.returncode == 1 and "end in the name of a bucket" in result.stderr
