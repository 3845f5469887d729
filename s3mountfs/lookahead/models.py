"""Follows the load of a model from one shard to the next.

A loader that has taken most of one shard is going to do the same with the others. So they need not prove
themselves, and the next one is fetched while the link has time to spare.
"""

import logging
import re
from functools import partial

from cachetools import TTLCache

from s3mountfs.errors import S3MountError
from s3mountfs.lookahead.download import Download
from s3mountfs.lookahead.prefetch_queue import PrefetchDependencies
from s3mountfs.model import File, Priority, RequestContext

log = logging.getLogger(__name__)
_SHARD = re.compile(r"(.*-)([0-9]{1,6})(-of-([0-9]{1,6})\.(?:safetensors|gguf|bin|pt|pth))", re.DOTALL)
_WEIGHTS = (".safetensors", ".gguf", ".pt", ".pth", ".ckpt", ".distcp")
"""Without .bin, which token files have too."""
_MOST_MODELS = 64
_FORGET_AFTER = 30.0


class ModelLoad:
    def __init__(self, dependencies: PrefetchDependencies) -> None:
        self.is_proved = False
        """Most of a shard has been read."""
        self.is_scattered = False
        """Tensors are not read in the order of their file."""
        self.window = 0
        """The widest that a stream has needed."""
        self._dependencies = dependencies
        self._downloads: dict[str, Download | None] = {}
        """By shard. None while it is looked up, and if it is not to be fetched."""

    def fetch_after(self, path: str, window: int, length: int) -> None:
        """Keep `window` bytes on their way, of the first `length` of the shard that follows this one."""
        if (following := next_shard(path)) is None:
            return
        if following not in self._downloads:
            self._downloads[following] = None
            context = RequestContext(Priority.AHEAD)
            self._dependencies.store.runtime.tasks.start(partial(self._look_up, following, context), context)
        elif window and (download := self._downloads[following]):
            download.advance(window, length)

    def _look_up(self, path: str, context: RequestContext) -> None:
        """On a thread."""
        namespace, cache, store, _ = self._dependencies
        try:
            file = namespace.lookup(path, context, to_read=True)
            if isinstance(file, File) and not store.storage_classes.sample(file, context).version.cold:
                self._downloads[path] = Download(file, cache)
        except S3MountError as error:
            log.debug("not fetching %s ahead: %s", path, error)


class ModelLoads:
    def __init__(self, dependencies: PrefetchDependencies) -> None:
        self._dependencies = dependencies
        self._loads: TTLCache[str, ModelLoad] = TTLCache(_MOST_MODELS, _FORGET_AFTER)

    def of(self, path: str) -> ModelLoad | None:
        """None unless the file is named as weights are. Asking keeps a load from being forgotten."""
        if shard := _SHARD.fullmatch(path):
            name = shard[1] + shard[3]
            load = self._loads[name] = self._loads.get(name) or ModelLoad(self._dependencies)
            return load
        return ModelLoad(self._dependencies) if path.endswith(_WEIGHTS) else None


def next_shard(path: str) -> str | None:
    if (shard := _SHARD.fullmatch(path)) is None or int(shard[2]) >= int(shard[4]):
        return None
    return f"{shard[1]}{int(shard[2]) + 1:0{len(shard[2])}}{shard[3]}"
