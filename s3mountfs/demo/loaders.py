"""Plain loaders that know nothing of S3. Each reads a folder, and says what it found."""

import io
import json
import random
import tarfile
from collections.abc import Callable
from pathlib import Path

from PIL import Image

Read = Callable[[Path], bytes]
"""`Path.read_bytes`, with a check that the bytes are the ones that were uploaded."""


def class_folders(root: Path, read: Read) -> str:
    samples = sorted(root.glob("train/*/*.jpg"))
    random.shuffle(samples)
    for sample in samples:
        _decode(read(sample))
    return f"{len(samples)} JPEGs of {len({sample.parent for sample in samples})} classes, shuffled"


def tar_shards(root: Path, read: Read) -> str:
    shards = sorted(root.glob("shards/*.tar"))
    samples = 0
    for shard in shards:
        with tarfile.open(shard, "r|") as archive:
            for member in archive:
                if member.name.endswith(".jpg") and (file := archive.extractfile(member)):
                    _decode(file.read())
                    samples += 1
        read(shard)
    return f"{samples} samples from {len(shards)} tar shards, streamed by tarfile"


def paired_frames(root: Path, read: Read) -> str:
    frames = sorted(root.glob("images/*/*.jpg"))
    for frame in frames:
        _decode(read(frame))
        _decode(read(root / "masks" / frame.parent.name / f"{frame.stem}.png"))
    return f"{len(frames)} frames with their masks, in {len({frame.parent for frame in frames})} sequences"


def captioned_rows(root: Path, read: Read) -> str:
    rows = [json.loads(line) for line in read(root / "train.jsonl").splitlines()]
    for row in rows:
        _decode(read(root / row["image"]))
    return f"{len(rows)} rows of train.jsonl, each with its image"


def label_folders(root: Path, read: Read) -> str:
    samples = sorted(root.glob("*/*.jpg"))
    for sample in samples:
        _decode(read(sample))
    classes = sorted({sample.parent.name for sample in samples})
    return f"{len(samples)} JPEGs from the folders {', '.join(classes)}"


def _decode(content: bytes) -> None:
    Image.open(io.BytesIO(content)).load()
