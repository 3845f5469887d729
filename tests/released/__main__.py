"""Writes this checkout's samples into a folder."""

import json
import shutil
import sys
from pathlib import Path

from tests.released import FLAGS, MANIFEST, SampleStore
from tests.support import Sandbox, read_tree


def write_samples(folder: Path) -> None:
    with SampleStore() as store, Sandbox() as sandbox:
        index = folder / "bucket.index.gz"
        sandbox.cli("index", store.source(), "-o", index, "--endpoint-url", store.url, check=True)
        for options in (MANIFEST, {"archives": True}):
            mount = sandbox.mount(store, cache_size="8MiB", memory_limit="256MiB", **FLAGS, **options)
            read_tree(mount.path)
            stats = json.dumps(mount.stats(), indent=2).replace(str(sandbox.root), "/sample")
            mount.unmount()
        (folder / "stats.json").write_text(stats + "\n")
        shutil.copytree(sandbox.cache_dir, folder / "cache")


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]).absolute())
