"""Runs the code blocks of docs/recipes.md as they stand, but for the buckets' names."""

import io
import json
import re
import subprocess
from pathlib import Path

import av
import numpy
import pyarrow.parquet
import pytest
import safetensors.torch
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel
from tests.archives.samples import make_tar
from tests.support import Service, wait_until

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
SECTIONS = {text.partition("\n")[0]: text for text in PAGE.split("\n## ")[1:]}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def follow(minio, minio_url, sandbox, tmp_path, monkeypatch):
    """Runs a section's blocks, and gives the arguments of each call of `train`."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.url)
    monkeypatch.chdir(tmp_path)
    nearby = Service(minio_url)

    def run(title: str, **names: object) -> list[tuple]:
        calls = []
        names |= {"train": lambda *arguments: calls.append(arguments), "transform": to_tensor}
        for language, block in BLOCK.findall(SECTIONS[title]):
            code = block.replace("s3://bucket", minio.source()).replace("s3://nearby", nearby.source())
            if language == "python":
                exec(code, names)
            else:
                subprocess.run(["bash", "-ec", code], check=True, timeout=60)
        return calls

    return run


def shade(number: int) -> bytes:
    """A picture that tells its number, even after JPEG."""
    buffer = io.BytesIO()
    Image.new("L", (8, 8), number).save(buffer, "JPEG", quality=100)
    return buffer.getvalue()


def shades_and_labels(calls: list[tuple]) -> list[tuple[int, int]]:
    pairs = (pair for images, labels in calls for pair in zip(images, labels, strict=True))
    return sorted((round(float(image.mean()) * 255), int(label)) for image, label in pairs)


def test_no_recipe_goes_untested():
    assert set(SECTIONS) == set(re.findall(r'follow\("([^"]+)"', Path(__file__).read_text()))


def test_image_folder(follow, minio):
    minio.put_many({f"imagenet/train/class{n % 3}/{n}.jpg": shade(n) for n in range(30)})
    assert shades_and_labels(follow("ImageFolder")) == [(n, n % 3) for n in range(30)]


def test_labels_keep_their_numbers(follow, minio):
    minio.put_many({f"imagenet/val/{n}.JPEG": shade(n) for n in range(24)})
    minio.put("imagenet/val.txt", "".join(f"{n}.JPEG {n % 12}\n" for n in range(24)))
    calls = follow("A flat folder and a list of labels")
    assert shades_and_labels(calls) == [(n, n % 12) for n in range(24)]


@pytest.fixture
def announced_pictures(minio, monkeypatch, tmp_path):
    """Gives the numbers in each list that was announced, by workers too."""

    def record(folder, owner, start, paths, lead=0):
        with (tmp_path / f"{owner}.list").open("a") as file:
            print(*(path.removesuffix(".jpg") for path in paths), file=file)
        return announce(folder, owner, start, paths, lead)

    announce = channel.announce
    monkeypatch.setattr(channel, "announce", record)
    minio.put_many({f"pictures/{n}.jpg": shade(n) for n in range(100)})
    return lambda: sorted(list(map(int, file.read_text().split())) for file in tmp_path.glob("*.list"))


def test_each_worker_of_an_iterable_dataset_announces_its_share(follow, announced_pictures):
    batches = [
        [round(float(image.mean()) * 255) for image in images] for (images,) in follow("An IterableDataset")
    ]
    assert announced_pictures() == sorted(batches)
    assert sorted(number for batch in batches for number in batch) == list(range(100))


def test_grain_announces_its_shuffled_order(follow, announced_pictures):
    order = [int(image.mean()) for (images,) in follow("grain") for image in images]
    assert announced_pictures() == [order] and order != sorted(order) == list(range(100))


def test_tar_shards(follow, minio):
    for shard in range(8):
        members = {}
        for n in range(shard * 5, shard * 5 + 5):
            members |= {f"{n}.jpg": shade(n), f"{n}.cls": b"%d" % n}
        minio.put(f"shards/train-{shard:04}.tar", make_tar(members))
    samples = sorted((image.getpixel((0, 0))[0], label) for image, label in follow("Tar shards"))
    assert samples == [(n, n) for n in range(40)]


def test_token_files(follow, minio):
    minio.put("tokens/train.bin", numpy.arange(4_000_000).astype("uint16").tobytes())
    samples = [sample for (sample,) in follow("Token files")]
    assert len(samples) == 64
    assert all((sample - sample[0]).tolist() == list(range(1024)) for sample in samples)


def test_parquet(follow, minio):
    for language in ("de", "en"):
        table, buffer = pyarrow.table({"text": [f"{language}{n}" for n in range(1000)]}), io.BytesIO()
        pyarrow.parquet.write_table(table, buffer, row_group_size=300)
        minio.put(f"corpus/language={language}/0.parquet", buffer.getvalue())
    assert [text for (texts,) in follow("Parquet") for text in texts] == [f"en{n}" for n in range(1000)]


def test_video(follow, minio):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as video:
        stream = video.add_stream("mpeg4", rate=10, width=64, height=64, options={"g": "10"})
        for n in range(40):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(numpy.full((64, 64, 3), 5 * n, "uint8"))))
        video.mux(stream.encode())
    minio.put_many({"videos/a.mp4": buffer.getvalue(), "videos/b.mp4": buffer.getvalue()})
    assert [frame.mean() for (frame,) in follow("Video")] == pytest.approx([100, 100], abs=4)


def test_model_weights(follow, minio):
    saved, model = torch.nn.Linear(1500, 1500), torch.nn.Linear(1500, 1500)
    minio.put("models/small/model.safetensors", safetensors.torch.save(saved.state_dict()))
    follow("Model weights", model=model)
    assert torch.equal(model.weight, saved.weight)


def test_checkpoints_resume_after_the_last_complete_one(follow, minio):
    def is_uploaded() -> bool:
        return minio.client.list_objects_v2(Bucket=minio.name, Prefix=marker)["KeyCount"] == 1

    marker = "runs/run7/2/.s3mountfs-complete.json"
    first, second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    assert follow("Checkpoints", model=first) == [(0,), (1,), (2,)]
    wait_until(is_uploaded)
    minio.delete(marker)
    minio.delete("runs/run7/2/state.pt")
    assert follow("Checkpoints", model=second) == [(2,)]
    wait_until(is_uploaded)
    assert torch.equal(second.weight, first.weight)


def test_many_nodes(follow, minio, tmp_path, monkeypatch):
    files = {f"train/class{n % 3}/{n}.txt": str(n) for n in range(12)}
    minio.put_many({f"imagenet/{name}": text for name, text in files.items()})
    (tmp_path / "train.py").write_text(
        "import json, pathlib, subprocess, sys\n"
        "root = pathlib.Path(sys.argv[2])\n"
        "files = {str(file.relative_to(root)): file.read_text() for file in root.glob('*/*/*')}\n"
        "stats = json.loads(subprocess.check_output(['s3mountfs', 'stats', root, '--json']))\n"
        "pathlib.Path('seen.json').write_text(json.dumps([files, stats]))\n"
    )
    for node in ("first", "second"):
        monkeypatch.setenv("S3MOUNTFS_CACHE_DIR", str(tmp_path / node))
        follow("Many nodes")
        seen, stats = json.loads((tmp_path / "seen.json").read_text())
        assert seen == files and stats["requests"]["list"] == 0
    assert stats["shared_cache"]["hits"] >= len(files)
