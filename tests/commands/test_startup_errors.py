"""A mount that cannot work says why and what to do, and leaves nothing behind."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from s3mountfs import MountError
from s3mountfs.fuse.libfuse import load_libfuse
from s3mountfs.host import checks
from tests.support import faults
from tests.support.processes import NOBODY, is_mounted, python


@pytest.fixture
def refusal(cli, s3, tmp_path):
    """Tries a background mount, which has to fail, and gives what it said."""
    (tmp_path / "data").mkdir()

    def attempt(*flags, source=None, mountpoint=tmp_path / "data", env=None):
        result = cli("mount", source or s3.source(), mountpoint, "--endpoint-url", s3.url, *flags, env=env)
        assert result.returncode != 0 and not is_mounted(mountpoint)
        assert "Traceback" not in result.stderr and result.stdout == ""
        return result.stderr

    return attempt


@pytest.mark.parametrize("flags", [(), ("--foreground",)])
def test_wrong_bucket(refusal, flags):
    said = refusal(*flags, source="s3://no-such-bucket")
    assert "no-such-bucket" in said and "does not exist" in said


def test_a_manifest_in_the_bucket_needs_its_uri(refusal, s3):
    s3.put_many({"a.jpg": "a", "train.txt": "a.jpg\n"})
    said = refusal("--manifest", "train.txt")
    assert "does not exist on this machine" in said and "give its whole URI" in said


def test_refused_credentials(refusal, s3):
    s3.inject(faults.accept_keys(["another"]))
    said = refusal()
    assert "refused the credentials" in said and "--profile" in said


def test_missing_credentials(refusal):
    said = refusal(env={"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None})
    assert "no credentials" in said and "--no-sign-request" in said


def test_unknown_profile(refusal):
    assert "--profile" in refusal("--profile", "absent")


def test_unreachable_endpoint(refusal, s3):
    with s3.outage():
        said = refusal()
    assert s3.url in said and "--endpoint-url" in said


def test_https_to_a_plain_port(refusal, s3):
    said = refusal("--endpoint-url", s3.url.replace("http:", "https:"))
    assert "with http://" in said and "--ca-bundle" not in said


def test_missing_libfuse(refusal, tmp_path):
    said = refusal("--driver", "fusepy", env={"FUSE_LIBRARY_PATH": str(tmp_path / "libfuse3.so")})
    assert "libfuse" in said and "install fuse3" in said


def test_libfuse_2_is_refused(monkeypatch):
    old = SimpleNamespace(fuse_version_major=2, fuse_version_minor=9)
    monkeypatch.setitem(sys.modules, "mfusepy", old)
    monkeypatch.setenv("FUSE_LIBRARY_NAME", "fuse")
    with pytest.raises(MountError, match=r"libfuse 2\.9 is too old.*install fuse3"):
        load_libfuse()


def test_bad_mountpoints(refusal, tmp_path):
    assert f"mkdir -p {tmp_path}/absent" in refusal(mountpoint=tmp_path / "absent")
    (tmp_path / "file").touch()
    assert "Not a directory" in refusal(mountpoint=tmp_path / "file")


@pytest.mark.parametrize("flag", ["--cache-dir", "--log-file"])
@pytest.mark.parametrize("way", ["data", "link"])
def test_the_daemons_own_files_cannot_be_on_the_mount(refusal, tmp_path, flag, way):
    (tmp_path / "link").symlink_to("data")
    said = refusal(flag, tmp_path / way / "inside")
    assert "on the mount itself" in said and flag in said
    assert os.listdir(tmp_path / "data") == []


def test_metrics_port_in_use(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --metrics-port" in refusal("--metrics-port", taken.getsockname()[1])


def test_missing_fuse_device(monkeypatch, tmp_path):
    monkeypatch.setattr(checks, "FUSE_DEVICE", str(tmp_path / "fuse"))
    with pytest.raises(MountError, match=r"modprobe fuse.*--device /dev/fuse"):
        checks.check_device()


def test_fuse_device_closed_to_an_ordinary_user(tmp_path):
    device = "/dev/fuse"
    if os.geteuid() != 0 or os.stat(device).st_mode & 0o006:  # It is open here, so a closed file stands in.
        device = tmp_path / "fuse"
        device.touch(mode=0)
    code = f"""
        import os
        from s3mountfs import MountError
        from s3mountfs.host import checks
        checks.FUSE_DEVICE = "{device}"
        if os.geteuid() == 0:
            os.setgid({NOBODY})
            os.setuid({NOBODY})
        try:
            checks.check_device()
        except MountError as error:
            print(error)
    """
    said = subprocess.check_output(python(code), text=True, timeout=60)
    assert "closed to your user" in said and f"chmod 666 {device}" in said


def test_what_an_ordinary_user_needs_besides(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MountError, match="fusermount3 is missing"):
        checks.check_privileges()
    config = tmp_path / "fuse.conf"
    config.write_text("user_allow_other\n")
    checks.check_allow_other(config)
    config.write_text("#user_allow_other\n")
    with pytest.raises(MountError, match="user_allow_other"):
        checks.check_allow_other(config)
