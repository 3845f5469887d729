"""With an announced order, the workers of a DataLoader find their files fetched, and each only once."""

from pathlib import Path

import pytest
from torch.utils.data import DataLoader, RandomSampler

import s3mountfs
from tests.support import KiB, random_bytes, wait_until
from tests.support.processes import is_idle

SIZE = 2 * KiB


class Files:
    """Now and then a worker lets the mount catch up, so misses do not depend on the machine."""

    def __init__(self, samples):
        self.samples, self.loaded = samples, 0

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path = Path(self.samples[index])
        if self.loaded < 2 or self.loaded % 16 == 0:
            wait_until(lambda: is_idle(path))
        self.loaded += 1
        return path.read_bytes() == random_bytes(SIZE, path.name)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("wrapper", "workers", "batch", "count"),
    [
        ("loader", 16, 32, 1536),
        ("loader", 8, 256, 2304),
        ("sampler", 8, 512, 4608),
    ],
)
def test_few_misses_and_no_second_get(s3, mount, wrapper, workers, batch, count):
    keys = [f"c{i % 4}/{i}.jpg" for i in range(count)]
    s3.put_many({key: random_bytes(SIZE, Path(key).name) for key in keys})
    mounted = mount(cache_size="1MiB")
    dataset = Files(sorted(map(str, mounted.path.glob("*/*.jpg"))))
    sampler = RandomSampler(dataset)
    if wrapper == "sampler":
        sampler = s3mountfs.PrefetchSampler(sampler, dataset)
    loader = DataLoader(dataset, batch, sampler=sampler, num_workers=workers)
    if wrapper == "loader":
        loader = s3mountfs.prefetching(loader, dataset)
    assert sum(int(correct.sum()) for correct in loader) == count
    assert mounted.stats()["misses"] < 0.05 * count
    assert s3.count("GET") == count
