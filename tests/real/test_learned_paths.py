"""Paths are learned from what the first samples open on a real mount, and checked from then on."""

import random
import subprocess
from itertools import islice
from pathlib import Path

import numpy
import pandas
import pyarrow
import pytest
import torch
from torch.utils import data
from torch.utils.data import DataLoader

import s3mountfs
from tests.archives.samples import make_tar
from tests.real.dataset_kinds import COUNT, IDS, KEYS, KINDS, NAMES, Holder, Wrapper, shuffled_frame
from tests.support import wait_until
from tests.support.announcements import Announcements

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
LEARNED_AFTER = 32


@pytest.fixture(scope="module")
def root(module_s3, module_mount):
    module_s3.put_many({key: key for key in KEYS})
    module_s3.put("packed.tar", make_tar({name: f"packed/{name}".encode() for name in NAMES}))
    return module_mount(archives=True).path


@pytest.fixture
def announced(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Holder, "calls", 0)
    torch.manual_seed(0)
    return Announcements(monkeypatch)


def loader_of(dataset, batch=4, paths=None, **options):
    options.setdefault("shuffle", True)
    return s3mountfs.prefetching(DataLoader(dataset, batch, collate_fn=list, **options), paths)


def unannounced(loader, announced):
    """For each sample, those of its files that had not been announced when it came."""
    return [set(files) - set(announced.paths) for batch in loader for files in batch]


@pytest.mark.parametrize("kind", KINDS)
def test_every_file_is_announced_and_no_other(root, announced, caplog, kind):
    samples = [files for batch in loader_of(KINDS[kind](root)) for files in batch]
    assert {path for files in samples[LEARNED_AFTER:] for path in files} <= set(announced.paths)
    assert set(announced.paths) <= {path for files in samples for path in files}
    assert Holder.calls == len(samples) == COUNT
    assert not caplog.records


def test_members_of_archives(root, announced):
    folder = root / "packed"
    list(loader_of(Holder(lambda self, i: folder / self.names[i], names=NAMES), shuffle=False))
    assert {f"{folder.name}/{name}" for name in NAMES[LEARNED_AFTER:]} <= set(announced.paths)


def test_files_that_c_opens(root, announced):
    class Native(Holder):
        def __getitem__(self, index):
            with pyarrow.OSFile(f"{root}/{self.names[index]}") as file:
                return [file.read().decode()]

    assert not any(unannounced(loader_of(Native(None, names=NAMES)), announced)[LEARNED_AFTER:])


def test_workers_are_learned_from_within_their_first_batch(root, announced):
    def find(self, index):
        if index == 40:  # Only an announcement lets this worker go on.
            wait_until(Path("announced").exists)
        return root / self.names[index]

    announced.append = lambda _: Path("announced").touch()
    assert len(list(loader_of(Holder(find, names=NAMES), 120, shuffle=False, num_workers=1))) == 2


def test_two_loaders_side_by_side_learn_their_own_files(root, announced):
    images = loader_of(KINDS["paths"](root), num_workers=1)
    masks = loader_of(Holder(lambda self, i: f"{root}/masks/{self.ids[i]}_mask.png", ids=IDS), num_workers=1)
    list(zip(images, masks, strict=True))
    folders = {(each.owner, path.partition("/")[0]) for each in announced for path in each.paths}
    assert sorted(folder for _, folder in folders) == ["images", "masks"]


@pytest.mark.parametrize("workers", [0, 1])
def test_what_another_job_opens_teaches_no_wrong_rule(root, announced, workers):
    def find(self, index):
        if Holder.calls == 1:
            subprocess.run(["cat", *(f"{root}/flat/{number}.jpg" for number in range(COUNT))], check=True)
        return root / self.names[index]

    list(loader_of(Holder(find, names=NAMES), num_workers=workers))
    assert len(set(announced.paths)) >= COUNT - LEARNED_AFTER and set(announced.paths) <= set(NAMES)


def test_a_dataset_that_reads_in_threads(root, announced, pool):
    class Threaded(Holder):
        def __getitems__(self, indices):
            return list(pool.map(self.__getitem__, indices[::-1]))[::-1]

    loader = loader_of(Threaded(lambda self, i: root / self.names[i], names=NAMES), 8)
    assert not any(unannounced(loader, announced)[LEARNED_AFTER:])


def test_a_large_shuffled_frame_behind_a_wrapper(root, announced):
    generator = numpy.random.default_rng(0)
    size = 1_100_000
    frame = pandas.DataFrame(
        {f"label{n}": generator.integers(0, 50 * n + 2, size, "int16") for n in range(30)}
    )
    frame["id"] = generator.choice(IDS, size)
    frame.index = generator.permutation(size)
    inner = Holder(lambda self, i: f"{root}/flat/{self.frame.at[i, 'id']}.jpg", size, frame=frame)
    loader = loader_of(Wrapper(inner, generator.choice(size, 100)))
    assert not any(unannounced(loader, announced)[LEARNED_AFTER:])


def test_a_new_loader_of_the_same_dataset_knows_its_paths(root, announced):
    dataset = KINDS["paths"](root)
    list(loader_of(dataset))
    announced.clear()
    random.Random(0).shuffle(dataset.files)
    dataset.files = dataset.files[::-1]
    assert [name for batch in loader_of(dataset) for (name,) in batch] == announced.paths


def test_a_second_part_is_learned_when_its_turn_comes(root, announced):
    dataset = data.ConcatDataset(
        [data.Subset(KINDS["paths"](root), range(40)), KINDS["image_and_mask"](root)]
    )
    assert not any(unannounced(loader_of(dataset, shuffle=False), announced)[-100:])


def test_wrong_paths_are_dropped_early_and_the_right_ones_learned(root, announced, caplog):
    dataset = KINDS["frame_by_position"](root)
    loader = loader_of(dataset, paths=f"{root}/" + shuffled_frame()["name"])
    names = [name for batch in islice(loader, 30) for (name,) in batch]
    (notice,) = caplog.messages
    assert "ignores `paths` for Holder: the announced files are not the ones read" in notice
    *_, anew = (number for number, each in enumerate(announced) if each.start == 0)
    assert sum(len(each.paths) for each in announced[:anew]) <= 64
    del announced[:anew]
    assert announced.paths[: len(names) - 24] == names[24:]


def test_a_dataset_that_stops_reading_is_no_longer_announced(root, announced, caplog):
    dataset = KINDS["paths"](root)
    list(loader_of(dataset))
    dataset.find = lambda self, index: []
    announced.clear()
    list(loader_of(dataset))
    assert len(announced.paths) <= 64
    (notice,) = caplog.messages
    assert "has stopped announcing for Holder: the announced files are not the ones read" in notice


def test_paths_that_cannot_be_learned_are_reported_once_and_can_be_given(root, announced, caplog):
    dataset = Holder(lambda self, i: root / NAMES[i * 7 % COUNT], 2 * COUNT)
    for _ in range(2):
        list(loader_of(dataset))
    (notice,) = caplog.messages
    assert "cannot tell which files Holder reads" in notice and not announced
    loader = loader_of(dataset, paths=lambda i: dataset.find(dataset, i))
    assert [name for batch in loader for (name,) in batch] == announced.paths


def test_a_loader_that_reads_elsewhere_is_left_alone(root, announced, caplog, tmp_path):
    for number in IDS:
        (tmp_path / f"{number}.jpg").touch()
    list(loader_of(Holder(lambda self, i: tmp_path / f"{self.ids[i]}.jpg", ids=IDS)))
    assert (announced, caplog.records) == ([], [])
