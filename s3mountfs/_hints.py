"""A sampler that version 0.1.0 pickled, as into a checkpoint, looks for its class here."""

from s3mountfs.api.hints.sampler import PrefetchSampler

__all__ = ["PrefetchSampler"]
