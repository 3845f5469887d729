"""Checkpoints on MinIO: real trainers that resume, and buckets with special demands."""

import http.client
import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest
import torch

import s3mountfs
from s3mountfs.checkpoints.upload import background
from tests.support import MiB, faults, random_bytes, wait_until
from tests.support.messages import Reply

TRAINER = Path(__file__).with_name("trainer.py")
MANUAL = (Path(__file__).parents[2] / "docs/checkpoints.md").read_text()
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


def test_two_nodes_resume_to_the_same_weights_after_one_is_killed_in_mid_upload(
    minio, s3, mount, sandbox, tmp_path
):
    @contextmanager
    def job(attempt: str):
        """Each node has a mount and a disk of its own."""
        environment = sandbox.environment({"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"})
        with ExitStack() as stack:
            nodes = []
            for rank, run in enumerate(runs):
                command = [
                    sys.executable,
                    TRAINER,
                    str(rank),
                    tmp_path / attempt,
                    run,
                    minio.source("run"),
                    s3.url,
                ]
                node = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
                nodes.append(stack.enter_context(node))
                stack.callback(node.kill)
            yield nodes

    def states() -> list[tuple[str, str, list[int]]]:
        return [(one.name, one.state, one.missing_parts) for one in s3mountfs.list_checkpoints(runs[0])]

    runs = [mount(server=minio, cache_dir=tmp_path / f"cache{rank}") / "run" for rank in range(2)]
    stuck = s3.inject(
        faults.status(503), key="run/step-4/__1_0.distcp", when=lambda r: r.query.get("partNumber") == "2"
    )
    s3.inject(forward_to(minio.url))
    began = time.time()
    with job("first") as nodes:
        first = [node.stdout.readline().split() for node in nodes]  # Training has not waited for the uploads.
        assert nodes[0].wait(60) == 0
        wait_until(lambda: stuck.hits, timeout=60)
    assert [resumed_at for resumed_at, _ in first] == ["0", "0"]
    assert states() == [("step-2", "complete", []), ("step-4", "incomplete", [1])]
    (record,) = runs[0].glob("step-4/.s3mountfs-uploads/*.done.json")
    times = json.loads(record.read_text())
    assert (
        began - 1 < times["since"] < began + 5
    )  # A rank vouches for its whole life, so it needs no barrier.

    stuck.lift()
    with job("second") as nodes:
        second = [node.communicate(timeout=90)[0].split() for node in nodes]
        assert [node.returncode for node in nodes] == [0, 0]
    assert second == [["2", weights] for _, weights in first]
    assert states() == [("step-2", "complete", []), ("step-4", "complete", [])]
    assert s3mountfs.latest_checkpoint(runs[1]) == runs[1] / "step-4"


@pytest.fixture
def follow(minio, sandbox, tmp_path, monkeypatch):
    """Runs the code of a section of the manual as it stands, but for the bucket's name."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)

    def follow(title: str, **names: object) -> None:
        code = MANUAL.partition(f"# {title}\n")[2].partition("```python\n")[2].partition("```")[0]
        exec(code.replace("s3://bucket", minio.source()), names | {"s3mountfs": s3mountfs})
        background.wait_for(minio.source())

    return follow


def stored(minio) -> list[tuple[int, str]]:
    return [(one.step, one.state) for one in s3mountfs.list_checkpoints(minio.source("runs/run7"))]


def test_the_transformers_recipe_saves_keeps_three_and_resumes(follow, minio):
    import transformers

    def train() -> tuple[int, torch.Tensor]:
        torch.manual_seed(0)
        config = transformers.GPT2Config(vocab_size=8, n_positions=4, n_embd=4, n_layer=1, n_head=1)
        model, seen = transformers.GPT2LMHeadModel(config), []
        model.register_forward_hook(lambda *_: seen.append(1))
        rows = [{"input_ids": row, "labels": row} for row in torch.randint(8, (64, 4))]
        arguments = transformers.TrainingArguments(
            "out",
            max_steps=5,
            save_steps=1,
            save_total_limit=2,
            lr_scheduler_type="constant",
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
        )
        follow("The transformers Trainer", trainer=transformers.Trainer(model, arguments, train_dataset=rows))
        return len(seen), model.lm_head.weight

    steps, weights = train()
    assert (steps, stored(minio)) == (5, [(3, "complete"), (4, "complete"), (5, "complete")])
    for row in minio.client.list_objects_v2(Bucket=minio.name, Prefix="runs/run7/checkpoint-5/")["Contents"]:
        minio.delete(row["Key"])
    shutil.rmtree("out")
    steps, resumed = train()
    assert (steps, torch.equal(resumed, weights)) == (1, True)


@pytest.mark.filterwarnings("ignore")
def test_the_lightning_recipe_saves_keeps_three_and_resumes(follow, minio):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.steps = torch.nn.Parameter(torch.zeros(1)), 0

        def training_step(self, batch):
            self.steps += 1
            return (self.weight - batch).square().sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    first, second = Model(), Model()
    follow("Lightning", model=first, loader=torch.utils.data.DataLoader([1.0, 1.0]))
    assert stored(minio) == [(16, "complete"), (18, "complete"), (20, "complete")]
    minio.delete("runs/run7/epoch=9-step=20.ckpt")
    shutil.rmtree("lightning_logs")
    follow("Lightning", model=second, loader=torch.utils.data.DataLoader([1.0, 1.0]))
    assert (first.steps, second.steps, torch.equal(second.weight, first.weight)) == (20, 2, True)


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
    s3mountfs.upload(folder, minio.source("step"), endpoint_url=minio.url, overwrite=True)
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


def test_a_mount_of_the_past_gives_the_latest_of_that_time(minio, mount, tmp_path):
    minio.client.put_bucket_versioning(Bucket=minio.name, VersioningConfiguration={"Status": "Enabled"})
    (tmp_path / "model.pt").write_bytes(b"weights")
    s3mountfs.upload([tmp_path / "model.pt"], minio.source("step-1"), endpoint_url=minio.url)
    time.sleep(1)  # The store's times may be whole seconds.
    past = mount(server=minio, as_of=datetime.now(UTC).isoformat())
    s3mountfs.upload([tmp_path / "model.pt"], minio.source("step-2"), endpoint_url=minio.url, keep=1)
    assert (s3mountfs.latest_checkpoint(past.path) / "model.pt").read_bytes() == b"weights"
    assert s3mountfs.latest_checkpoint(past.path) == past / "step-1"
