"""Checkpoints on MinIO: a trainer that is killed and resumes, and buckets with special demands."""

import http.client
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest

import s3mountfs
from tests.support import MiB, faults, random_bytes, wait_until
from tests.support.messages import Reply

TRAINER = Path(__file__).with_name("trainer.py")
LARGE = random_bytes(17 * MiB)


def forward_to(url: str):
    """Makes the faulty server a proxy. The Host header stays, and with it the signature."""

    def forward(request, answer):
        method, key = ("GET", "") if request.kind == "LIST" else (request.kind, f"/{quote(request.key)}")
        target = f"/{request.bucket}{key}?{urlencode(request.query, quote_via=quote)}"
        with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
            connection.request(method, target, request.body, request.headers)
            reply = connection.getresponse()
            headers = {name: value for name, value in reply.getheaders() if name != "Transfer-Encoding"}
            return Reply(reply.status, headers, reply.read())

    return forward


def test_a_trainer_killed_in_mid_upload_resumes_to_the_same_weights(minio, s3, mount, sandbox, tmp_path):
    def trainer(local: str) -> subprocess.Popen[str]:
        command = [sys.executable, TRAINER, run, minio.source("run"), s3.url, tmp_path / local]
        return subprocess.Popen(command, env=sandbox.environment(), stdout=subprocess.PIPE, text=True)

    def stored(folder: str) -> int:
        return minio.client.list_objects_v2(Bucket=minio.name, Prefix=f"run/{folder}/")["KeyCount"]

    run = mount(server=minio) / "run"
    stuck = s3.inject(
        faults.status(503), key="run/step-4/optimizer.pt", when=lambda r: r.query.get("partNumber") == "2"
    )
    s3.inject(forward_to(minio.url))
    with trainer("first") as first:
        try:
            resumed_at, weights = first.stdout.readline().split()  # Training has not waited for the uploads.
            wait_until(lambda: stuck.hits and stored("step-4") == 3, timeout=60, every=0.2)
        finally:
            first.kill()
    assert resumed_at == "0"
    assert (run / "step-4/model.safetensors").exists()
    assert s3mountfs.latest_checkpoint(run) == run / "step-2"

    stuck.lift()
    s3.clear_log()
    with trainer("second") as second:
        try:
            printed, _ = second.communicate(timeout=90)
        finally:
            second.kill()
    assert (second.returncode, printed.split()) == (0, ["2", weights])
    assert s3.count("PUT", "run/step-4/model.safetensors") == 0
    assert s3mountfs.latest_checkpoint(run) == run / "step-6"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/large").write_bytes(LARGE)
    (tmp_path / "out/small").write_bytes(b"old")
    return tmp_path / "out"


@pytest.mark.parametrize("checksums", ["when_required", "when_supported"])
def test_a_bucket_with_object_lock(minio, mount, folder, monkeypatch, checksums):
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", checksums)
    minio.name += "-locked"
    minio.client.create_bucket(Bucket=minio.name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    minio.client.put_object_lock_configuration(
        Bucket=minio.name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    s3mountfs.upload(folder, minio.source("step"), endpoint_url=minio.url)
    (folder / "small").write_bytes(b"new")
    s3mountfs.upload(folder, minio.source("step"), endpoint_url=minio.url)
    found = s3mountfs.latest_checkpoint(mount(server=minio).path)
    assert ((found / "small").read_bytes(), (found / "large").read_bytes() == LARGE) == (b"new", True)


def test_encrypted_files_are_skipped_although_their_etags_are_no_digests(minio_https, mount, folder):
    (key := folder.parent / "key").write_bytes(random_bytes(32, "key"))
    options = {"ca_bundle": minio_https.ca_bundle, "sse_c_key_file": key}
    client, bucket = minio_https.client, minio_https.name
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for _ in range(2):
        s3mountfs.upload(folder, minio_https.source("step"), endpoint_url=minio_https.url, **options)
    versions = [row["Key"] for row in client.list_object_versions(Bucket=bucket)["Versions"]]
    assert (versions.count("step/large"), versions.count("step/small")) == (1, 1)
    mounted = mount(server=minio_https, **options)
    assert s3mountfs.latest_checkpoint(mounted.path) == mounted / "step"
