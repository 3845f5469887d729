"""Real loaders. Each writes a small dataset, and reads one into a value that can be compared.

`python -m tests.real.loaders NAME FOLDER...` prints each folder's value. Reading has a process of its own,
since some loaders fork workers, and a failed read under mmap would end the whole test run with SIGBUS.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy

from tests.archives.samples import make_tar, make_zip
from tests.real.samples import picture


def digest(array: object) -> str:
    return hashlib.sha256(numpy.asarray(array).tobytes()).hexdigest()


def numbers(seed: int, rows: int = 1500) -> numpy.ndarray:
    """6 MB by default: more than is fetched in one request."""
    return numpy.random.default_rng(seed).random((rows, 1000), dtype="float32")


class WebDataset:
    def write(self, folder: Path) -> None:
        for shard in range(6):
            members = {}
            for number in range(shard * 40, shard * 40 + 40):
                members |= {f"{number:04}.jpg": picture(number), f"{number:04}.cls": b"%d" % number}
            (folder / f"train-{shard:03}.tar").write_bytes(make_tar(members))

    def read(self, folder: Path) -> object:
        import webdataset

        shards = webdataset.WebDataset(f"{folder}/train-{{000..005}}.tar", shardshuffle=6)
        dataset = shards.shuffle(50).decode("rgb8").to_tuple("cls", "jpg")
        loader = webdataset.WebLoader(dataset, batch_size=None, num_workers=3)
        epochs = [[(label, digest(image)) for label, image in loader] for _ in range(2)]
        for samples in epochs:
            assert samples != sorted(samples)
            assert sorted(label for label, _ in samples) == list(range(240))
        return [sorted(samples) for samples in epochs]


class HuggingFaceImageFolder:
    def write(self, folder: Path) -> None:
        for split in ("train", "test"):
            (folder / split / "images").mkdir(parents=True)
            rows = [
                {"file_name": f"images/{number}.jpg", "text": f"{split} {number}"} for number in range(12)
            ]
            for row in rows:
                (folder / split / row["file_name"]).write_bytes(picture(row["text"]))
            (folder / split / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def read(self, folder: Path) -> object:
        import datasets

        splits = datasets.load_dataset("imagefolder", data_dir=str(folder))
        assert splits.num_rows == {"train": 12, "test": 12}
        return {name: [(row["text"], digest(row["image"])) for row in rows] for name, rows in splits.items()}


class ImageFolderOnArchives:
    """The local copy holds what a mount makes of the archives."""

    def write(self, folder: Path) -> None:
        for name, pack in [("n01.tar", make_tar), ("n02.tar", make_tar), ("n03.zip", make_zip)]:
            members = {f"{number}.JPEG": picture(f"{name}{number}") for number in range(30)}
            (folder / name).write_bytes(pack(members))
            (extracted := folder / Path(name).stem).mkdir()
            for member, data in members.items():
                (extracted / member).write_bytes(data)

    def read(self, folder: Path) -> object:
        from torch.utils.data import DataLoader
        from torchvision.datasets import ImageFolder

        dataset = ImageFolder(folder, transform=digest)
        assert len(dataset) == 90
        return dataset.classes, sorted(DataLoader(dataset, batch_size=None, shuffle=True, num_workers=4))


class Checkpoints:
    def write(self, folder: Path) -> None:
        import torch
        from safetensors.torch import save_file

        state = {f"layer{number}": torch.from_numpy(numbers(number, 700)) for number in range(4)}
        torch.save(state, folder / "model.pt")
        save_file(state, folder / "model.safetensors")

    def read(self, folder: Path) -> object:
        import torch
        from safetensors import safe_open
        from safetensors.torch import load_file

        with safe_open(folder / "model.safetensors", "pt") as file:
            part = digest(file.get_slice("layer2")[100:200])
        states = torch.load(folder / "model.pt", mmap=True), load_file(folder / "model.safetensors")
        states[0]["layer0"] += 1  # The mapping is private and writable.
        return part, [{name: digest(tensor) for name, tensor in state.items()} for state in states]


class NumpyMemmap:
    def write(self, folder: Path) -> None:
        numpy.save(folder / "array.npy", numbers(0))
        numbers(1).tofile(folder / "tokens.bin")

    def read(self, folder: Path) -> object:
        tokens = numpy.memmap(folder / "tokens.bin", dtype="uint16", mode="r")
        return digest(numpy.load(folder / "array.npy", mmap_mode="r")[::-97]), digest(tokens)


class Parquet:
    def write(self, folder: Path) -> None:
        import pyarrow.parquet

        for part in range(2):
            table = pyarrow.table({"x": numbers(part, 700).ravel(), "row": range(700_000)})
            (folder / f"part={part}").mkdir()
            pyarrow.parquet.write_table(table, folder / f"part={part}/0.parquet", row_group_size=100_000)

    def read(self, folder: Path) -> object:
        import pyarrow.parquet

        group = pyarrow.parquet.ParquetFile(folder / "part=1/0.parquet", memory_map=True).read_row_group(3)
        table = pyarrow.parquet.read_table(folder, columns=["x"], filters=[("row", ">", 250_000)])
        return digest(group["row"]), table.num_rows, digest(table["x"])


class Hdf5:
    def write(self, folder: Path) -> None:
        import h5py

        for number in range(2):
            with h5py.File(folder / f"{number}.h5", "w") as file:
                file.create_dataset("x", data=numbers(number), chunks=(100, 1000))

    def read(self, folder: Path) -> object:
        import h5py

        # HDF5 takes two open files with one inode number for the same file.
        with h5py.File(folder / "0.h5") as first, h5py.File(folder / "1.h5") as second:
            return digest(first["x"][::7]), digest(second["x"][:])


class Lmdb:
    def write(self, folder: Path) -> None:
        import lmdb

        with lmdb.open(str(folder), map_size=1 << 24) as database, database.begin(write=True) as transaction:
            for number, row in enumerate(numbers(0)):
                transaction.put(b"%d" % number, row.tobytes())

    def read(self, folder: Path) -> object:
        import lmdb

        found = []
        for lock in (False, True):
            options = {"readonly": True, "lock": lock, "readahead": lock}
            with lmdb.open(str(folder), **options) as database, database.begin() as transaction:
                found.append(digest([transaction.get(b"%d" % number) for number in range(1499, 0, -13)]))
        return found


LOADERS = {
    "webdataset": WebDataset(),
    "datasets": HuggingFaceImageFolder(),
    "archives": ImageFolderOnArchives(),
    "checkpoints": Checkpoints(),
    "numpy": NumpyMemmap(),
    "parquet": Parquet(),
    "h5py": Hdf5(),
    "lmdb": Lmdb(),
}

if __name__ == "__main__":
    name, *folders = sys.argv[1:]
    print(json.dumps([LOADERS[name].read(Path(folder)) for folder in folders]))
