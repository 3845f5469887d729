"""Writes this checkout's samples into a folder."""

import json
import shutil
import sys
from pathlib import Path

from tests.released import FILES, FLAGS, MANIFEST, SampleStore
from tests.support import Sandbox, read_tree
from tests.support.nodes import PREFIX, mount_node
from tests.support.writable import WritableS3


def write_samples(folder: Path) -> None:
    with SampleStore() as store, Sandbox() as sandbox:
        for name, flags in (("bucket.index.gz", []), ("versions.index.gz", ["--versions"])):
            sandbox.cli(
                "index", store.source(), *flags, "-o", folder / name, "--endpoint-url", store.url, check=True
            )
        for options in (MANIFEST, {"archives": True}):
            mount = sandbox.mount(store, cache_size="8MiB", memory_limit="256MiB", **FLAGS, **options)
            read_tree(mount.path)
            stats = json.dumps(mount.stats(), indent=2).replace(str(sandbox.root), "/sample")
            mount.unmount()
        (folder / "stats.json").write_text(stats + "\n")
        shutil.copytree(sandbox.cache_dir, folder / "cache")
        write_shared_cache(folder / "shared-cache", store, sandbox)


def write_shared_cache(folder: Path, store: SampleStore, sandbox: Sandbox) -> None:
    with WritableS3() as shared:
        node = mount_node(sandbox, store, shared, **FLAGS)
        for name in list(FILES)[:2]:
            (node / name).read_bytes()
        node.settle()
        node.unmount()
    for key, entry in shared.objects.items():
        path = folder / key.removeprefix(f"{PREFIX}/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(entry.data)


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]).absolute())
