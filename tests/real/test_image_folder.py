"""torchvision, tarfile and zipfile, unmodified, find the same data on the mount as elsewhere."""

import io
import random
import tarfile
import zipfile
from collections import Counter

import pytest
from PIL import Image
from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor

import s3mountfs
from tests.support import MiB, random_bytes, read_tree
from tests.support.helpers import digest
from tests.support.processes import replace_children, report_of

CLASSES = ["cat", "golden retriever", "n01440764", "été+hiver"]
IMAGES_PER_CLASS = 60


@pytest.fixture(scope="module")
def local_images(module_minio, tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    for name in CLASSES:
        (root / name).mkdir()
        for number in range(IMAGES_PER_CLASS):
            pixels = random_bytes(64 * 64 * 3, f"{name}{number}")
            Image.frombytes("RGB", (64, 64), pixels).save(root / name / f"{number}.jpg")
    module_minio.put_many({f"train/{key}": data for key, data in read_tree(root).items()})
    return root


def samples_of(loader):
    pairs = (pair for images, labels in loader for pair in zip(images, labels, strict=True))
    return Counter((digest(image.numpy().tobytes()), int(label)) for image, label in pairs)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(("workers", "start_method"), [(0, None), (4, "fork"), (16, "fork"), (4, "spawn")])
def test_image_folder_gives_the_samples_of_a_local_copy(
    module_minio, local_images, mount, workers, start_method
):
    local = ImageFolder(local_images, transform=PILToTensor())
    expected = samples_of(DataLoader(local, batch_size=8))
    assert expected.total() == len(CLASSES) * IMAGES_PER_CLASS

    dataset = ImageFolder(mount(server=module_minio) / "train", transform=PILToTensor())
    assert (dataset.classes, dataset.targets) == (local.classes, local.targets)
    loader = DataLoader(
        dataset,
        batch_size=8,
        shuffle=True,
        num_workers=workers,
        multiprocessing_context=start_method,
        persistent_workers=start_method == "spawn",  # Each spawned worker takes seconds to import torch.
    )
    assert [samples_of(loader) for _ in range(2)] == [expected, expected]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_an_epoch_goes_on_while_the_mounts_children_are_killed(module_minio, local_images, mount):
    expected = samples_of(DataLoader(ImageFolder(local_images, transform=PILToTensor()), batch_size=8))
    mounted = mount(server=module_minio, workers=2)
    dataset = ImageFolder(mounted / "train", transform=PILToTensor())
    sampler = s3mountfs.PrefetchSampler(RandomSampler(dataset), dataset)
    victims = {0: "server", 8: "worker", 16: "server"}

    def batches():
        for number, batch in enumerate(DataLoader(dataset, batch_size=8, sampler=sampler, num_workers=3)):
            if number in victims:
                replace_children(mounted.path, victims[number])
            yield batch

    assert samples_of(batches()) == expected
    report = report_of(mounted.path)
    assert (report["restarts"], report["errors"]) == ({"server": 2, "worker": 2}, 0)


def tar_members(file, mode):
    with tarfile.open(fileobj=file, mode=mode) as archive:
        return {member.name: digest(archive.extractfile(member).read()) for member in archive}


def zip_members(file):
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        return {name: digest(archive.read(name)) for name in random.Random(0).sample(names, len(names))}


def test_tar_and_zip_members_equal_what_boto3_downloads(minio, mount, tmp_path):
    (tmp_path / "members").mkdir()
    members = [tmp_path / f"members/{number}.bin" for number in range(40)]
    for number, path in enumerate(members):
        path.write_bytes(random_bytes(number * number * MiB // 1000, number))
    with tarfile.open(tmp_path / "a.tar", "w") as tar, zipfile.ZipFile(tmp_path / "a.zip", "w") as zip_file:
        for number, path in enumerate(members):
            tar.add(path, path.name)
            zip_file.write(path, path.name, zipfile.ZIP_DEFLATED if number % 2 else zipfile.ZIP_STORED)
    for key in ("streamed.tar", "seeked.tar", "a.zip"):  # These are large enough to go up in parts.
        minio.client.upload_file(tmp_path / f"a{key[-4:]}", minio.name, key)
    mounted = mount(server=minio)

    for key, mode in [("streamed.tar", "r|"), ("seeked.tar", "r:")]:
        with (mounted / key).open("rb") as file:
            found = tar_members(file, mode)
        assert len(found) == len(members)
        assert found == tar_members(io.BytesIO(minio.get(key)), mode)
    assert zip_members(mounted / "a.zip") == zip_members(io.BytesIO(minio.get("a.zip")))


def test_odd_keys_are_signed_correctly(minio, mount):
    names = [
        "a b",
        "a+b",
        "100%",
        "%2F",
        "a#b",
        "a?b=c&d",
        "new\nline",
        "bell\x07",
        "日本語",
        "~*'()!",
        "a=b,c;d",
    ]
    objects = {f"{name}/{name}": name.encode() for name in names}
    minio.put_many(objects)
    mounted = mount(server=minio)
    assert {key: (mounted / key).read_bytes() for key in objects} == objects
    assert read_tree(mounted.path) == objects
