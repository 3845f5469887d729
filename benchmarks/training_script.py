"""A training script that knows nothing of s3mountfs. It prints a line at each stage.

Usage: python -m benchmarks.training_script SETUP_AS_JSON
"""

import contextlib
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.utils import data

from benchmarks import readers
from benchmarks.data import Bucket, Catalog, check_count, check_range, sample_size
from benchmarks.unchanged import Setup


class Files(data.Dataset):
    """Each subclass holds its names as one kind of dataset does."""

    def __init__(self, root: str, bucket: Bucket, work: float) -> None:
        self.root, self.work = root, work
        self.count = self.fill(bucket)

    def fill(self, bucket: Bucket) -> int:
        self.samples = [(path, 0) for path in readers.scan(f"{self.root}/train")[0]]
        return len(self.samples)

    def read(self, index: int) -> int:
        return readers.read_files([self.samples[index][0]])

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> int:
        files = self.read(index)
        time.sleep(self.work)  # Stands for decoding, without taking the cores.
        return files


class Frame(Files):
    def fill(self, bucket: Bucket) -> int:
        import pandas

        rows = [bucket.key(number).removesuffix(".jpg").split("/") for number in range(bucket.count)]
        self.frame = pandas.DataFrame(rows, columns=["split", "label", "id"]).sample(frac=1, random_state=0)
        return len(self.frame)

    def read(self, index: int) -> int:
        row = self.frame.iloc[index]
        return readers.read_files([f"{self.root}/train/{row.label}/{row.id}.jpg"])


class Coco(Files):
    def fill(self, bucket: Bucket) -> int:
        from pycocotools.coco import COCO

        images = [{"id": 3 * number + 9, "file_name": bucket.key(number)} for number in range(bucket.count)]
        with tempfile.NamedTemporaryFile("w") as file, contextlib.redirect_stdout(None):
            print(json.dumps({"images": images}), file=file, flush=True)
            self.coco = COCO(file.name)
        self.ids = sorted(self.coco.imgs)
        return len(self.ids)

    def read(self, index: int) -> int:
        (image,) = self.coco.loadImgs(self.ids[index])
        return readers.read_files([os.path.join(self.root, image["file_name"])])


class Arrow(Files):
    def fill(self, bucket: Bucket) -> int:
        import datasets

        paths = [f"{self.root}/{bucket.key(number)}" for number in range(bucket.count)]
        table = datasets.Dataset.from_dict({"image": paths})
        self.table = table.cast_column("image", datasets.Image(decode=False)).shuffle(seed=0)
        return len(self.table)

    def read(self, index: int) -> int:
        return readers.read_files([self.table[index]["image"]["path"]])


class Pairs(Files):
    def fill(self, bucket: Bucket) -> int:
        self.ids = [f"{number:08}" for number in reversed(range(bucket.count // 2))]
        return len(self.ids)

    def read(self, index: int) -> int:
        for folder, first in (("images", 0), ("masks", self.count)):
            content = Path(self.root, "train", folder, f"{self.ids[index]}.jpg").read_bytes()
            number = first + int(self.ids[index])
            check_count(f"bytes in {folder}/{number}", len(content), sample_size(number))
            check_range(number, 0, content)
        return 2


class Transformed(data.Dataset):
    def __init__(self, dataset: data.Dataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> int:
        return self.dataset[index]


def wrapped(*arguments: Any) -> data.Dataset:
    parts = [Files(*arguments), Frame(*arguments)]
    halves = [data.Subset(parts[0], range(0, len(parts[0]), 2))]
    halves.append(data.Subset(parts[1], (parts[1].frame.index % 2).to_numpy().nonzero()[0]))
    return Transformed(data.random_split(data.ConcatDataset(halves), [0.9, 0.1])[0])


KINDS = {
    "list": Files,
    "frame": Frame,
    "coco": Coco,
    "arrow": Arrow,
    "pairs": Pairs,
    "wrapped": wrapped,
    "members": Files,
}


def main(root: str, scale: float, seconds: float, setup: Setup) -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # More workers than cores.
    torch.manual_seed(0)
    dataset = KINDS[setup.kind](root, Catalog(Path(), scale).buckets[setup.bucket], setup.work)
    if setup.nodes > 1:
        sampler = data.DistributedSampler(dataset, setup.nodes, rank=0)
    else:
        sampler = data.RandomSampler(dataset, num_samples=min(len(dataset), setup.samples(scale)))
    loader = data.DataLoader(dataset, setup.batch, sampler=sampler, num_workers=setup.workers)
    print("ready", flush=True)
    input()
    began, files, samples = time.monotonic(), 0, 0
    for number, batch in enumerate(loader, 1):
        files, samples = files + int(batch.sum()), samples + len(batch)
        if number == setup.first_batches:
            print("under way", flush=True)
        if time.monotonic() > began + seconds and number % max(1, setup.workers) == 0:
            break
    outcome = {"files": files, "samples": samples, "all": len(sampler), "seconds": time.monotonic() - began}
    print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    *given, fields = json.loads(sys.argv[1])
    main(*given, Setup(*fields))
