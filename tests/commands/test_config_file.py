"""Reading YAML configs."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs import ConfigError
from s3mountfs.config.file import ConfigFile
from s3mountfs.model import GIB

ONE_MOUNT = "mounts:\n  data:\n    source: s3://bucket\n    mountpoint: /mnt/data\n"


@pytest.fixture
def load(tmp_path):
    def load(content, **given):
        file = tmp_path / "mounts.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ConfigFile(file).settings(given)

    return load


def test_mounts_override_defaults_and_flags_override_both(load):
    first, second = load(
        """
        defaults: {cache-size: 1G, region: shared, profile: shared}
        mounts:
          a: &a {source: s3://a, mountpoint: /mnt/a, profile: own, archives: yes}
          b: {<<: *a, mountpoint: /mnt/b, cache_size: null}
        """,
        region="flag",
    )
    assert (first.cache_size, first.region, first.profile) == (GIB, "flag", "own")
    assert (second.cache_size, second.archives, second.mountpoint) == (None, True, Path("/mnt/b"))


def test_yamls_traps_do_not_bite(load):
    (chosen,) = load(
        """
        mounts:
          007:
            source: s3://0123
            mountpoint: /mnt/data
            file-mode: 0644
            dir-mode: 755
            prefetch: off
            manifest: off
            profile: 010
            region: no
            manifest-key: [1e3, 12:30]
        """
    )
    assert (chosen.source.bucket, chosen.file_mode, chosen.dir_mode) == ("0123", 0o644, 0o755)
    assert (chosen.prefetch, chosen.manifest, chosen.profile, chosen.region) == ("off", ("off",), "010", "no")
    assert chosen.manifest_key == ("1e3", "12:30")


def test_variables_home_and_relative_paths(load, tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKET", "from-variable")
    (tmp_path / "names.txt").touch()
    (chosen,) = load(
        """
        mounts:
          data:
            source: s3://${BUCKET}/$${literal}
            mountpoint: ~/data
            cache-dir: ${NOT_SET:-cache}
            manifest: [names.txt, "a-{0..9}.tar"]
        """
    )
    assert str(chosen.source) == "s3://from-variable/${literal}"
    assert (chosen.mountpoint, chosen.cache_dir) == (Path.home() / "data", tmp_path / "cache")
    assert chosen.manifest == (str(tmp_path / "names.txt"), "a-{0..9}.tar")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(load, encoding):
    assert load(ONE_MOUNT.replace("\n", "\r\n\r\n").encode(encoding)) == load(ONE_MOUNT)


@pytest.mark.parametrize("space", ["\N{NO-BREAK SPACE}", "\N{IDEOGRAPHIC SPACE}", "\N{THIN SPACE}"])
def test_spaces_pasted_from_a_page_count_as_plain_except_within_a_value(load, space):
    clean = ONE_MOUNT + "    manifest-key:\n      - image \n    profile: a_b \n"
    (chosen,) = load(clean.replace(" ", space).replace("_", space))
    assert (chosen.source.bucket, chosen.manifest_key, chosen.profile) == ("bucket", ("image",), f"a{space}b")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("mounts: {a: {source:\xa0s3://b}}", r"line 1: .*no-break space \(U\+00A0\) at column 21"),
        (ONE_MOUNT + "    \u200bregion: x", "line 5: .*zero width space"),
        (ONE_MOUNT + "    cache-sise: 1G", "line 5: unknown key 'cache-sise'. Did you mean 'cache-size'"),
        (ONE_MOUNT + "    ttl: 5", "line 5: unknown key 'ttl'. Did you mean 'metadata-ttl'"),
        (ONE_MOUNT + "    bucket: b", "line 5: unknown key 'bucket'. Choose from source, mountpoint, "),
        (ONE_MOUNT + "    cache-size: lots", "line 5: cache-size: expected a size"),
        (ONE_MOUNT + "    source: s3://other", "line 5: 'source' is given twice"),
        (ONE_MOUNT + "    region: ${NOT_SET}", r"line 5: \$\{NOT_SET\} is not set"),
        (ONE_MOUNT + "    manifest: {0..9}", "line 5: .* in quotes"),
        (ONE_MOUNT + "\tregion: x", "line 5: this is not valid YAML.*plain spaces"),
        (ONE_MOUNT + "    aws_secret_access_key: x", "line 5: .*credentials-file"),
        (ONE_MOUNT + "  more: {source: s3://b, mountpoint: /mnt/data/b}", "line 5: .* overlap"),
        (ONE_MOUNT + "  more: {source: s3://b}", "line 5: the mount 'more' needs a `mountpoint`"),
        (ONE_MOUNT + "version: 2", "line 5: .*Upgrade"),
        (ONE_MOUNT.replace("s3://", ""), "line 3: 'bucket' is not a source"),
        ("source: s3://bucket", "line 1: .* under `mounts`"),
        ("mounts: [a, b]", "line 1: expected lines of the form"),
        ("mounts: &loop {<<: *loop}", "line 1"),
        ("# nothing", "is empty"),
        (b"\x80\x81", "not a text file"),
        pytest.param("[" * 100_000, "nested", id="deep"),
        pytest.param("#" * 2_000_000, "over 1 MiB", id="huge"),
    ],
)
def test_a_mistake_gets_its_line_and_cure(load, content, message):
    with pytest.raises(ConfigError, match=rf"mounts\.yaml.*{message}"):
        load(content)


@given(st.integers(0, len(ONE_MOUNT)), st.text(" \n\t:-[]{}&*!|>'\"%#$~<,?a\\", max_size=8))
def test_a_damaged_file_loads_or_gets_a_clear_error(load, place, noise):
    try:
        assert load(ONE_MOUNT[:place] + noise + ONE_MOUNT[place:])
    except ConfigError as error:
        assert "mounts.yaml" in str(error)
