"""Finds libfuse, preferring version 3."""

import os
from ctypes.util import find_library
from typing import Any

from s3mountfs.errors import MountError


def load_libfuse() -> Any:
    """Import mfusepy, which loads the library as a side effect."""
    if "FUSE_LIBRARY_NAME" not in os.environ and find_library("fuse3"):
        os.environ["FUSE_LIBRARY_NAME"] = "fuse3"
    try:
        import mfusepy
    except (OSError, AttributeError) as error:
        raise MountError(
            f"cannot load libfuse ({error}). Install it with `apt-get install fuse3` or `dnf install fuse3`."
        ) from None
    return mfusepy
