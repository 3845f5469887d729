"""Two saves of one small checkpoint."""

from pathlib import Path

from tests.support import read_tree

OLD = {"config.json": b"{}", "model.pt": b"old weights", "shards/0 é+#.pt": b"old shard", "empty": b""}
NEW = OLD | {"model.pt": b"new weights", "shards/0 é+#.pt": b"new shard"}


def files_in(folder: Path) -> dict[str, bytes]:
    return {name: data for name, data in read_tree(folder).items() if not name.startswith(".s3mountfs-")}
