"""A job for any Python from 3.9, with nothing installed. Its PyTorch is only the part that we hook."""

from pathlib import Path

_DATALOADER = """
class _BaseDataLoaderIter:
    _dataset_kind, _auto_collation, _num_workers = 0, True, 0

    def __init__(self, dataset, batches):
        self._dataset, self._index_sampler, self._sampler_iter = dataset, batches, iter(batches)

    def _next_index(self):
        return next(self._sampler_iter)

    def __iter__(self):
        return self

    def __next__(self):
        return [self._dataset[index] for index in self._next_index()]
"""
_JOB = """
import pathlib, random, sys, time
from torch.utils.data.dataloader import _BaseDataLoaderIter

class Files:
    def __init__(self, root):
        self.files = sorted(pathlib.Path(root).iterdir())

    def __getitem__(self, index):
        time.sleep(0.002)
        return int(self.files[index].read_text())

order = random.Random(0).sample(range(2000), 200)
print(sum(map(sum, _BaseDataLoaderIter(Files(sys.argv[1]), [order[i : i + 4] for i in range(0, 200, 4)]))))
"""
OBJECTS = {f"{number:04}": "1" for number in range(2000)}
SAMPLES = 200


def was_announced(stats: dict) -> bool:
    """Otherwise it misses nearly every file, or the mount fetches many that it does not read."""
    return stats["misses"] < SAMPLES / 2 and stats["requests"]["get"] <= 1.05 * SAMPLES


def write_job(folder: Path) -> Path:
    """It takes a folder with OBJECTS, reads SAMPLES of them at random, and prints how many."""
    (package := folder / "torch/utils/data").mkdir(parents=True)
    for each in (package, package.parent, package.parent.parent):
        (each / "__init__.py").touch()
    (package / "dataloader.py").write_text(_DATALOADER)
    (job := folder / "job.py").write_text(_JOB)
    return job
