"""Ends the trust in paths before their TTL does: in the namespace, the inodes and the kernel."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from s3mountfs.errors import ManifestError
from s3mountfs.eventloop import WouldBlock
from s3mountfs.fs.folder_times import FolderTimes
from s3mountfs.fs.inodes import Inodes
from s3mountfs.namespace.base import Namespace
from s3mountfs.threads import ThreadPool


@dataclass(frozen=True)
class KernelNames:
    """What the kernel has cached of paths. Its methods need a thread."""

    inodes: Inodes
    expire: Callable[[int, str], None]
    """Makes the kernel ask about a node and its path again."""

    def expire_folder(self, path: str) -> None:
        if (node := self.inodes.current(path)) is not None and self.inodes.is_folder(node):
            self.expire(node, path)


class Expiry:
    def __init__(
        self,
        namespace: Namespace,
        inodes: Inodes,
        times: FolderTimes,
        kernel: KernelNames,
        threads: ThreadPool,
    ) -> None:
        self._kernel = kernel
        self.latest_at = float("-inf")
        self.pending: list[str] = []
        """Archives' folders, with their slashes, whose members have yet to be marked as expired."""
        self._namespace, self._inodes, self._times, self._threads = namespace, inodes, times, threads

    def refresh(self, path: str) -> None:
        """On a thread: make the next stat, open or listing at or below `path` current."""
        self._namespace.forget(path)
        self.latest_at = time.monotonic()
        self._expire_above(path)
        for node, known in self._inodes.below(path):
            self._inodes.expire(node)
            self._kernel.expire(node, known)

    def note_change(self, path: str) -> None:
        """The object behind a path has changed, so its folder expires. This never waits."""
        siblings: Iterable[str] = ()
        with suppress(WouldBlock, ManifestError):
            siblings = self._namespace.changed(path)
        self.latest_at = time.monotonic()
        nodes = [(node, each) for each in {path, *siblings} if (node := self._inodes.current(each))]
        for node, _ in nodes:
            self._inodes.expire(node)
        archives = tuple(f"{each}/" for node, each in nodes if self._inodes.is_folder(node))
        self.pending += archives
        self._threads.start(partial(self._notify_of_change, path, nodes, archives))

    def _notify_of_change(self, path: str, nodes: list[tuple[int, str]], archives: tuple[str, ...]) -> None:
        for node, known in self._inodes.below("") if archives else ():
            if known.startswith(archives):
                self._inodes.expire(node)
                nodes.append((node, known))
        for archive in archives:
            self.pending.remove(archive)
        self._expire_above(path)
        for node, known in nodes:
            if node in self._inodes:
                self._kernel.expire(node, known)

    def _expire_above(self, path: str) -> None:
        for folder in self._times.forget(path):
            self._kernel.expire_folder(folder)
