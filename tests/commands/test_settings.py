"""Option values, sources, and which layer wins."""

import base64
import math
import pwd
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs import ConfigError
from s3mountfs.config import OPTIONS, Settings, parse_object_uri, parse_source
from s3mountfs.config.fstab import parse_mount_options
from s3mountfs.config.settings import from_keywords, resolve_connection
from s3mountfs.host import log_files
from s3mountfs.host.mountpoint import runtime_dir
from s3mountfs.model import GIB, MIB, Source


def settings(**options):
    return Settings.resolve("s3://bucket", "/mnt/data", from_keywords(options))


@pytest.mark.parametrize(
    ("name", "written", "meant"),
    [
        ("cache_size", "200MiB", 200 * MIB),
        ("cache_size", "10G", 10 * GIB),
        ("cache_size", "10Gi", 10 * GIB),
        ("cache_size", " 1.5 gb ", 1_500_000_000),
        ("cache_size", "0", 0),
        ("cache_size", 4096, 4096),
        ("metadata_ttl", "Indefinite", math.inf),
        ("metadata_ttl", math.inf, math.inf),
        ("metadata_ttl", "0.5", 0.5),
        ("metadata_ttl", "10m", 600),
        ("file_mode", "644", 0o644),
        ("file_mode", "0644", 0o644),
        ("file_mode", 0o644, 0o644),
        ("uid", "root", 0),
        ("gid", "1000", 1000),
        ("archives", "Yes", True),
        ("archives", False, False),
        ("archive_encoding", "Shift-JIS", "shift_jis"),
        ("prefetch", "OFF", "off"),
        ("manifest", "Off", ("off",)),
        ("manifest_key", ["a", "b=c"], ("a", "b=c")),
        ("endpoint_url", "http://127.0.0.1:9000/", "http://127.0.0.1:9000"),
    ],
)
def test_values_as_people_write_them(name, written, meant):
    assert getattr(settings(**{name: written}), name) == meant


@pytest.mark.parametrize(
    ("name", "written", "cure"),
    [
        ("cache_size", "1,5 GB", "200MiB"),
        ("cache_size", "-1", "200MiB"),
        ("cache_size", True, "200MiB"),
        ("cache_size", ["1G"], "one value"),
        ("chunk_size", "1K", "at least 64 KiB"),
        ("memory_limit", "512", "at least 32 MiB"),
        ("metadata_ttl", "nan", "indefinite"),
        ("retry_deadline", "indefinite", "seconds"),
        ("file_mode", 644, "0o644"),
        ("file_mode", "0999", "octal"),
        ("max_connections", 0, "from 1"),
        ("uid", "no such user", "name of a user"),
        ("endpoint_url", "localhost:9000", "http://"),
        ("ca_bundle", "/no/such/file", "no file"),
        ("prefetch", "on", "auto, off, all"),
        ("cach_size", "1G", "Did you mean 'cache_size'"),
    ],
)
def test_a_bad_value_names_the_option_and_the_cure(name, written, cure):
    with pytest.raises(ConfigError, match=f"{name}.*{cure}"):
        settings(**{name: written})


@pytest.mark.parametrize(
    "options",
    [
        {"manifest": ["off", "s3://bucket/list.txt"]},
        {"archive_encoding": "utf-16"},
        {"archive_encoding": "base64"},
        {"archive_encoding": "japanese"},
        {"no_sign_request": True, "requester_pays": True},
        {"memory_limit": "64MiB", "chunk_size": "64MiB"},
    ],
)
def test_options_that_contradict_each_other(options):
    with pytest.raises(ConfigError):
        settings(**options)


@given(st.sampled_from(list(OPTIONS.values())), st.text() | st.text("0123456789.kKiB ~/:[]"))
def test_any_text_is_a_value_or_a_clear_error(option, text):
    try:
        assert option.parse(text, "here") is not None
    except ConfigError as error:
        assert str(error).startswith("here: ")


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=50))
def test_keys_in_uris_are_taken_literally(folder):
    assert parse_object_uri(f"s3://b/{folder}x")[1].key == f"{folder}x"
    assert parse_source(f"S3://b/{folder}x/") == Source("s3", "b", f"{folder}x/")


@pytest.mark.parametrize("source", ["bucket", "s3://", "s3:/bucket", "s3://a b", "ftp://b", "s3://b/*"])
def test_bad_sources(source):
    with pytest.raises(ConfigError):
        parse_source(source)


def test_a_password_in_a_url_is_refused_without_being_repeated():
    for attempt in (
        lambda: parse_source("s3://key:hunter2@bucket"),
        lambda: parse_source("s3://key:hunter2/and/more@bucket"),
        lambda: settings(endpoint_url="https://key:hunter2@127.0.0.1"),
    ):
        with pytest.raises(ConfigError, match="--credentials-file") as raised:
            attempt()
        assert "hunter2" not in str(raised.value)


def test_a_stores_address_in_the_source():
    for source in ("http://127.0.0.1:9000/bucket", "s3://127.0.0.1:9000/bucket"):
        with pytest.raises(ConfigError, match="--endpoint-url"):
            parse_source(source)


def test_a_user_without_a_home_folder(monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(ConfigError, match="--cache-dir"):
        settings()
    assert resolve_connection({}).scheme == "s3"
    assert log_files.default_log_file(Path("/mnt/data")).parent == runtime_dir()


def test_given_options_beat_variables_which_beat_the_file(monkeypatch):
    monkeypatch.setenv("S3MOUNTFS_REGION", "from-variable")
    monkeypatch.setenv("S3MOUNTFS_PROFILE", "from-variable")
    monkeypatch.setenv("S3MOUNTFS_DEBUG", "")
    from_file = {"region": "from-file", "profile": "from-file", "debug": True}
    chosen = Settings.resolve("s3://b", "m", {"region": "given"}, from_file)
    assert (chosen.region, chosen.profile, chosen.debug) == ("given", "from-variable", True)
    assert chosen.mountpoint == Path.cwd() / "m"


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("S3MOUNTFS_CACHE_SIZE", "lots")
    with pytest.raises(ConfigError, match="S3MOUNTFS_CACHE_SIZE"):
        settings()


def test_a_small_memory_limit_lowers_only_the_default_of_connections():
    chosen = [
        {"memory_limit": "2GiB"},
        {"memory_limit": "64MiB"},
        {"memory_limit": "64MiB", "max_connections": 300},
    ]
    assert [settings(**each).connection().max_connections for each in chosen] == [256, 128, 300]


def test_fstab_options():
    line = "rw,_netdev,x-systemd.automount,allow_other,cache-size=1G,manifest_key=a=b,manifest_key=c,dev,suid"
    assert parse_mount_options([line]) == {
        "allow_other": True,
        "cache_size": GIB,
        "manifest_key": ("a=b", "c"),
    }
    with pytest.raises(ConfigError, match="Did you mean 'allow_other'"):
        parse_mount_options(["allowother"])


def test_sse_c_keys_raw_or_in_base64(tmp_path):
    key, file = b" " + bytes(range(30)) + b"\n", tmp_path / "key"
    for content in (key, key + b"\n", base64.b64encode(key) + b"\r\n"):
        file.write_bytes(content)
        assert settings(sse_c_key_file=file).connection().sse_c_key == key
    file.write_text("hunter2")
    with pytest.raises(ConfigError, match="32 bytes"):
        settings(sse_c_key_file=file).connection()


def test_every_option_is_documented():
    page = (Path(__file__).parents[2] / "docs/options.md").read_text()
    assert [option.flag for option in OPTIONS.values() if f"`{option.flag}" not in page] == []
