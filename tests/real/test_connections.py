"""Ways to reach and sign in to a store, on MinIO, which checks them."""

import base64
import errno

import pytest

import s3mountfs
from tests.real.samples import credentials_file
from tests.support import MiB, fails_with, random_bytes, read_tree

FILES = {"plain.bin": random_bytes(17 * MiB), "a b/c+d%é#?.txt": b"odd name", "a b/empty": b""}
NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


def round_trip(server, mount, tmp_path, **options):
    """Upload FILES and read them back, both with these options."""
    for name, data in FILES.items():
        (tmp_path / "file").write_bytes(data)
        s3mountfs.upload(tmp_path / "file", server.source(name), **{"endpoint_url": server.url, **options})
    mounted = mount(server=server, **options)
    assert (mounted / "plain.bin").read_bytes() == FILES["plain.bin"], "by name, before any listing"
    assert read_tree(mounted.path) == FILES
    assert mounted.stats()["retries"] == 0
    return mounted


def test_https_with_a_private_ca(minio_https, mount, tmp_path):
    round_trip(minio_https, mount, tmp_path, ca_bundle=minio_https.ca_bundle)


def test_an_unknown_ca_is_refused_with_the_cure(minio_https, cli, tmp_path):
    (tmp_path / "file").write_bytes(b"data")
    (tmp_path / "mount").mkdir()
    for arguments in (
        ["mount", minio_https.source(), tmp_path / "mount"],
        ["upload", tmp_path / "file", minio_https.source("key")],
    ):
        result = cli(*arguments, "--endpoint-url", minio_https.url)
        assert result.returncode == 1
        assert "--ca-bundle" in result.stderr


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize("changes", [{}, {"verify": False}])
def test_a_credentials_file_is_all_it_takes(minio_https, mount, sandbox, tmp_path, monkeypatch, changes):
    for name in NO_KEYS:
        monkeypatch.delenv(name)
        monkeypatch.delitem(sandbox.variables, name)
    login = credentials_file(tmp_path / "login.json", minio_https, **changes)
    mounted = round_trip(minio_https, mount, tmp_path, credentials_file=login, endpoint_url=None)
    assert "testing-secret" not in mounted.log + mounted.output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"aws_secret_access_key": "wrong-secret"}, "refused the credentials"),
        ({"aws_secret_access_key": None}, "needs both"),
        ({"secret": "wrong-secret"}, "unknown key 'secret'"),
    ],
)
def test_a_bad_credentials_file_beats_good_variables_and_is_refused(minio, cli, tmp_path, changes, message):
    login = credentials_file(tmp_path / "login.json", minio, **changes)
    (tmp_path / "mount").mkdir()
    result = cli("mount", minio.source(), tmp_path / "mount", "--credentials-file", login)
    assert result.returncode != 0
    assert message in result.stderr
    assert "wrong-secret" not in result.stderr


def test_version_2_signatures(minio, s3, mount, tmp_path):
    round_trip(minio, mount, tmp_path, signature_version="s3")
    s3.put("key", b"data")
    assert read_tree(mount(signature_version="s3").path) == {"key": b"data"}
    assert all(request.headers["authorization"].startswith("AWS testing:") for request in s3.log)


def test_customer_keys(minio_https, mount, tmp_path):
    key = base64.b64encode(random_bytes(32, "key"))
    (tmp_path / "key").write_bytes(key + b"\n")
    (tmp_path / "other").write_bytes(random_bytes(32, "other"))
    options = {"ca_bundle": minio_https.ca_bundle}
    mounted = round_trip(minio_https, mount, tmp_path, sse_c_key_file=tmp_path / "key", **options)
    assert key.decode() not in mounted.log + mounted.output

    for key_file, number in [(None, errno.EIO), (tmp_path / "other", errno.EACCES)]:
        without = mount(server=minio_https, sse_c_key_file=key_file, cache_size=0, **options)
        with fails_with(number):
            (without / "plain.bin").read_bytes()
        assert "--sse-c-key-file" in without.log
