"""Datasets as people write them. Each sample is the list of the files that it has read, below the root."""

import dataclasses
import hashlib
import json
import os
import random
from collections import defaultdict
from pathlib import Path

import numpy
import pandas
import pyarrow
import torch
from torch.utils import data

COUNT = 240
CLASSES = ["cat", "dog", "owl", "sea lion", "yak"]
IDS = random.Random(0).sample(range(1, 90_000), COUNT)
LABELS = [number % len(CLASSES) for number in IDS]
NAMES = [f"images/{CLASSES[label]}/{number:06}.jpg" for number, label in zip(IDS, LABELS, strict=True)]
HASHES = [hashlib.sha1(b"%d" % number).hexdigest()[:12] for number in IDS]
KEYS = [
    *NAMES,
    *(name.replace("images/", "labels/").replace(".jpg", ".txt") for name in NAMES),
    *(f"flat/{number}.jpg" for number in (*IDS, *range(COUNT + 1))),
    *(f"masks/{number}_mask.png" for number in IDS),
    *(f"hashed/{text[:2]}/{text[2:4]}/{text}.jpg" for text in HASHES),
    *(f"thousands/{number // 1000:03}/{number:06}.jpg" for number in IDS),
]
KINDS = {}


def read(*paths):
    """The content of each file is its key."""
    return [Path(os.fsdecode(path)).read_text() for path in paths]


class Holder(data.Dataset):
    """Holds the keywords, and reads what `find(self, index)` gives."""

    calls = 0

    def __init__(self, find, count=COUNT, **held):
        vars(self).update(held, find=find, count=count)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        Holder.calls += 1
        paths = self.find(self, index)
        return read(*paths) if isinstance(paths, list) else read(paths)


class Wrapper(data.Dataset):
    def __init__(self, inner, order=None):
        self.inner, self.order = inner, order

    def __len__(self):
        return len(self.inner if self.order is None else self.order)

    def __getitem__(self, index):
        return self.inner[index if self.order is None else self.order[index]]


def kind(make):
    KINDS[make.__name__] = make
    return make


def shuffled_frame():
    columns = {"id": IDS, "label": LABELS, "species": [CLASSES[label] for label in LABELS], "name": NAMES}
    return pandas.DataFrame(columns).sample(frac=1, random_state=0)


@kind
def paths(root):
    return Holder(lambda self, i: self.files[i], files=[f"{root}/{name}" for name in NAMES])


@kind
def pathlib_pairs(root):
    return Holder(lambda self, i: self.samples[i][1], samples=[(0.5, root / name) for name in NAMES])


@kind
def relative_through_a_link(root):
    os.symlink(root, "link")
    return Holder(lambda self, i: self.files[i], files=[f"./link/{name}" for name in NAMES])


@kind
def a_link_for_each_file(root):
    for number, name in enumerate(NAMES):
        os.symlink(root / name, f"{number}.link")
    return Holder(lambda self, i: self.files[i], files=[f"./{number}.link" for number in range(COUNT)])


@kind
def urls(root):
    files = [f"s3://bucket/{name}" for name in NAMES]
    return Holder(lambda self, i: self.files[i].replace("s3://bucket", str(root)), files=files)


@kind
def numpy_bytes(root):
    return Holder(lambda self, i: root / self.names[i].decode(), names=numpy.array(NAMES).astype("S"))


@kind
def numpy_records(root):
    rows = numpy.rec.fromarrays([LABELS, NAMES], names="label,name")
    return Holder(lambda self, i: root / self.rows[i]["name"], rows=rows)


@kind
def tensor_of_ids(root):
    return Holder(lambda self, i: f"{root}/flat/{self.ids[i]}.jpg", ids=torch.tensor(IDS))


@kind
def the_index_from_one(root):
    return Holder(lambda self, i: f"{root}/flat/{i + 1}.jpg")


@kind
def repeated(root):
    return Holder(lambda self, i: root / self.names[i % 120], names=NAMES[:120])


@kind
def slotted_records(root):
    record = dataclasses.make_dataclass("Record", ["label", "name"], slots=True)
    return Holder(lambda self, i: root / self.rows[i].name, rows=list(map(record, LABELS, NAMES)))


@kind
def image_and_mask(root):
    return Holder(lambda s, i: [f"{root}/flat/{s.ids[i]}.jpg", f"{root}/masks/{s.ids[i]}_mask.png"], ids=IDS)


@kind
def replaced_folder_and_extension(root):
    def find(self, i):
        return [self.files[i], self.files[i].replace("/images/", "/labels/").replace(".jpg", ".txt")]

    return Holder(find, files=[f"{root}/{name}" for name in NAMES])


@kind
def class_names_by_label(root):
    def find(self, i):
        return f"{root}/images/{self.classes[self.labels[i]]}/{self.ids[i]:06}.jpg"

    return Holder(find, classes=CLASSES, labels=numpy.array(LABELS), ids=IDS)


@kind
def folders_by_hash(root):
    return Holder(lambda s, i: f"{root}/hashed/{s.ids[i][:2]}/{s.ids[i][2:4]}/{s.ids[i]}.jpg", ids=HASHES)


@kind
def folders_by_thousand(root):
    return Holder(lambda s, i: f"{root}/thousands/{s.ids[i] // 1000:03}/{s.ids[i]:06}.jpg", ids=IDS)


@kind
def frame_by_position(root):
    return Holder(lambda self, i: root / self.frame.iloc[i]["name"], frame=shuffled_frame())


@kind
def frame_by_label(root):
    return Holder(lambda self, i: root / self.frame.loc[i, "name"], frame=shuffled_frame())


@kind
def frame_of_two_columns(root):
    def find(self, i):
        return "{}/images/{species}/{id:06}.jpg".format(root, **self.frame.iloc[i])

    return Holder(find, frame=shuffled_frame().drop(columns="name").astype({"species": "category"}))


@kind
def frames_index(root):
    frame = shuffled_frame().set_index("id").drop(columns="name")
    return Holder(lambda self, i: f"{root}/flat/{self.frame.index[i]}.jpg", frame=frame)


@kind
def series(root):
    return Holder(lambda self, i: root / self.names.iloc[i], names=shuffled_frame()["name"])


@kind
def arrow_table(root):
    table = pyarrow.table({"label": LABELS, "files": [[name] for name in NAMES]})
    return Holder(lambda self, i: root / self.table["files"][i][0].as_py(), table=table)


@kind
def coco(root):
    from torchvision.datasets import CocoDetection

    class Coco(CocoDetection):
        def __getitem__(self, index):
            Holder.calls += 1
            return super().__getitem__(index)[0]

        def _load_image(self, number):
            return read(os.path.join(self.root, self.coco.loadImgs(number)[0]["file_name"]))

    images = [{"id": 7 * number, "file_name": name} for number, name in enumerate(NAMES)]
    notes = [{"id": number, "image_id": image["id"], "category_id": 1} for number, image in enumerate(images)]
    Path("coco.json").write_text(json.dumps({"images": images, "annotations": notes, "categories": []}))
    return Coco(str(root), "coco.json")


@kind
def hugging_face(root):
    import datasets

    table = datasets.Dataset.from_dict({"image": [f"{root}/{name}" for name in NAMES], "label": LABELS})
    table = table.cast_column("image", datasets.Image(decode=False)).shuffle(seed=0)
    return Holder(lambda self, i: self.table[i]["image"]["path"], table=table)


@kind
def split_of_unlike_parts(root):
    parts = [data.Subset(paths(root), range(COUNT // 2)), data.Subset(paths(root), []), tensor_of_ids(root)]
    generator = torch.Generator().manual_seed(0)
    return data.random_split(data.ConcatDataset(parts), [COUNT, COUNT // 2], generator)[0]


@kind
def a_part_for_each_folder(root):
    folders = defaultdict(list)
    for name in NAMES:
        folders[os.path.dirname(name)].append(os.path.basename(name))
    return data.ConcatDataset(
        Holder(lambda self, i: self.folder / self.names[i], len(names), folder=root / folder, names=names)
        for folder, names in folders.items()
    )


@kind
def own_wrappers(root):
    order = numpy.random.default_rng(0).permutation(COUNT)
    return Wrapper(Wrapper(data.Subset(Wrapper(frame_by_position(root)), order[::-1]), order))


@kind
def full_of_traps(root):
    """Whatever runs the dataset's code from outside fails the test."""

    def trap(*_):
        Holder.calls += 1_000_000

    methods = ("__getitem__", "__len__", "__iter__", "__contains__", "__getattr__", "__fspath__", "__str__")
    traps = dict.fromkeys((*methods, "__index__", "__bool__", "__eq__", "get", "keys"), trap)
    traps["__class__"] = traps["lazy"] = property(trap)
    rows = type("Rows", (list,), traps)(type("Row", (dict,), traps)(name=name) for name in NAMES)
    return Holder(
        lambda self, i: root / dict.get(list.__getitem__(self.rows, i), "name"),
        rows=rows,
        other=type("Other", (), traps)(),
        others=[type("Other", (), traps)()] * COUNT,
        cache=defaultdict(trap, {1: 2}),
    )
