"""`s3mountfs doctor`, help and completion."""

import json
import os
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from click.testing import CliRunner
from packaging.version import Version

from s3mountfs import __version__, control
from s3mountfs.cli import SUMMARIES
from s3mountfs.cli import cli as command
from s3mountfs.doctor.machine import check_shared_memory
from tests.support import faults


@pytest.fixture
def doctor(s3, sandbox, monkeypatch):
    """Gives the status, and each line of the output by its subject."""
    s3.put("data/a.txt", "hello")
    monkeypatch.setattr(control, "our_mounts", list)  # Leave this machine's other mounts alone.

    def examine(*flags, source=None):
        arguments = ["doctor", source or s3.source("data"), "--endpoint-url", s3.url, *flags]
        result = CliRunner().invoke(command, arguments, catch_exceptions=False)
        return result.exit_code, {line[6:17].strip(): line for line in result.output.splitlines()}

    return examine


def test_a_healthy_machine_and_bucket(doctor, s3):
    s3.inject(faults.set_header("Date", formatdate(usegmt=True)))
    s3.inject(faults.in_region("eu-west-3"))
    status, lines = doctor()
    healthy = ("libfuse", "FUSE device", "Permission", "Credentials", "Bucket", "Clock", "LIST", "GET")
    assert lines["Mount"].startswith("ok") and "read from a.txt" in lines["Mount"]
    assert [lines[subject] for subject in healthy if not lines[subject].startswith("ok")] == []
    assert status == 0 and "eu-west-3" in lines["Region"]
    assert {"Cache", "/dev/shm", "Latency"} <= lines.keys()


def test_list_denied_is_a_warning_and_get_denied_a_failure(doctor, s3):
    s3.deny_list = True
    status, lines = doctor()
    assert status == 0 and "--manifest" in lines["LIST"] and "--object" in lines["GET"]
    assert doctor("--object", "a.txt")[1]["GET"].startswith("ok")
    s3.inject(faults.status(403), kind="GET")
    status, lines = doctor("--object", "a.txt")
    assert status == 1 and lines["GET"].startswith("FAIL")


def test_an_archive_as_the_source_is_read(doctor, s3):
    s3.put("shard.tar", bytes(1024))
    assert doctor(source=s3.source("shard.tar"))[1]["GET"].startswith("ok")
    s3.inject(faults.status(403), kind="GET")
    assert doctor(source=s3.source("shard.tar"))[1]["GET"].startswith("FAIL")


def test_a_wrong_clock(doctor, s3):
    s3.inject(faults.set_header("Date", formatdate(time.time() + 3600, usegmt=True)))
    s3.inject(faults.status(403, "RequestTimeTooSkewed"))
    status, lines = doctor()
    assert status == 1 and "60 min off" in lines["Clock"]


def test_a_wrong_bucket_and_an_unusable_cache(doctor, tmp_path):
    (tmp_path / "file").touch()
    status, lines = doctor("--cache-dir", str(tmp_path / "file"), source="s3://no-such-bucket")
    assert status == 1 and "does not exist" in lines["Bucket"] and "--cache-dir" in lines["Cache"]


def test_no_credentials(doctor, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    status, lines = doctor()
    assert status == 1 and "--no-sign-request" in lines["Credentials"]
    assert doctor("--no-sign-request")[0] == 0


def test_it_fails_where_only_a_mount_would(doctor, s3, monkeypatch):
    monkeypatch.setenv("S3MOUNTFS_MANIFEST", s3.source("absent.txt"))
    status, lines = doctor()
    assert status == 1 and lines["Mount"].startswith("FAIL") and lines["GET"].startswith("ok")


@pytest.mark.parametrize("is_broken", [False, True])
def test_without_a_source_it_mounts_a_sample(cli, s3, tmp_path, is_broken):
    (tmp_path / "sitecustomize.py").write_text("import os; del os.ftruncate" * is_broken)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    result = cli("doctor", env={"PYTHONPATH": path, "http_proxy": s3.url})
    assert result.returncode == is_broken and not s3.log
    assert f"{'FAIL' if is_broken else 'ok  '}  Mount " in result.stdout


def test_the_version_is_above_every_released_one():
    """Or `pip install --upgrade` would leave the old code in place."""
    reports = (Path(__file__).parents[1] / "released").glob("*/stats.json")
    assert Version(__version__) > max(Version(json.loads(file.read_text())["version"]) for file in reports)


def test_too_little_shared_memory(tmp_path):
    assert "--shm-size" in check_shared_memory(tmp_path / "shm").detail


def test_version_and_a_mistyped_command(cli):
    assert cli("--version").stdout == f"s3mountfs {__version__}\n"
    assert "Did you mean 'mount'?" in cli("mont").stderr
    assert "Choose from mount, unmount, " in cli("version").stderr


@pytest.mark.parametrize("name", SUMMARIES)
def test_every_command_has_help(name):
    result = CliRunner().invoke(command, [name, "--help"])
    assert result.exit_code == 0 and result.output.startswith("Usage:")
    assert " Example" not in result.output


def test_help_groups_the_flags_and_shows_examples():
    shown = CliRunner().invoke(command, ["mount", "--help"]).output
    landmarks = ["Connection:", "--region", "Cache and speed:", "--cache-size", "Examples:"]
    assert sorted(landmarks, key=shown.index) == landmarks


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("unm", "plain,unmount"),
        ("mount --cache-s", "plain,--cache-size"),
        ("mount --prefetch o", "plain,off"),
        ("mount --manifest-format cs", "plain,csv"),
        ("unmount da", "dir,da"),
        ("refresh data/tr", "file,data/tr"),
        ("warm data/tr", "file,data/tr"),
        ("run s3://bucket data -- python tr", "file,tr"),
    ],
)
def test_completion(cli, typed, offered):
    words = {"COMP_WORDS": f"s3mountfs {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(env={"_S3MOUNTFS_COMPLETE": "bash_complete", **words}).stdout == f"{offered}\n"
