"""Foresees an epoch's order from a copy of the sampler, for the classes that are known to be safe to copy.

Any other class, even a subclass of these, may share a generator or change its dataset. A copy here has
generators of its own, so the job's are only ever read.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from typing import Any

from .learning import containers

_TORCH = "torch.utils.data.sampler"
_ACCELERATE = "accelerate.data_loader"
_TORCHDATA = "torchdata.stateful_dataloader.sampler"
_INNER_SAMPLERS = {
    (_TORCH, "BatchSampler"): "sampler",
    (_ACCELERATE, "BatchSamplerShard"): "batch_sampler",
    (_ACCELERATE, "SkipBatchSampler"): "batch_sampler",
}
_WITHOUT_SHARED_STATE = {
    (_TORCH, "SequentialSampler"),
    ("torch.utils.data.distributed", "DistributedSampler"),
    (_TORCHDATA, "StatefulDistributedSampler"),
}
_WITH_GENERATOR = {
    (_TORCH, "RandomSampler"),
    (_TORCH, "SubsetRandomSampler"),
    (_TORCH, "WeightedRandomSampler"),
    (_ACCELERATE, "SeedableRandomSampler"),
}


def forecast(sampler: Any, iterator: Any) -> Iterator[Any] | None:
    """Call it just before the first draw from `iterator`. The order is worked out only on demand."""
    if _name(iterator) == (_TORCHDATA, "_BatchSamplerIterator"):
        twin = copy.copy(iterator)
        twin.sampler_iter = forecast(iterator.sampler, iterator.sampler_iter)
        return None if twin.sampler_iter is None else _lazily(twin)
    if _name(iterator) == (_TORCHDATA, "_StatefulRandomSamplerIterator"):
        twin = copy.copy(iterator)
        twin.sampler = copy.copy(iterator.sampler)
        twin.sampler.generator = _copy_generator(iterator.sampler.generator)
        return _lazily(twin)
    twin = _copy_sampler(sampler)
    return None if twin is None else _lazily(twin)


def _lazily(items: Any) -> Iterator[Any]:
    yield from items


def _name(value: Any) -> tuple[str, str]:
    return type(value).__module__, type(value).__qualname__


def _is_plain_sequence(value: Any) -> bool:
    return type(value) in (list, tuple, range) or _name(value) in (("numpy", "ndarray"), ("torch", "Tensor"))


def _copy_sampler(sampler: Any) -> Any:
    name = _name(sampler)
    if _is_plain_sequence(sampler):
        return sampler
    if name[1] == "PrefetchSampler" and name[0].endswith("s3mountfs_prefetch.sampler"):
        return _copy_sampler(sampler.sampler)
    if name in _INNER_SAMPLERS:
        inner = _copy_sampler(containers.attribute(sampler, _INNER_SAMPLERS[name]))
        if inner is None:
            return None
        twin = copy.copy(sampler)
        setattr(twin, _INNER_SAMPLERS[name], inner)
        return twin
    if name in _WITHOUT_SHARED_STATE:
        return copy.copy(sampler)
    if name in _WITH_GENERATOR and _is_plain_sequence(getattr(sampler, "indices", ())):
        twin = copy.copy(sampler)
        twin.generator = _generator_for(sampler)
        return twin
    return None


def _generator_for(sampler: Any) -> Any:
    """One that gives the numbers which the sampler is about to draw."""
    torch = sys.modules["torch"]
    if sampler.generator is not None:
        return _copy_generator(sampler.generator)
    if _name(sampler) == (_ACCELERATE, "SeedableRandomSampler"):  # It makes one from its seed.
        return None
    generator = _copy_generator(torch.default_generator)
    if _name(sampler) == (_TORCH, "RandomSampler"):  # It takes only a seed from the global one.
        seed = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)
        generator.manual_seed(int(seed.item()))
    return generator


def _copy_generator(generator: Any) -> Any:
    twin = sys.modules["torch"].Generator(generator.device)
    twin.set_state(generator.get_state())
    return twin
