"""What one check found."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from s3mountfs.errors import S3MountError


class Finding(NamedTuple):
    subject: str
    verdict: Literal["ok", "warn", "FAIL"]
    detail: str
    """With the cure, unless the verdict is ok."""


def attempt(subject: str, check: Callable[[], str | None], fine: str = "") -> Finding:
    try:
        return Finding(subject, "ok", check() or fine)
    except S3MountError as error:
        return Finding(subject, "FAIL", str(error))
