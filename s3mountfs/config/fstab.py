"""The `-o` list that mount(8) passes on from its command line or from fstab."""

from collections.abc import Iterable
from typing import Any

from s3mountfs.config.option import suggestion
from s3mountfs.config.settings import OPTIONS
from s3mountfs.errors import ConfigError

# These speak to mount(8) or systemd, or ask for what is always so. mount(8) adds "rw" by itself.
_IGNORED = {
    "ro", "rw", "defaults", "auto", "noauto", "nofail", "_netdev", "user", "users", "nouser", "owner",
    "group", "dev", "nodev", "suid", "nosuid", "exec", "noexec", "atime", "noatime", "relatime", "nodiratime",
    "async", "sync", "comment", "default_permissions", "nonempty",
}  # fmt: skip


def parse_mount_options(lists: Iterable[str]) -> dict[str, Any]:
    """Parse lists such as `allow_other,cache-size=10G`."""
    written: dict[str, list[str]] = {}
    for item in (item.strip() for text in lists for item in text.split(",")):
        key, has_value, value = item.partition("=")
        if not key or key in _IGNORED or key.lower().startswith("x-"):
            continue
        option = OPTIONS.get(key.replace("-", "_"))
        if option is None:
            raise ConfigError(f"-o: there is no option {key!r}. {suggestion(key, OPTIONS)}")
        if not has_value and not option.is_switch:
            raise ConfigError(f"-o {key} needs a value: {key}={option.metavar}.")
        written.setdefault(option.name, []).append(value if has_value else "true")
    return {
        name: OPTIONS[name].parse(texts if OPTIONS[name].repeatable else texts[-1], f"-o {name}")
        for name, texts in written.items()
    }
