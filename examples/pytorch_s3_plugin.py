"""The PyTorch S3 plugin's file, prefix, tar and zip datasets, as one dataset of paths.

    python pytorch_s3_plugin.py s3://bucket/data 'cats/1.jpg' 'cats/*' 'shard-0/**/*' 'extra/**/*'

Each pattern is a glob below the prefix. With archives=True, shard-0.tar and extra.zip are folders.
"""

import sys
from pathlib import Path

from torch.utils.data import DataLoader, Dataset

import s3mountfs


class Files(Dataset):
    """Gives (name, bytes), as S3Dataset and S3IterableDataset do."""

    def __init__(self, root: Path, pattern: str) -> None:
        self.root = root
        self.paths = sorted(path for path in root.glob(pattern) if path.is_file())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> tuple[str, bytes]:
        path = self.paths[number]
        return str(path.relative_to(self.root)), path.read_bytes()


def main(source: str, *patterns: str) -> None:
    with s3mountfs.mount(source, archives=True) as root:
        for pattern in patterns:
            # Members can be read in any order, so a full shuffle replaces ShuffleDataset's buffer.
            for name, data in DataLoader(Files(root, pattern), batch_size=None, shuffle=True, num_workers=2):
                print(pattern, name, len(data))


if __name__ == "__main__":
    main(*sys.argv[1:])
