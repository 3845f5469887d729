"""Hosts that show mounts in their own way, or restrict them: gVisor and AppArmor."""

import os

import pytest

from s3mountfs import MountError, control
from s3mountfs.host import apparmor, mounting
from tests.support.processes import is_mounted

PROFILE = """\
profile fusermount3 /usr/bin/fusermount3 {
  mount fstype=@{fuse_types} options=(nosuid,nodev,rw) -> @{HOME}/**/,
  mount fstype=@{fuse_types} options=(nosuid,nodev,ro) -> @{HOME}/**/,
  mount fstype=@{fuse_types} options=(nosuid,nodev,ro) -> /mnt/{,**/},
  mount fstype=@{fuse_types} options=(nosuid,nodev,ro) -> @{run}/user/@{uid}/*/,
  umount /elsewhere/**/,
}
"""
AS_UNDER_GVISOR = """
import builtins, io, re

def open_as_under_gvisor(file, *arguments, real=open, **options):
    if file != "/proc/self/mountinfo":
        return real(file, *arguments, **options)
    with real(file, "rb") as table:
        return io.BytesIO(re.sub(rb" - fuse\\S* \\S+ ", b" - fuse none ", table.read()))

builtins.open = open_as_under_gvisor
"""


@pytest.mark.slow
def test_a_mount_is_found_without_its_type_and_source(cli, s3, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AS_UNDER_GVISOR)
    (path := tmp_path / "data").mkdir()
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))}
    cli("mount", s3.source(), path, "--endpoint-url", s3.url, env=env, check=True)
    assert s3.source() in cli("stats", path, env=env, check=True).stdout
    cli("unmount", path, env=env, check=True)
    assert not is_mounted(path)


def test_another_filesystem_of_the_plain_type_is_not_ours():
    line = b"9 1 0:30 / /data rw - fuse none rw,fd=3,rootmode=40000,user_id=0,group_id=0,max_read=131072"
    assert control._parse_mount(line).type == "fuse"


@pytest.mark.parametrize("has_profile", [True, False])
def test_a_denial_names_apparmor_and_its_folders(tmp_path, monkeypatch, has_profile):
    (helper := tmp_path / "fusermount3").write_text("#!/bin/sh\necho 'mount failed: Permission denied' >&2")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(apparmor, "PROFILE", tmp_path / "profile")
    if has_profile:
        apparmor.PROFILE.write_text(PROFILE)
    with pytest.raises(MountError, match="Permission denied") as raised:
        mounting.mount(tmp_path, "s3://bucket", allow_other=False)
    assert ("AppArmor" in str(raised.value)) == has_profile
    assert ("only below ~, /mnt, /run/user/UID. " in str(raised.value)) == has_profile
