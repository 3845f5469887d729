"""The rows of a manifest on the local disk."""

import json

import pytest

from s3mountfs.manifests.local_rows import rows_of_local_file
from s3mountfs.manifests.options import ManifestOptions
from tests.manifests.samples import SOURCE


def test_rows_of_a_local_file_keep_their_number_and_order(tmp_path):
    rows = [{"a": "./x", "b": "s3://o/y"}, {"a": None}, {"a": "/mnt/z"}, {"a": "x", "b": "https://host/u?v"}]
    (tmp_path / "rows").write_text("\n".join(map(json.dumps, rows)))
    found = rows_of_local_file(tmp_path / "rows", ManifestOptions(keys=("a=img", "b")))
    assert list(found) == [["img/x", "s3://o/y"], [], ["/mnt/z"], ["img/x", "https://host/u?v"]]


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ('{"a": "x"}', ("a=../img",), [["../img/x"]]),
        ('{"a": "x"}', ("a=s3://bucket",), [["s3://bucket/x"]]),
        ("2025-06-01 12:00:00   1 d/a\n2025-06-01 12:00:00   1 e/b\n", (), [["s3://bucket/d/a"], []]),
    ],
)
def test_rows_of_a_local_file_lead_to_the_objects_that_a_mount_would_show(tmp_path, content, keys, expected):
    (tmp_path / "rows").write_text(content)
    assert list(rows_of_local_file(tmp_path / "rows", ManifestOptions(keys=keys), SOURCE)) == expected
