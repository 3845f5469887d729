"""The demo's datasets: pictures of shapes, in five of the forms that training data takes."""

import io
import json
import random
import tarfile
from collections.abc import Iterator

from PIL import Image, ImageDraw

SIDES = {"hexagon": 6, "pentagon": 5, "square": 4, "triangle": 3}
SHARDS = 4
_PIXELS = 224

Objects = Iterator[tuple[str, bytes]]


def generate() -> dict[str, bytes]:
    """Every object of the bucket, by key."""
    return dict([*_class_folders(), *_tar_shards(), *_imaginaire(), *_jsonl(), *_label_list()])


def _class_folders() -> Objects:
    for shape in SIDES:
        for number in range(40):
            yield f"shapes/train/{shape}/{number:03}.jpg", _photo(shape, number)


def _tar_shards() -> Objects:
    for shard in range(SHARDS):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for number in range(shard * 50, (shard + 1) * 50):
                shape = _shape(number)
                for extension, content in (("jpg", _photo(shape, number)), ("txt", shape.encode())):
                    member = tarfile.TarInfo(f"{number:06}.{extension}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        yield f"shapes/shards/train-{shard:04}.tar", buffer.getvalue()


def _imaginaire() -> Objects:
    """A shape that turns, as sequences of frames with a mask each."""
    frames = {shape: [f"frame{number:03}" for number in range(5)] for shape in SIDES}
    yield "videos/all_filenames.json", json.dumps(frames, indent=4).encode()
    yield "videos/metadata.json", json.dumps({"images": "jpg", "masks": "png"}, indent=4).encode()
    for shape, stems in frames.items():
        for number, stem in enumerate(stems):
            yield f"videos/images/{shape}/{stem}.jpg", _photo(shape, number)
            yield f"videos/masks/{shape}/{stem}.png", _encoded(_mask(shape, number), "PNG")


def _jsonl() -> Objects:
    rows = []
    for number in range(20):
        name, shape = f"images/{number:03}.jpg", _shape(number)
        rows.append(json.dumps({"image": name, "caption": f"A {shape}."}) + "\n")
        yield f"captions/{name}", _photo(shape, number)
    yield "captions/train.jsonl", "".join(rows).encode()


def _label_list() -> Objects:
    """One flat folder, as ImageNet's validation set is."""
    lines = []
    for number in range(20):
        name, shape = f"val/{number:03}.jpg", _shape(number)
        lines.append(f"{name} {shape}\n")
        yield f"flat/{name}", _photo(shape, number)
    yield "flat/val.txt", "".join(lines).encode()


def _shape(number: int) -> str:
    return list(SIDES)[number % len(SIDES)]


def _mask(shape: str, number: int) -> Image.Image:
    mask = Image.new("1", (_PIXELS, _PIXELS))
    circle = (_PIXELS // 2, _PIXELS // 2, _PIXELS // 3)
    ImageDraw.Draw(mask).regular_polygon(circle, SIDES[shape], rotation=7 * number, fill=1)
    return mask


def _photo(shape: str, number: int) -> bytes:
    colours = random.Random(f"{shape}{number}").randbytes(4 * 4 * 3)
    photo = Image.frombytes("RGB", (4, 4), colours).resize((_PIXELS, _PIXELS))
    photo.paste("white", mask=_mask(shape, number))
    return _encoded(photo, "JPEG")


def _encoded(image: Image.Image, file_format: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, file_format)
    return buffer.getvalue()
