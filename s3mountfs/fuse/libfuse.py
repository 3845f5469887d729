"""Finds libfuse 3."""

import os
from typing import Any

from s3mountfs.errors import MountError

INSTALL_FUSE = "Install it with `apt install fuse3` or `dnf install fuse3`."


def load_libfuse() -> Any:
    """Import mfusepy, which loads the library as a side effect. FUSE_LIBRARY_PATH names another copy."""
    os.environ["FUSE_LIBRARY_NAME"] = "fuse3"
    try:
        import mfusepy
    except (OSError, AttributeError) as error:
        raise MountError(f"Cannot load libfuse 3 ({error}). {INSTALL_FUSE}") from None
    if mfusepy.fuse_version_major < 3:
        raise MountError(f"libfuse {version_of(mfusepy)} is too old, so get a newer one. {INSTALL_FUSE}")
    return mfusepy


def version_of(fuse: Any) -> str:
    return f"{fuse.fuse_version_major}.{fuse.fuse_version_minor}"
