"""Samplers that version 0.1.0 pickled, as into a checkpoint, look for their classes here."""

from s3mountfs.api.hints.announcer import Announcer, PrefetchSampler

__all__ = ["Announcer", "PrefetchSampler"]
