"""One option, and how it is spelled in each place."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from s3mountfs.config import values
from s3mountfs.errors import ConfigError


@dataclass(frozen=True)
class Option:
    name: str
    """The field of `Settings`, and the keyword in Python."""
    group: str
    parser: Callable[[object], object]
    metavar: str
    help: str
    repeatable: bool = False

    @property
    def key(self) -> str:
        """The name in YAML and fstab."""
        return self.name.replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    @property
    def variable(self) -> str:
        return f"S3MOUNTFS_{self.name.upper()}"

    @property
    def is_switch(self) -> bool:
        return self.parser is values.switch

    def parse(self, value: object, origin: str) -> Any:
        """Check and convert `value`. `origin` tells the user where a bad one came from."""
        several = isinstance(value, list | tuple)
        try:
            if self.repeatable:
                return tuple(map(self.parser, value if isinstance(value, list | tuple) else [value]))
            if several:
                raise ValueError("expected one value, not a list")
            return self.parser(value)
        except ValueError as error:
            raise ConfigError(f"{origin}: {error}.") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `word` or, if none is near, all of them."""
    names = list(known)
    near = difflib.get_close_matches(word[:100], names) or [name for name in names if word in name]
    return f"Did you mean {near[0]!r}?" if near else f"Choose from {', '.join(names)}."
