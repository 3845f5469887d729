"""The cures in docs/side-files.md for libraries that write beside their data."""

import errno
import subprocess
from pathlib import Path

import pytest

from tests.support import fails_with, read_tree

DOUBLED = [2 * number for number in range(20)]


@pytest.fixture(scope="module")
def datasets():
    import datasets

    return datasets


@pytest.fixture(scope="module")
def data(datasets, module_minio, module_mount, tmp_path_factory) -> Path:
    local = tmp_path_factory.mktemp("dataset")
    datasets.Dataset.from_dict({"n": range(20)}).save_to_disk(local)
    module_minio.put_many(read_tree(local))
    return module_mount(server=module_minio, dir_mode="0755").path


def double(dataset, **settings) -> list[int]:
    return list(dataset.map(lambda row: {"n": 2 * row["n"]}, **settings)["n"])


def test_map_cannot_write_beside_the_data(datasets, data):
    with fails_with(errno.EROFS):
        double(datasets.load_from_disk(data))


def test_the_librarys_own_settings(datasets, data, tmp_path):
    dataset = datasets.load_from_disk(data)
    assert double(dataset, cache_file_name=str(tmp_path / "doubled.arrow")) == DOUBLED
    assert double(dataset, keep_in_memory=True) == DOUBLED
    assert len(dataset.shuffle(indices_cache_file_name=str(tmp_path / "order.arrow"))) == 20
    assert double(datasets.load_from_disk(data, keep_in_memory=True)) == DOUBLED
    datasets.disable_caching()
    try:
        assert double(dataset) == DOUBLED
    finally:
        datasets.enable_caching()


def test_a_tree_of_links(datasets, data, tmp_path):
    subprocess.run(["cp", "-rs", "--no-preserve=mode", data, tmp_path / "view"], check=True)
    assert double(datasets.load_from_disk(tmp_path / "view")) == DOUBLED
    assert list((tmp_path / "view").glob("cache-*.arrow"))


def test_an_overlay(datasets, data, tmp_path):
    # The upper layer cannot be on another overlay, which a container's /tmp is.
    if subprocess.run(["mount", "-t", "tmpfs", "tmpfs", tmp_path], check=False).returncode:
        pytest.skip("mounting an overlay needs root")
    try:
        for name in ("upper", "work", "view"):
            (tmp_path / name).mkdir()
        layers = f"lowerdir={data},upperdir={tmp_path}/upper,workdir={tmp_path}/work"
        subprocess.run(["mount", "-t", "overlay", "overlay", "-o", layers, tmp_path / "view"], check=True)
        assert double(datasets.load_from_disk(tmp_path / "view")) == DOUBLED
        assert [file.name[:6] for file in (tmp_path / "upper").iterdir()] == ["cache-"]
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)  # The overlay goes with it.
