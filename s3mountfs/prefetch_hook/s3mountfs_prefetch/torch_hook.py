"""Lets a Follower see each draw of every DataLoader.

All iterators of DataLoaders, torchdata's too, draw through `_BaseDataLoaderIter._next_index`, in the main
process. Only that is wrapped, and the wait for workers. Loaders, samplers and datasets stay as they are, so
frameworks may inspect, rebuild and pickle them.
"""

from __future__ import annotations

import functools
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from .announcer import Announcer
from .notices import Guard

_MAP_STYLE = 0
_POLL_SECONDS = 0.02
_ATTACHMENT = "_s3mountfs"
_drawing = threading.local()


def install(iterator_class: Any) -> None:
    _wrap(iterator_class, "_next_index", _next_index)


def current_follower() -> Any:
    """That of the loader which is drawing from its sampler in this thread, if there is one."""
    attachment = getattr(_drawing, "attachment", None)
    return attachment and attachment.follower


def is_drawing() -> bool:
    return getattr(_drawing, "attachment", None) is not None


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replaces any earlier wrapper of ours, also that of another copy of this package."""
    current = getattr(owner, name)
    if getattr(current, "s3mountfs_around", None) is around:
        return
    # Another library's wrapper may have copied our attributes.
    is_ours = getattr(current, "s3mountfs_wrapper", None) is current
    original = current.__wrapped__ if is_ours else current

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    vars(wrapper).update(s3mountfs_around=around, s3mountfs_wrapper=wrapper)
    setattr(owner, name, wrapper)


class _Attachment:
    """Lives on the iterator, which cannot be pickled. It must not refer to it, or workers would linger."""

    def __init__(self) -> None:
        self.follower: Any = None
        self.is_drawing = False
        self._guard = Guard("has stopped announcing a DataLoader's files")
        self._announcer = Announcer()
        self._epoch: Callable[[], Any] | None = None

    def prepare(self, iterator: Any) -> None:
        if not self._guard.has_failed:
            with self._guard:
                if self._epoch is None or self._epoch() is not iterator._sampler_iter:
                    self._begin_epoch(iterator)

    def tell(self, event: str, *arguments: Any) -> None:
        if self.follower and not self._guard.has_failed:
            with self._guard:
                getattr(self.follower, event)(*arguments)
        if self.follower and self._guard.has_failed:
            self.follower = None
            self._announcer.withdraw()

    def _begin_epoch(self, iterator: Any) -> None:
        from .follower import Follower  # Late, for programs that import torch and have no loader.
        from .forecast import forecast

        if self._epoch is None:
            weakref.finalize(iterator, self._announcer.withdraw)
        self._epoch = _reference(iterator._sampler_iter)
        self._announcer.withdraw()
        if iterator._dataset_kind == _MAP_STYLE:
            workers = iterator._num_workers
            self.follower = Follower(
                iterator._dataset,
                self._announcer,
                forecast(iterator._index_sampler, iterator._sampler_iter),
                iterator._auto_collation,
                workers,
                iterator._prefetch_factor if workers else 0,
            )
            if hasattr(type(iterator), "_try_get_data"):
                _wrap(type(iterator), "_try_get_data", _try_get_data)


def _reference(value: Any) -> Callable[[], Any]:
    """Weak where it can be: a generator's `finally` must run when the loader lets go of it."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def _next_index(original: Callable[[Any], Any], iterator: Any) -> Any:
    attachment = vars(iterator).get(_ATTACHMENT) or vars(iterator).setdefault(_ATTACHMENT, _Attachment())
    if attachment.is_drawing:  # Another library's wrapper lies between two of ours.
        return original(iterator)
    attachment.prepare(iterator)
    outer = getattr(_drawing, "attachment", None)
    _drawing.attachment, attachment.is_drawing = attachment, True
    try:
        item = original(iterator)
    except StopIteration:
        attachment.tell("note_end")
        raise
    finally:
        _drawing.attachment, attachment.is_drawing = outer, False
    attachment.tell("note_draw", item)
    return item


def _try_get_data(original: Callable[..., Any], iterator: Any, *arguments: Any, **keywords: Any) -> Any:
    """Learns from the first samples while the workers are still busy with the rest of their batches."""
    attachment = vars(iterator).get(_ATTACHMENT)
    if not iterator._timeout:  # Without one, the loader asks again and again anyway.
        deadline = time.monotonic() + 1
        while attachment and attachment.follower and attachment.follower.wants_to_learn:
            result = original(iterator, _POLL_SECONDS)
            if result[0] or time.monotonic() > deadline:
                return result
            attachment.tell("learn_while_waiting")
    return original(iterator, *arguments, **keywords)
