"""Sees what this process announces, on its way to real mounts."""

from typing import NamedTuple

import pytest

from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel, notices


class Announcement(NamedTuple):
    owner: str
    start: int
    paths: list[str]
    lead: int


class Announcements(list[Announcement]):
    def __init__(self, monkeypatch: pytest.MonkeyPatch) -> None:
        announce = channel.announce

        def record(folder: str, owner: str, start: int, paths: list[str], lead: int = 0) -> dict:
            if paths:
                self.append(Announcement(owner, start, paths, lead))
            return announce(folder, owner, start, paths, lead)

        monkeypatch.setattr(channel, "announce", record)
        monkeypatch.setattr(notices, "_said", set())

    @property
    def paths(self) -> list[str]:
        return [path for each in self for path in each.paths]
