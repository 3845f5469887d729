"""Real training input: torchvision's ImageFolder and a DataLoader, with JPEG decoding."""

import time
import warnings
from collections.abc import Iterator, Sequence

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.data import DISTINCT_IMAGES, Bucket, WrongBytes
from benchmarks.readers import BATCH

WORKERS = 4
_TRANSFORM = transforms.Compose([transforms.CenterCrop(224), transforms.ToTensor()])


def image_folder(root: str) -> datasets.ImageFolder:
    return datasets.ImageFolder(root, _TRANSFORM)


def expected_pixels(bucket: Bucket) -> list[list[float]]:
    numbers = range(min(bucket.count, DISTINCT_IMAGES))
    return [_probe(_TRANSFORM(Image.open(bucket.body(number).file))).tolist() for number in numbers]


def read_images(
    dataset: datasets.ImageFolder, order: Sequence[int], pixels: list[list[float]], cutoff: float
) -> int:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # More workers than cores.
    expected = torch.tensor(pixels)
    done = 0
    for images, _ in DataLoader(dataset, BATCH, sampler=_until(cutoff, order), num_workers=WORKERS):
        numbers = [number % DISTINCT_IMAGES for number in order[done : done + BATCH]]
        if not torch.equal(_probe(images), expected[numbers]):
            raise WrongBytes(f"an image differs in the batch from sample {done} on")
        done += len(images)
    return done


def _until(cutoff: float, order: Sequence[int]) -> Iterator[int]:
    """Stop between rounds of batches, so that no worker idles and nothing is read but not counted."""
    deadline = time.monotonic() + cutoff
    for start in range(0, len(order), BATCH * WORKERS):
        if time.monotonic() > deadline:
            return
        yield from order[start : start + BATCH * WORKERS]


def _probe(images: torch.Tensor) -> torch.Tensor:
    return images[..., ::32, ::32].flatten(-3)
