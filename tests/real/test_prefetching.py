"""What real DataLoaders announce, and that a job cannot tell that they do."""

import contextlib
import gc
import pickle
import random
import signal
import weakref
from itertools import islice

import numpy
import pytest
import torch
from accelerate.data_loader import prepare_data_loader, skip_first_batches
from torch.utils import data
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

import s3mountfs
from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel
from s3mountfs.prefetch_hook.s3mountfs_prefetch.activation import activate
from tests.support.announcements import Announcements

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")
COUNT = 200
SHARED = numpy.random.default_rng()


class Numbers(data.Dataset):
    """A sample is the number in its file, and a random one as from an augmentation."""

    root = None

    def __init__(self, stop=COUNT, start=0):
        self.samples = [(f"{self.root}/{number}", 0) for number in range(start, stop)]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        with open(self.samples[index][0]) as file:
            return int(file.read()), torch.rand(()).item() + random.random()


@pytest.fixture(scope="module", autouse=True)
def _numbers(module_s3, module_mount):
    module_s3.put_many({str(number): str(number) for number in range(COUNT)})
    Numbers.root = module_mount().path
    activate()


@pytest.fixture
def announced(monkeypatch):
    return Announcements(monkeypatch)


@contextlib.contextmanager
def unhooked():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_BaseDataLoaderIter, "_next_index", _BaseDataLoaderIter._next_index.__wrapped__)
        yield


class Eager(data.Sampler):
    """Draws from every global generator as soon as it is iterated, and shuffles a list that it keeps."""

    def __init__(self):
        self.order = list(range(COUNT))

    def __iter__(self):
        random.shuffle(self.order)
        numpy.random.shuffle(self.order)
        return iter(torch.tensor(self.order)[torch.randperm(COUNT)].view(-1, 4))


class Lazy(data.RandomSampler):
    """Looks like a safe class, but shares a module's generator with the job, also when it is let go of."""

    def __iter__(self):
        try:
            for _ in range(COUNT):
                yield SHARED.integers(COUNT)
        finally:
            SHARED.random()


class ShufflesItsDataset(data.Sampler):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        random.shuffle(self.dataset.samples)
        return iter(range(COUNT))


class StartsEarly(DataLoader):
    """As in YOLO and timm."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        batches = self.batch_sampler
        object.__setattr__(self, "batch_sampler", (batch for _ in range(9) for batch in batches))
        self.batches = super().__iter__()

    def __iter__(self):
        return islice(self.batches, COUNT // self.batch_size)


def own_generator():
    return torch.Generator().manual_seed(1)


def with_sampler(make, loader=DataLoader, **options):
    return loader(dataset := Numbers(), 8, sampler=make(dataset), **options)


def accelerated(**options):
    loader = DataLoader(Numbers(), 4, shuffle=True)
    return prepare_data_loader(loader, num_processes=2, process_index=1, **options)


FORESEEN = {
    "shuffled": lambda: DataLoader(Numbers(), 8, shuffle=True),
    "in order": lambda: DataLoader(Numbers(), 8),
    "unbatched": lambda: DataLoader(Numbers(), None, shuffle=True),
    "a list": lambda: with_sampler(lambda _: random.sample(range(COUNT), COUNT)),
    "generator": lambda: DataLoader(Numbers(), 8, shuffle=True, generator=own_generator(), drop_last=True),
    "replacement": lambda: with_sampler(lambda each: data.RandomSampler(each, True, 199, own_generator())),
    "subset": lambda: with_sampler(lambda _: data.SubsetRandomSampler(numpy.arange(50, COUNT))),
    "weighted": lambda: with_sampler(lambda _: data.WeightedRandomSampler(range(COUNT), 150)),
    "distributed": lambda: with_sampler(lambda each: data.DistributedSampler(each, 2, 1)),
    "accelerate": accelerated,
    "accelerate, split": lambda: accelerated(split_batches=True, use_seedable_sampler=True),
    "accelerate, resumed": lambda: skip_first_batches(accelerated(use_seedable_sampler=True), 3),
    "stateful": lambda: StatefulDataLoader(Numbers(), 8, shuffle=True),
    "stateful, distributed": lambda: with_sampler(stateful_sampler, StatefulDataLoader),
}
OTHERS = {
    "eager": lambda: DataLoader(Numbers(), batch_sampler=Eager()),
    "lazy": lambda: with_sampler(Lazy),
    "lazy, persistent": lambda: with_sampler(Lazy, num_workers=1, persistent_workers=True),
    "shuffles its dataset": lambda: with_sampler(ShufflesItsDataset),
    "workers": lambda: DataLoader(Numbers(), 8, shuffle=True, num_workers=2),
    "persistent": lambda: DataLoader(Numbers(), 8, shuffle=True, num_workers=2, persistent_workers=True),
    "starts early": lambda: StartsEarly(Numbers(), 8, shuffle=True, num_workers=2),
    "stateful, workers": lambda: StatefulDataLoader(Numbers(), 8, shuffle=True, num_workers=2),
}
LOADERS = FORESEEN | OTHERS


def stateful_sampler(dataset):
    return StatefulDistributedSampler(dataset, 2, 1)


def seed_all():
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)
    SHARED.bit_generator.state = numpy.random.default_rng(0).bit_generator.state


def numbers(loader):
    return [str(number) for batch, _ in loader for number in torch.as_tensor(batch).view(-1).tolist()]


def history(make):
    """All that a job sees in three epochs, of which the second is cut short."""
    seed_all()
    loader, seen = make(), []
    for epoch, steps in enumerate((None, 2, None)):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in islice(loader, steps):
            seen += [torch.as_tensor(part).tolist() for part in batch]
            seen += [torch.rand(()).item(), random.random(), numpy.random.rand(), SHARED.random()]
    return [*seen, pickle.dumps(loader.dataset), sorted(vars(loader))]


@pytest.mark.parametrize("kind", LOADERS)
def test_nothing_changes_and_every_file_is_announced(announced, caplog, kind):
    with unhooked():
        expected = history(LOADERS[kind])
    assert not announced
    assert history(LOADERS[kind]) == expected
    loader = LOADERS[kind]()
    numbers(loader)
    if kind == "starts early":
        assert set(numbers(loader)) == set(announced.paths)
    else:
        announced.clear()
        assert numbers(loader) == announced.paths
    assert not [record for record in caplog.records if record.name == "s3mountfs"]


@pytest.mark.parametrize("kind", FORESEEN)
def test_safe_samplers_are_announced_ahead(announced, kind):
    loader = FORESEEN[kind]()
    numbers(loader)
    announced.clear()
    first = numbers(islice(batches := iter(loader), 1))
    ahead = announced.paths
    assert len(ahead) >= 32 and ahead == (first + numbers(batches))[: len(ahead)]


def test_batches_that_are_iterators_are_not_used_up(announced):
    batches = [iter(range(start, start + 8)) for start in range(0, COUNT, 8)]
    assert numbers(DataLoader(Numbers(), batch_sampler=batches)) == list(map(str, range(COUNT)))


@pytest.mark.parametrize("kind", [kind for kind in LOADERS if "stateful" in kind])
def test_a_saved_position_stays_true(announced, kind):
    def saved_and_resumed():
        seed_all()
        loader, resumed = LOADERS[kind](), LOADERS[kind]()
        numbers(loader)
        numbers(islice(loader, 3))
        resumed.load_state_dict(state := loader.state_dict())
        announced.clear()
        return repr(state), numbers(resumed), len(loader.sampler) - 3 * 8

    with unhooked():
        expected = saved_and_resumed()
    _, rest, left = outcome = saved_and_resumed()
    assert outcome == expected and len(rest) == left
    assert set(rest[32:]) <= set(announced.paths) <= set(rest)


def test_the_sampler_refuses_one_that_saves_its_position():
    sampler = stateful_sampler(dataset := Numbers())
    for each in (sampler, data.BatchSampler(sampler, 4, False)):
        with pytest.raises(TypeError, match="StatefulDistributedSampler, which saves its position"):
            s3mountfs.PrefetchSampler(each, dataset)


def test_in_a_loader_the_sampler_draws_nothing_early_and_announces_its_ranks_share(announced):
    def make(wrap=s3mountfs.PrefetchSampler):
        loader = with_sampler(lambda dataset: wrap(Lazy(dataset), dataset))
        return prepare_data_loader(loader, num_processes=5, process_index=3)

    assert numbers(make()) == announced.paths and len(announced.paths) == COUNT // 5
    assert history(make) == history(lambda: make(lambda sampler, _: sampler))


def test_the_sampler_finds_paths_through_subsets_and_parts(announced):
    parts = [Numbers(30), Numbers(0), Numbers(100, 50)]
    dataset, _ = data.random_split(data.ConcatDataset([*parts, data.Subset(parts[0], [7, -1])]), [70, 12])
    sampler = s3mountfs.PrefetchSampler(data.RandomSampler(dataset), dataset)
    assert numbers(DataLoader(dataset, 8, sampler=sampler)) == announced.paths


def test_given_paths_reach_the_loaders_that_frameworks_build(announced):
    loader = DataLoader(dataset := Numbers(), 4, shuffle=True)
    before = pickle.dumps(loader)
    assert s3mountfs.prefetching(loader, lambda index: dataset.samples[index]) is loader
    assert pickle.dumps(loader) == before
    rebuilt = skip_first_batches(prepare_data_loader(loader, num_processes=2, process_index=1), 3)
    assert numbers(rebuilt) == announced.paths


def test_a_loader_that_had_started_is_followed_from_there(announced):
    with unhooked():
        loader = OTHERS["starts early"]()
    s3mountfs.prefetching(loader)
    assert set(numbers(loader)[-100:]) <= set(announced.paths)


def test_workers_end_with_their_loader():
    loader = DataLoader(dataset := Numbers(), 8, num_workers=1, persistent_workers=True)
    numbers(loader)
    alive = [weakref.ref(each) for each in (loader, loader._iterator, dataset)]
    gc.disable()  # And not at some later collection.
    try:
        del loader, dataset
        assert [each() for each in alive] == [None] * 3
    finally:
        gc.enable()


def test_the_lead_counts_workers_batches_and_files(announced):
    loader = DataLoader(dataset := Numbers(), 8, num_workers=2, prefetch_factor=3)
    numbers(s3mountfs.prefetching(loader, lambda i: (dataset.samples[i][0], dataset.samples[i][0], "/else")))
    assert {each.lead for each in announced} == {2 * 8 * 3 * 2}


@pytest.mark.parametrize("call", ["announce", "opened"])
def test_a_failure_is_reported_once_and_changes_nothing(announced, monkeypatch, caplog, call):
    def fail(folder, *arguments):
        if arguments == (None,):
            return 0, []
        raise ZeroDivisionError("a bug")

    with unhooked():
        expected = history(FORESEEN["shuffled"])
    monkeypatch.setattr(channel, call, fail)
    assert history(FORESEEN["shuffled"]) == expected
    (notice,) = caplog.messages
    assert "has stopped announcing" in notice and "a bug" in notice


@pytest.mark.parametrize("reason", ["the files are not being read", "it was mounted with --prefetch off"])
def test_a_mount_that_stops_following_is_quoted_unless_it_was_told_to(announced, monkeypatch, caplog, reason):
    monkeypatch.setattr(channel, "announce", lambda *_: {"stopped": reason})
    assert len(numbers(FORESEEN["shuffled"]())) == COUNT
    expected = [] if "off" in reason else [f"s3mountfs has stopped announcing for Numbers: {reason}"]
    assert caplog.messages == expected


def test_what_a_signal_handler_raises_reaches_the_job(monkeypatch):
    def preempted(*_):
        raise TimeoutError("preempted")

    monkeypatch.setattr(channel, "announce", lambda *_: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, preempted)
    try:
        with pytest.raises(TimeoutError, match="preempted"):
            numbers(DataLoader(Numbers(), 8))
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_mistakes_are_explained():
    dataset = data.Subset(data.TensorDataset(torch.zeros(4)), [0, 1])
    with pytest.raises(TypeError, match=r"TensorDataset.*paths="):
        s3mountfs.PrefetchSampler([0, 1], dataset)
    with pytest.raises(TypeError, match="cannot be one path"):
        s3mountfs.prefetching(DataLoader(dataset), "/data")
    with pytest.raises(TypeError, match="takes a PyTorch DataLoader"):
        s3mountfs.prefetching(dataset)
    with pytest.raises(TypeError, match="IterableDataset"):
        s3mountfs.prefetching(DataLoader(data.ChainDataset([])))
