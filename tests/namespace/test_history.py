"""Listings of versions, from replies that are written out here. tests/real has them from MinIO."""

import errno
import gzip
import json
import os
import re
from contextlib import closing
from datetime import UTC, date, datetime

import pytest

from s3mountfs.config import OPTIONS, Settings
from s3mountfs.errors import ConfigError, S3MountError
from s3mountfs.manifests.listing.history import History
from s3mountfs.metrics import Metrics
from s3mountfs.model import Source
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store
from tests.support import fails_with, faults
from tests.support.messages import Reply
from tests.support.tree_model import expected_tree, listed_tree

JUNE_5 = datetime(2025, 6, 5, tzinfo=UTC)
TRUNCATED = "<IsTruncated>true</IsTruncated><NextKeyMarker>k</NextKeyMarker>"
ENCODED = "<EncodingType>url</EncodingType>"
DENIED = faults.status(403, "AccessDenied")


def event(key, day, version_id, kind="Version"):
    details = "<ETag>e</ETag><Size>1</Size>" * (kind == "Version")
    return (
        f"<{kind}><Key>{key}</Key><VersionId>{version_id}</VersionId>"
        f"<LastModified>2025-06-{day:02}T00:00:00.000Z</LastModified>{details}</{kind}>"
    )


def deletion(key, day):
    return event(key, day, "marker", "DeleteMarker")


def document(root, content):
    body = f'<{root} xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{content}</{root}>'.encode()
    return lambda request, answer: Reply(200, {}, body)


def answer_with(s3, question, fault):
    s3.inject(fault, when=lambda request: question in request.query)


def list_versions(s3, *pages):
    def answer(request, rest):
        if "version-id-marker" not in request.query and request.query.keys() & {"key-marker", "delimiter"}:
            after = request.query.get("key-marker", "z")
            later = (each for page in pages for each in page if re.search("<Key>(.*)</Key>", each)[1] > after)
            return document("ListVersionsResult", ENCODED + "".join(later))(request, rest)
        number = int(request.query.get("version-id-marker", 0))
        more = f"{TRUNCATED}<NextVersionIdMarker>{number + 1}</NextVersionIdMarker>"
        content = ENCODED + "".join(pages[number]) + more * (number + 1 < len(pages))
        return document("ListVersionsResult", content)(request, rest)

    answer_with(s3, "versions", answer)


def view(s3, moment=JUNE_5, scheme="s3"):
    """The version id of each key, and the warnings."""
    warnings, found = [], []
    with closing(Store(Connection(endpoint_url=s3.url, retry_deadline=0), Metrics(), s3.name)) as store:
        batches = History(store, Source(scheme, s3.name, ""), moment).list_all(warnings.append, found.clear)
        for batch in batches:
            found += ((key, version.id) for key, version in batch)
    return sorted(found), " ".join(warnings)


def test_the_last_event_by_then_counts_wherever_the_pages_are_cut(s3):
    list_versions(
        s3,
        [event("a", 9, "later"), event("a", 5, "last in its second")],
        [],
        [event("a", 5, "first in its second"), event("a", 1, "older"), deletion("b", 3)],
        [
            event("b", 2, "deleted"),
            deletion("c+%2B", 6),
            event("c+%2B", 2, "deleted later"),
            event("d", 6, "later"),
        ],
    )
    assert view(s3) == ([("a", "last in its second"), ("c +", "deleted later")], "")


def test_a_lifecycle_rule_that_reaches_the_time_gets_a_warning(s3):
    list_versions(s3, [event("a", 1, "kept"), event("b", 9, "may have replaced one")])
    expiry = "<NoncurrentVersionExpiration><NoncurrentDays>2</NoncurrentDays></NoncurrentVersionExpiration>"
    answer_with(
        s3, "lifecycle", document("LifecycleConfiguration", f"<Rule><Status>Enabled</Status>{expiry}</Rule>")
    )
    assert "keeps replaced versions for only 2 days" in view(s3)[1]
    assert view(s3, datetime.now(UTC))[1] == ""


def test_a_version_that_has_expired_is_refused_unless_it_may_be_missing(s3, mount, cli, tmp_path):
    list_versions(s3, [event("a", 1, "kept"), deletion("b", 9)])

    def status(*arguments):
        result = cli(*arguments, "--endpoint-url", s3.url)
        assert result.returncode == 0 or "--allow-missing" in result.stderr
        return result.returncode

    write = "index", s3.source(), "--as-of", "2025-06-05", "-o", tmp_path / "i"
    assert status("mount", s3.source(), tmp_path, "--as-of", "2025-06-05") == 1
    assert (status(*write), os.listdir(tmp_path)) == (1, [])
    assert status(*write, "--allow-missing") == 0
    assert [status("index", "--check", tmp_path / "i", *flag) for flag in ([], ["--allow-missing"])] == [1, 0]
    mounted = mount(as_of="2025-06-05", allow_missing=True)
    assert (os.listdir(mounted.path), "expired: 1 (one is b)" in mounted.output) == (["a"], True)


def test_the_past_has_escaped_names_too(s3, mount):
    objects = dict(
        zip(["./a", "b//c", "model", "model/weights", "z" * 256], [b"1", b"2", b"3", b"4", b"5"], strict=True)
    )
    s3.put_many(objects)
    tags = {key: f"<ETag>{s3.objects[key].etag}<" for key in objects}
    list_versions(s3, [event(key, 1, "v1").replace("<ETag>e<", tags[key]) for key in objects])
    assert listed_tree(mount(as_of="2025-06-05").path) == expected_tree(objects)
    assert {request.query.get("versionId") for request in s3.requests("GET", objects)} == {"v1"}


def test_suspended_versioning_gets_a_warning(s3):
    list_versions(s3, [event("a", 1, "null")])
    answer_with(s3, "versioning", document("VersioningConfiguration", "<Status>Suspended</Status>"))
    found, warnings = view(s3)
    assert (found, "suspended" in warnings) == ([("a", "null")], True)


@pytest.mark.parametrize(
    ("reply", "arguments", "message"),
    [
        (DENIED, {}, "s3:ListBucketVersions"),
        (faults.status(501, "NotImplemented"), {}, "cannot list versions"),
        (document("ListBucketResult", ""), {}, "cannot list versions"),
        (document("html", ""), {}, "not a listing of versions"),
        (document("ListVersionsResult", TRUNCATED), {}, "does not advance"),
        (document("ListVersionsResult", "<IsTruncated>true</IsTruncated>"), {}, "where to go on"),
        (document("ListVersionsResult", event("a", 1, "null")), {}, "no version ids.*put-bucket-versioning"),
        (document("ListVersionsResult", event("a", 9, "later")), {}, "nothing below.*a later --as-of"),
        (DENIED, {"moment": datetime(9999, 1, 1, tzinfo=UTC)}, "in the future"),
        (DENIED, {"scheme": "gs"}, "Google"),
    ],
)
def test_refusals_name_the_cause(s3, reply, arguments, message):
    answer_with(s3, "versioning", DENIED)
    answer_with(s3, "versions", reply)
    with pytest.raises(S3MountError, match=message):
        view(s3, **arguments)


def test_a_denied_version_names_the_permission(s3, mount, tmp_path):
    lines = [
        {"format": "s3mountfs-index", "version": 2, "source": s3.source()},
        ["a", 1, "e", 0, 0, "x+y/="],
        {"objects": 1},
    ]
    (tmp_path / "i").write_bytes(gzip.compress("\n".join(map(json.dumps, lines)).encode()))
    s3.inject(DENIED, when=lambda request: request.query.get("versionId") == "x+y/=")
    mounted = mount(manifest=tmp_path / "i")
    with fails_with(errno.EACCES, errno.EIO):
        (mounted / "a").read_bytes()
    assert "s3:GetObjectVersion" in mounted.log


@pytest.mark.parametrize(
    "written",
    [
        "2025-06-05",
        "2025-06-05 00:00",
        "20250605T000000z",
        "2025-06-05T02:00+02:00",
        date(2025, 6, 5),
        JUNE_5,
    ],
)
def test_ways_to_write_a_time(written):
    assert OPTIONS["as_of"].parse(written, "--as-of") == JUNE_5


def test_bad_uses_of_a_time():
    for written in ("yesterday", "1749081600", "0001-01-01T00:00+02:00", ""):
        with pytest.raises(ConfigError, match="--as-of: expected a time such as"):
            OPTIONS["as_of"].parse(written, "--as-of")
    with pytest.raises(ConfigError, match="uses no manifest"):
        Settings.resolve("s3://bucket", "/mnt", {"as_of": JUNE_5, "manifest": ("list.txt",)})
