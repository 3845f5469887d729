"""Runs in a pod that lacks s3mountfs: an ordinary epoch over a part of the files, and then a resume."""

from pathlib import Path

from torch.utils.data import DataLoader


class Numbers:
    def __init__(self):
        self.paths = sorted(map(str, Path("/data/train").iterdir()))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return int(Path(self.paths[index]).read_text())


print(sum(int(batch.sum()) for batch in DataLoader(Numbers(), 32, shuffle=True)))

import s3mountfs  # noqa: E402 (the epoch must do without it)

s3mountfs.refresh("/data")
s3mountfs.prefetch(["/data/train/0"])
print(s3mountfs.__file__)
print(s3mountfs.latest_checkpoint("/data/run"))
