"""One rank of the job in test_torchrun.py: two epochs of data-parallel training from a mount."""

import json
import os
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import s3mountfs
from s3mountfs import control


class Numbers(Dataset):
    def __init__(self, root: Path) -> None:
        self.files = sorted(root.glob("*/*.txt"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> int:
        return int(self.files[index].read_text())


def main(source: str, endpoint: str, node: Path) -> None:
    distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    # Both simulated nodes are this machine. Their different caches are what makes them two mounts.
    with s3mountfs.mount(source, endpoint_url=endpoint, cache_dir=node / "cache") as root:
        dataset = Numbers(root)
        sampler = DistributedSampler(dataset)
        start = "spawn" if distributed.get_rank() == 0 else "fork"
        loader = DataLoader(
            dataset, 8, sampler=sampler, num_workers=1, multiprocessing_context=start, persistent_workers=True
        )
        epochs = []
        for epoch in range(2):
            sampler.set_epoch(epoch)
            epochs.append([])
            for batch in loader:
                model(batch.float().unsqueeze(1)).sum().backward()
                epochs[-1] += batch.tolist()
        (report,) = control.call(control.find_mount(root), "stats")
    result = {"epochs": epochs, "daemon": report["pid"], "root": str(root)}
    (node / f"rank{os.environ['LOCAL_RANK']}.json").write_text(json.dumps(result))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
