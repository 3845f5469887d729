"""Every file in configs/, as it is shipped."""

import configparser
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from s3mountfs.config.file import ConfigFile
from tests.support import FaultyS3, faults, read_tree
from tests.support.processes import mountpoints_below

CONFIGS = Path(__file__).parents[2] / "configs"
IMAGINAIRE = {"all_filenames.json": '{"bonn": ["1"]}', "metadata.json": '{"images": "jpg"}'}

# Per example: what is in the bucket besides, a key, where under ~/data it shows, and whether LIST is denied.
EXAMPLES = {
    "imagefolder.yaml": ({}, "imagenet/train/cat/1.JPEG", "imagenet/train/cat/1.JPEG", False),
    "checkpoints.yaml": ({}, "runs/step-1/model.pt", "checkpoints/step-1/model.pt", False),
    "minio.yaml": ({}, "a.txt", "minio/a.txt", False),
    "webdataset.yaml": (
        {f"shards/train-{number:04}.tar": "" for number in range(127)},
        "shards/train-0127.tar",
        "shards/train-0127.tar",
        True,
    ),
    "imaginaire.yaml": (
        {
            f"cityscapes/{split}/{name}": content
            for split in ("train", "val")
            for name, content in {**IMAGINAIRE, "images/bonn/1.jpg": "x"}.items()
        },
        "cityscapes/val/images/bonn/1.jpg",
        "cityscapes/val/images/bonn/1.jpg",
        True,
    ),
    "jsonl.yaml": (
        {
            "captions/train.jsonl": '{"image": "1.jpg", "mask": "1.png"}',
            "captions/val.jsonl": '{"image": "2.jpg", "mask": "2.png"}',
            **{f"captions/{name}": "x" for name in ("images/1.jpg", "images/2.jpg", "masks/1.png")},
        },
        "captions/masks/2.png",
        "captions/masks/2.png",
        True,
    ),
}


def make_mountpoints(config):
    for folder in ConfigFile(config).mountpoints().values():
        folder.mkdir(parents=True)


def test_no_example_goes_untested():
    others = {"two-endpoints.yaml", "kubernetes.yaml", "slurm.sbatch", "s3mountfs@.service", "Containerfile"}
    assert set(os.listdir(CONFIGS)) == EXAMPLES.keys() | others


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, cli, s3, sandbox):
    objects, key, shown, s3.deny_list = EXAMPLES[name]
    s3.put_many({**objects, key: "payload"})
    make_mountpoints(CONFIGS / name)
    file = sandbox.home / "data" / shown
    variables = {"BUCKET": s3.name, "MINIO_URL": s3.url, "AWS_ENDPOINT_URL": s3.url}
    job = ["sh", "-c", 'ls "$0" | tail -1; cat "$1"', file.parent, file]
    result = cli("run", "--config", CONFIGS / name, "--", *job, env=variables, check=True)
    assert result.stdout == f"{file.name}\npayload"
    assert mountpoints_below(sandbox.home) == []


def test_two_endpoints_each_with_its_own_keys(cli, s3, sandbox):
    config, home = CONFIGS / "two-endpoints.yaml", sandbox.home
    make_mountpoints(config)
    for folder in (".aws", ".config"):
        (home / folder).mkdir()
    (home / ".aws/credentials").write_text("[data]\naws_access_key_id=one\naws_secret_access_key=dummy\n")
    keys = {"aws_access_key_id": "two", "aws_secret_access_key": "dummy"}
    (home / ".config/checkpoints.json").write_text(json.dumps(keys))
    with FaultyS3() as second:
        s3.put("train/a", "sample")
        s3.inject(faults.accept_keys(["one"]))
        second.put("runs/b", "weights")
        second.inject(faults.accept_keys(["two"]))
        variables = {"DATA_BUCKET": s3.name, "DATA_ENDPOINT": s3.url}
        variables |= {"CHECKPOINT_BUCKET": second.name, "CHECKPOINT_ENDPOINT": second.url}
        cli("mount", "--config", config, env=variables, check=True)
        assert read_tree(home / "data") == {"train/a": b"sample", "checkpoints/b": b"weights"}
        cli("unmount", "--config", config, check=True)
    assert mountpoints_below(home) == []
    assert "not mounted" in cli("unmount", "--config", config, check=True).stderr


def test_slurm_script_with_a_stand_in_for_srun(s3, sandbox, tmp_path):
    s3.put("a.txt", "hello")
    srun = tmp_path / "srun"
    srun.write_text('#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n')
    srun.chmod(0o755)
    variables = {
        "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "AWS_ENDPOINT_URL": s3.url,
        "LOCAL_SCRATCH": str(tmp_path),
        "USER": "me",
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NUM_NODES": "1",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURMD_NODENAME": "localhost",
    }
    command = ["bash", CONFIGS / "slurm.sbatch", s3.source(), "sh", "-c", 'cat "$DATA/a.txt"']
    assert subprocess.check_output(command, env=sandbox.environment(variables), timeout=60) == b"hello"
    assert os.listdir(tmp_path / "me") == ["s3mountfs"]


def test_the_command_line_of_systemd_is_valid(cli, tmp_path):
    """systemd does not run here. The command gets as far as the file that it lacks."""
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(CONFIGS / "s3mountfs@.service")
    arguments = shlex.split(unit["Service"]["ExecStart"].replace("/etc/s3mountfs", str(tmp_path)))[1:]
    assert unit["Service"]["Type"] == "notify" and "Cannot read the config" in cli(*arguments).stderr
