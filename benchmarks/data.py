"""What the stand-in store holds.

Most objects are slices of one endlessly repeated random pattern. So ten million keys take no room,
and a reader checks any range with one memcmp. JPEGs and tars are real files, written once.
"""

import functools
import io
import random
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MIB = 1 << 20
PERIOD = 8_388_593  # A prime, so that a misplaced chunk or another file's bytes never match.
PATTERN = (random.Random(0).randbytes(PERIOD) * 2)[: PERIOD + MIB]
DISTINCT_IMAGES = 199
_LAYER = (4096, 8 * MIB, 8 * MIB, 8 * MIB, 8 * MIB, 4096, 22 * MIB, 22 * MIB, 22 * MIB)
_TENSORS_IN_A_SHARD = 21


class WrongBytes(Exception):
    """A contender returned something other than what the store holds."""


def origin(number: int) -> int:
    """Where in the pattern the object with this number starts."""
    return number * 1_000_003 % PERIOD


def sample_size(number: int) -> int:
    return 90_000 + number * 7919 % 40_001


def sample(number: int) -> bytes:
    return PATTERN[origin(number) : origin(number) + sample_size(number)]


def number_of(path: str) -> int:
    """Every name ends in eight digits and a three-letter extension."""
    return int(path[-12:-4])


def check_range(number: int, offset: int, data: bytes | memoryview) -> None:
    """Check up to 1 MiB of a pattern object."""
    if not PATTERN.startswith(data, (origin(number) + offset) % PERIOD):
        raise WrongBytes(f"object {number} differs near offset {offset}")


def check_sample(path: str, data: bytes) -> None:
    number = number_of(path)
    check_count(f"bytes in {path}", len(data), sample_size(number))
    check_range(number, 0, data)


def check_count(what: str, found: int, expected: int) -> None:
    if found != expected:
        raise WrongBytes(f"{found} {what}, not {expected}")


class Body(NamedTuple):
    size: int
    file: Path | None = None  # None: the pattern, from the object's origin.


@dataclass(frozen=True)
class Bucket:
    """Objects numbered from 0 in key order, in equal class folders under train/ or directly in it."""

    name: str
    count: int
    body: Callable[[int], Body]
    per_folder: int = 0
    extension: str = "jpg"
    generate: Callable[[int], bytes] | None = None

    def key(self, number: int) -> str:
        folder = f"class{number // self.per_folder:05}/" if self.per_folder else ""
        return f"train/{folder}{number:08}.{self.extension}"

    def find(self, key: str) -> int | None:
        if not key[-12:-4].isdecimal():
            return None
        number = number_of(key)
        return number if number < self.count and self.key(number) == key else None

    def content(self, number: int) -> bytes:
        file = self.body(number).file
        return file.read_bytes() if file else sample(number)


class PairedBucket(Bucket):
    """The first half are images, and the second their masks, which have the same names."""

    def key(self, number: int) -> str:
        is_mask, name = divmod(number, self.per_folder)
        return f"train/{'masks' if is_mask else 'images'}/{name:08}.{self.extension}"

    def find(self, key: str) -> int | None:
        if not key[-12:-4].isdecimal():
            return None
        number = number_of(key) + self.per_folder * key.startswith("train/masks/")
        return number if number < self.count and self.key(number) == key else None


class ModelBucket(Bucket):
    def key(self, number: int) -> str:
        return f"train/model-{number + 1:05}-of-{self.count:05}.{self.extension}"

    def find(self, key: str) -> int | None:
        return next((number for number in range(self.count) if self.key(number) == key), None)


class Catalog:
    """The buckets at one scale, and the files that stand behind them."""

    def __init__(self, directory: Path, scale: float) -> None:
        self.directory = directory / f"data-{scale:g}"
        self.scale = scale
        self.shard_members = self.scaled(500)
        self.tar_members = self.scaled(100)
        pairs = self.scaled(20_000)
        buckets = [
            self._samples("files", 20, self.scaled(500)),
            self._samples("many-files", 200, self.scaled(500)),
            self._samples("scan", 100, self.scaled(1300)),
            self._samples("million", self.scaled(1000), 1000),
            self._samples("ten-million", self.scaled(10_000), 1000),
            self._samples("node-files", 16, self.scaled(1000)),
            self._samples("announced", 40, self.scaled(1000)),
            PairedBucket("pairs", 2 * pairs, lambda number: Body(sample_size(number)), pairs),
            Bucket("node-shards", self.scaled(2000), lambda _: Body(6 * MIB), extension="bin"),
            Bucket("large", 1, lambda _: Body(self.scaled(10**9)), extension="bin"),
            Bucket("streams", 300, lambda _: Body(self.scaled(16 * MIB)), extension="bin"),
            self._tars("shards", 16, self.shard_members),
            self._tars("class-tars", 50, self.tar_members),
            self._tars("announced-tars", 40, self.scaled(1000)),
            self._images("images", 20, self.scaled(500)),
            self._samples("imagenet", self.scaled(1000), 1281),
            self._model("safetensors", 8, "safetensors", _safetensors),
            self._model("torch", 4, "bin", _torch_file),
        ]
        self.buckets = {bucket.name: bucket for bucket in buckets}

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))

    def prepare(self, name: str) -> Bucket:
        """Write the bucket's files unless an earlier run left them."""
        bucket = self.buckets[name]
        if bucket.generate:
            for number in range(bucket.count):
                file = self._file(name, number)
                if not file.exists():
                    _write(file, bucket.generate(number))
        return bucket

    def local_copy(self, bucket: Bucket) -> Path:
        """A copy on the local disk, all of it in the page cache."""
        root = self.directory / f"{bucket.name}-copy"
        for number in range(bucket.count):
            file = root / bucket.key(number)
            if file.exists():
                file.read_bytes()
            else:
                _write(file, bucket.content(number))
        return root

    def key_list(self, bucket: Bucket) -> Path:
        """A manifest that has names and nothing else."""
        file = self.directory / f"{bucket.name}.txt"
        if not file.exists():
            _write(file, "".join(f"{bucket.key(number)}\n" for number in range(bucket.count)).encode())
        return file

    def _samples(self, name: str, folders: int, per_folder: int) -> Bucket:
        return Bucket(name, folders * per_folder, lambda number: Body(sample_size(number)), per_folder)

    def _tars(self, name: str, count: int, members: int) -> Bucket:
        return Bucket(name, count, self._stored(name), 0, "tar", lambda number: _tar(number, members))

    def _images(self, name: str, folders: int, per_folder: int) -> Bucket:
        return Bucket(name, folders * per_folder, self._stored(name), per_folder, "jpg", _jpeg)

    def _model(self, name: str, shards: int, extension: str, save: Callable[[dict], bytes]) -> Bucket:
        def generate(shard: int) -> bytes:
            return save({name: tensor(*place) for name, place in tensors_of(shard, self.scale).items()})

        return ModelBucket(name, shards, self._stored(name), 0, extension, generate)

    def _stored(self, name: str) -> Callable[[int], Body]:
        @functools.cache
        def body(number: int) -> Body:
            file = self._file(name, number)
            return Body(file.stat().st_size, file)

        return body

    def _file(self, name: str, number: int) -> Path:
        return self.directory / name / str(number % DISTINCT_IMAGES)


def tensors_of(shard: int, scale: float) -> dict[str, tuple[int, int]]:
    """The number and the size of each: 21 in turn from a transformer's layers, about 240 MB together."""
    numbers = range(shard * _TENSORS_IN_A_SHARD, (shard + 1) * _TENSORS_IN_A_SHARD)
    return {f"{n:04}": (n, max(1, round(_LAYER[n % len(_LAYER)] * scale))) for n in numbers}


def tensor(number: int, size: int) -> bytes:
    return (PATTERN[:PERIOD] * (size // PERIOD + 2))[origin(number) : origin(number) + size]


def _as_tensors(contents: dict[str, bytes]) -> dict:
    import torch

    return {name: torch.frombuffer(bytearray(data), dtype=torch.uint8) for name, data in contents.items()}


def _safetensors(contents: dict[str, bytes]) -> bytes:
    from safetensors.torch import save

    return save(_as_tensors(contents))


def _torch_file(contents: dict[str, bytes]) -> bytes:
    import torch

    torch.save(_as_tensors(contents), buffer := io.BytesIO())
    return buffer.getvalue()


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.parent / "partial"
    partial.write_bytes(content)
    partial.rename(file)


def _tar(number: int, members: int) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for member in range(number * members, (number + 1) * members):
            info = tarfile.TarInfo(f"{member:08}.jpg")
            info.size = sample_size(member)
            archive.addfile(info, io.BytesIO(sample(member)))
    return buffer.getvalue()


def _jpeg(number: int) -> bytes:
    """An image of ImageNet's typical shape, with enough grain to reach its typical 110 kB."""
    from PIL import Image

    noise = random.Random(number).randbytes
    shapes = Image.frombytes("RGB", (10, 8), noise(10 * 8 * 3)).resize((500, 375), Image.Resampling.BICUBIC)
    grain = Image.frombytes("RGB", (500, 375), noise(500 * 375 * 3))
    buffer = io.BytesIO()
    Image.blend(shapes, grain, 0.175).save(buffer, "JPEG", quality=95)
    return buffer.getvalue()
