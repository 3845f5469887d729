"""Since Ubuntu 25.04, an AppArmor profile lets fusermount3 mount only in a few folders."""

import re
from pathlib import Path

PROFILE = Path("/etc/apparmor.d/fusermount3")
_MOUNT_TARGET = re.compile(r"^\s*mount\b.*->\s*(\S+?)/(?:\*|\{,)", re.MULTILINE)
_VARIABLES = {"@{HOME}": "~", "@{run}": "/run", "@{uid}": "UID"}


def cure(mountpoint: Path) -> str:
    """For a mount that was denied. Empty on a machine without the profile."""
    try:
        targets = "\n".join(_MOUNT_TARGET.findall(PROFILE.read_text(errors="replace")))
    except OSError:
        return ""
    for variable, meaning in _VARIABLES.items():
        targets = targets.replace(variable, meaning)
    folders = ", ".join(dict.fromkeys(targets.split())) or f"the folders that {PROFILE} names"
    return (
        f"AppArmor lets fusermount3 mount only below {folders}. Choose a folder there, or have an "
        f"administrator allow {mountpoint} in {PROFILE.parent / 'local' / PROFILE.name}."
    )
