"""The failures that a backend may raise besides those of errors.py. Only a `Transient` is tried again."""

from collections.abc import Iterator
from contextlib import contextmanager

from s3mountfs.errors import AccessDenied, ObjectChanged, StoreError


class Transient(StoreError):
    """One attempt failed, and the next may not."""

    cure = "Check {flags.endpoint_url} and the network."
    """For a store that keeps failing like this. Format it with the connection's flags."""


class TlsFailed(Transient):
    cure = "If the store does not speak TLS, start {flags.endpoint_url} with http://."


class Untrusted(TlsFailed):
    cure = "Pass its CA {flags.ca_bundle}."


class Throttled(Transient):
    """The store asks for fewer requests."""


class TimedOut(Transient):
    """The attempt made no progress, so the next one gets more time."""


class Interrupted(Transient):
    """The attempt broke off through no fault of the request, so the next one follows at once."""


class Cancelled(StoreError):
    """Nobody wants the answer any more."""


class BadCredentials(AccessDenied):
    """The keys are missing, unknown or expired, or the clock is off. Either can mend while we wait."""


class NoSuchBucket(StoreError):
    """Not a NotFound, so that a lost bucket cannot pass for a missing file."""


class Unsupported(StoreError):
    """The store did not understand the request."""


@contextmanager
def suppress_denial(*others: type[Exception]) -> Iterator[None]:
    """Ignores a missing permission, and these failures. Bad credentials still raise."""
    try:
        yield
    except AccessDenied as denial:
        if isinstance(denial, BadCredentials):
            raise
    except others:
        pass


def changed(what: str) -> ObjectChanged:
    return ObjectChanged(f"{what} has been replaced or deleted since it was looked up")
