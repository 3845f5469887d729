"""Which files `s3mountfs warm` asks each mount to fetch."""

import os
import re
from pathlib import Path

from s3mountfs import control
from s3mountfs.config import parse_source
from s3mountfs.errors import ConfigError
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.model import shard_of


def chosen_rows(count: int, rows: str | None, shard: str | None) -> range:
    """`shard` cuts what `rows` leaves."""
    chosen = range(count)
    if rows is not None:
        if not (match := re.fullmatch(r"\s*(-?\d{1,18})?\s*:\s*(-?\d{1,18})?\s*", rows)):
            raise ConfigError(f"--rows {rows!r} is not START:STOP. Write it like 0:50000 or 50000:.")
        chosen = chosen[slice(*(int(bound) if bound else None for bound in match.groups()))]
    return chosen if shard is None else shard_of(chosen, *parse_shard(shard))


def parse_shard(shard: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard)
    if not match or int(match[1]) >= int(match[2]):
        raise ConfigError(f"--shard {shard!r} is not I/N with I below N. The first of 8 hosts is 0/8.")
    return int(match[1]), int(match[2])


def paths_of_rows(
    manifest: str, base: str | None, options: ManifestOptions, rows: str | None, shard: str | None
) -> tuple[str, ...]:
    """The files that the chosen rows name, relative to `base` or, without one, to the manifest's folder."""
    from s3mountfs.manifests.local_rows import path_in_mount, rows_of_local_file

    chosen_rows(0, rows, shard)  # Refuses a typo before a long parse.
    if "://" in manifest:
        raise ConfigError("--from takes no URI. Give a local file, or the file's path on the mount.")
    folder = base or str(Path(manifest).parent)
    mount = control.find_mount(folder)
    source = parse_source(mount.source) if mount else None

    def path_of(name: str) -> str | None:
        if mount and source:
            inside = path_in_mount(source, name)
            return os.path.join(folder, name) if inside is None else f"{mount.mountpoint}/{inside}"
        return name if os.path.isabs(name) else None

    table = list(
        rows_of_local_file(manifest, options, source, lambda name: os.path.isfile(path_of(name) or ""))
    )
    paths = [path_of(name) for row in chosen_rows(len(table), rows, shard) for name in table[row]]
    if None in paths:
        raise ConfigError(
            f"The names in {manifest} need a folder on a mount to start from, and {folder} is none. "
            f"Give one, as in `s3mountfs warm /mnt/data --from {manifest}`."
        )
    return tuple(filter(None, paths))
