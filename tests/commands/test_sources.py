"""A source that is not what the user meant it to be."""

import os

import pytest

from s3mountfs.config import parse_source
from s3mountfs.errors import ConfigError
from tests.support import wait_until


def test_an_empty_prefix_mounts_with_a_warning(s3, mount):
    s3.put("train/a", b"a")
    mounted = mount(prefix="trian")
    wait_until(lambda: "nothing below s3://bucket/trian" in mounted.output)
    assert os.listdir(mounted.path) == []


def test_a_file_is_refused_as_a_source(s3, cli, tmp_path):
    s3.put_many({"a.tar.gz": b"x", "a.zip": b"x", "list": b"a"})
    result = cli("mount", s3.source("a.tar.gz"), tmp_path, "--endpoint-url", s3.url)
    assert result.returncode != 0
    assert "Mount the folder that holds it" in result.stderr
    result = cli(
        "mount", s3.source("a.zip"), tmp_path, "--endpoint-url", s3.url, "--manifest", s3.source("list")
    )
    assert result.returncode != 0
    assert "Leave out --manifest" in result.stderr


@pytest.mark.parametrize(
    ("arn", "cure"),
    [
        ("arn:aws:s3:us-east-1:123456789012:accesspoint/train", "by its alias"),
        ("s3://arn:aws:s3:us-east-1:123456789012:accesspoint/train/images", "by its alias"),
        ("arn:aws:s3express:us-east-1:123456789012:accesspoint/a--use1-az4--xa-s3", "by its alias"),
        ("arn:aws:s3:::bucket/train", "s3://bucket/train"),
    ],
)
def test_an_arn_is_refused_with_what_to_write(arn, cure):
    with pytest.raises(ConfigError, match=cure):
        parse_source(arn)
