"""What the wrappers announce for real DataLoaders, and that a job cannot tell that they are there."""

import gc
import pickle
import random
import weakref
from itertools import islice

import numpy
import pytest
import torch
from torch.utils import data
from torch.utils.data import DataLoader

import s3mountfs
from s3mountfs.api.hints import announcer

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Numbers(data.Dataset):
    """A sample is the number in its path, and a random one as from an augmentation."""

    def __init__(self, stop=100, start=0):
        self.samples = [(f"/data/{number}", 0) for number in range(start, stop)]
        self.loaded = 0

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        self.loaded += 1
        return int(self.samples[index][0].removeprefix("/data/")), torch.rand(()).item() + random.random()


class Eager(data.Sampler):
    """Draws from every global generator as soon as it is iterated, and shuffles a list that it keeps."""

    def __init__(self):
        self.order = list(range(100))

    def __iter__(self):
        random.shuffle(self.order)
        numpy.random.shuffle(self.order)
        return iter(torch.tensor(self.order)[torch.randperm(100)].view(-1, 4))


def announced(hints):
    return [int(path) for hint in hints for path in hint["paths"]]


def numbers(loader):
    return [number for batch, _ in loader for number in torch.as_tensor(batch).view(-1).tolist()]


def own_generator():
    return torch.Generator().manual_seed(1)


LOADERS = {
    "shuffled": lambda: DataLoader(Numbers(), 8, shuffle=True),
    "unbatched": lambda: DataLoader(Numbers(), None, shuffle=True),
    "generator": lambda: DataLoader(Numbers(), 8, shuffle=True, generator=own_generator(), drop_last=True),
    "replacement": lambda: DataLoader(
        Numbers(), 8, sampler=data.RandomSampler(range(9), True, 99, own_generator())
    ),
    "weighted": lambda: DataLoader(Numbers(), 8, sampler=data.WeightedRandomSampler(range(100), 70)),
    "distributed": lambda: DataLoader(Numbers(), 8, sampler=data.DistributedSampler(Numbers(), 4, 1)),
    "eager": lambda: DataLoader(Numbers(), batch_sampler=Eager()),
    "workers": lambda: DataLoader(Numbers(), 8, shuffle=True, num_workers=2),
    "persistent": lambda: DataLoader(Numbers(), 8, shuffle=True, num_workers=2, persistent_workers=True),
}


def history(make):
    """All that a job sees in three epochs, of which the second is cut short."""
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)
    loader, seen = make(), []
    for epoch, steps in enumerate((None, 2, None)):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in islice(loader, steps):
            seen += [torch.as_tensor(part).tolist() for part in batch]
            seen += [torch.rand(()).item(), random.random(), numpy.random.rand()]
    return seen


@pytest.mark.parametrize("kind", LOADERS)
def test_the_order_is_foreseen_and_nothing_changes(hints, monkeypatch, caplog, kind):
    monkeypatch.setattr(announcer, "_BLOCK", 32)
    make = LOADERS[kind]
    assert history(lambda: s3mountfs.prefetching(make())) == history(make)
    hints.clear()
    loader = s3mountfs.prefetching(make())
    assert numbers(loader) + numbers(loader) == announced(hints)
    assert [hint["append"] for hint in hints] == [False] + [True] * (len(hints) - 1)
    assert not caplog.records


def test_a_sampler_that_cannot_be_foreseen_is_left_alone(hints, caplog):
    class Lazy:
        def __iter__(self):
            return (random.randrange(100) for _ in range(100))

    def make():
        return DataLoader(Numbers(), 8, sampler=Lazy())

    assert history(lambda: s3mountfs.prefetching(make())) == history(make)
    assert hints[-1]["paths"] == []
    assert "another order" in caplog.text
    uncopyable = DataLoader(Numbers(), 8, sampler=(index for index in range(20)))
    assert numbers(s3mountfs.prefetching(uncopyable)) == list(range(20))
    assert "generator" in caplog.text


def test_it_stays_the_same_loader(hints):
    loader = DataLoader(Numbers(), 8, num_workers=1, persistent_workers=True)
    samplers, expected = (loader.sampler, loader.batch_sampler), numbers(loader)
    assert s3mountfs.prefetching(s3mountfs.prefetching(loader)) is loader
    assert isinstance(loader, DataLoader)
    assert (len(loader), len(iter(loader)), loader.sampler, loader.batch_sampler) == (13, 13, *samplers)
    hints.clear()
    assert numbers(loader) == announced(hints) == expected
    alive = weakref.ref(loader)
    gc.disable()  # Its workers must end with it, and not at some later collection.
    try:
        del loader
        assert alive() is None
    finally:
        gc.enable()


def test_it_survives_pickling(hints):
    loader = pickle.loads(pickle.dumps(s3mountfs.prefetching(DataLoader(Numbers(), 8, shuffle=True))))
    assert numbers(loader) == announced(hints)


def test_the_lead_counts_workers_batches_and_files(hints):
    loader = DataLoader(Numbers(), 8, num_workers=2, prefetch_factor=3)
    numbers(s3mountfs.prefetching(loader, lambda index: (f"/data/{index}", f"/data/{index}.mask", "/else")))
    assert [(hint["lead"], len(hint["paths"])) for hint in hints] == [(2 * 8 * 3 * 2, 200)]


@pytest.mark.parametrize("wrapper", ["loader", "sampler"])
def test_paths_are_found_without_loading_a_sample(hints, wrapper):
    parts = [Numbers(30), Numbers(0), Numbers(100, 50)]
    dataset, _ = data.random_split(data.ConcatDataset([*parts, data.Subset(parts[0], [7, -1])]), [70, 12])
    if wrapper == "loader":
        loader = s3mountfs.prefetching(DataLoader(dataset, 8, shuffle=True))
    else:
        loader = DataLoader(
            dataset, 8, sampler=s3mountfs.PrefetchSampler(data.RandomSampler(dataset), dataset)
        )
    assert numbers(loader) == announced(hints)
    assert sum(part.loaded for part in parts) == 70


def test_mistakes_are_explained():
    dataset = data.Subset(data.TensorDataset(torch.zeros(4)), [0, 1])
    with pytest.raises(TypeError, match=r"TensorDataset.*paths="):
        s3mountfs.prefetching(DataLoader(dataset))
    with pytest.raises(TypeError, match=r"TensorDataset.*paths="):
        s3mountfs.PrefetchSampler([0, 1], dataset)
    with pytest.raises(TypeError, match="cannot be one path"):
        s3mountfs.prefetching(DataLoader(dataset), "/data")
    with pytest.raises(TypeError, match="takes a PyTorch DataLoader"):
        s3mountfs.prefetching(dataset)
    with pytest.raises(TypeError, match="IterableDataset"):
        s3mountfs.prefetching(DataLoader(data.ChainDataset([])))


def test_files_elsewhere_are_not_announced(hints):
    loader = s3mountfs.prefetching(DataLoader(Numbers(), 8), lambda index: f"/elsewhere/{index}")
    assert (numbers(loader), hints) == (list(range(100)), [])


@pytest.mark.parametrize("inner_wrapper", [False, True])
def test_under_accelerate_a_rank_announces_its_own_share(hints, inner_wrapper):
    from accelerate.data_loader import prepare_data_loader

    def make():
        dataset = Numbers(256)
        sampler = data.RandomSampler(dataset)
        sampler = s3mountfs.PrefetchSampler(sampler, dataset) if inner_wrapper else sampler
        return prepare_data_loader(DataLoader(dataset, 4, sampler=sampler), num_processes=8, process_index=3)

    loader = s3mountfs.prefetching(make())
    assert numbers(loader) == announced(hints)
    assert len(announced(hints)) == 32
    assert history(lambda: s3mountfs.prefetching(make())) == history(make)


@pytest.mark.parametrize("wrapped_first", [False, True])
def test_under_lightning_a_rank_announces_its_own_share(hints, wrapped_first):
    from lightning.fabric.utilities.data import _replace_dunder_methods
    from lightning.fabric.wrappers import _FabricDataLoader
    from lightning.pytorch.utilities.data import _update_dataloader

    dataset = Numbers(256)
    loader, sampler = DataLoader(dataset, 4), data.DistributedSampler(dataset, 8, 3)
    if wrapped_first:  # As the Trainer does.
        with _replace_dunder_methods(DataLoader, "dataset"):
            loader = s3mountfs.prefetching(DataLoader(dataset, 4))
        loader = _update_dataloader(loader, sampler)
    else:
        loader = s3mountfs.prefetching(_FabricDataLoader(_update_dataloader(loader, sampler)))
    assert numbers(loader) + numbers(loader) == announced(hints)
    assert len(announced(hints)) == 64
