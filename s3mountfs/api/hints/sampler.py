"""`PrefetchSampler`: makes a sampler announce its order."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import islice
from typing import Any, Generic, TypeVar

from s3mountfs import control
from s3mountfs.api.hints.announcer import Announcer
from s3mountfs.api.hints.sample_paths import given_finder

T = TypeVar("T")
_silenced = ContextVar("silenced", default=False)


class PrefetchSampler(Generic[T]):
    """Wraps a PyTorch sampler or batch sampler, and announces its order to the mount.

    `paths` gives the file of a sample: a sequence, a function of the index, or a dataset with `samples`,
    such as ImageFolder, also inside Subset and ConcatDataset. Of a tuple or list, every path counts.
    `set_epoch` and the sampler's other attributes pass through.
    """

    def __init__(self, sampler: Iterable[T], paths: Sequence[Any] | Callable[[Any], Any] | Any) -> None:
        given_finder(paths)  # A mistake shows here, and on every machine.
        self.sampler = sampler
        self._paths = paths
        self._announcer = Announcer()

    def __iter__(self) -> Iterator[T]:
        items = iter(self.sampler)
        if _silenced.get() or not control.our_mounts():
            return items
        return self._announcer.ahead(lambda count: list(islice(items, count)), given_finder(self._paths))

    def __len__(self) -> int:
        return len(self.sampler)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name == "sampler" or name.startswith("__"):  # Unpickling asks before `sampler` exists.
            raise AttributeError(name)
        return getattr(self.sampler, name)


@contextlib.contextmanager
def samplers_silenced() -> Iterator[None]:
    """For a loader that announces its own share: a PrefetchSampler inside it may see that of all ranks."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)
