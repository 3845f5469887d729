"""WebDataset shards on one store and checkpoints on another, as in 4M, with no patched opener.

    python webdataset_two_endpoints.py s3://data/shards data.json s3://models/run7 models.json

Each JSON file holds one store's boto3 client arguments. The shards are train-000.tar to train-003.tar.
"""

import sys
import tempfile
from pathlib import Path

import torch
import webdataset

import s3mountfs


def main(shards: str, data_login: str, checkpoints: str, checkpoint_login: str) -> None:
    with s3mountfs.mount(shards, credentials_file=data_login) as root:
        dataset = webdataset.WebDataset(f"{root}/train-{{000..003}}.tar", shardshuffle=4).shuffle(100)
        loader = torch.utils.data.DataLoader(dataset.decode("torchrgb"), batch_size=None, num_workers=2)
        state = {"samples": sum(1 for _ in loader)}

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "last.pt")
        torch.save(state, file)
        s3mountfs.upload(file, f"{checkpoints}/last.pt", credentials_file=checkpoint_login)

    with s3mountfs.mount(checkpoints, credentials_file=checkpoint_login) as root:
        print("resumed after", torch.load(root / "last.pt", mmap=True)["samples"], "samples")


if __name__ == "__main__":
    main(*sys.argv[1:])
