"""Flags, made from the definitions in `Settings`, and help that shows them in groups."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import click
from click.shell_completion import CompletionItem

from s3mountfs import control
from s3mountfs.cli.base import Command
from s3mountfs.config import OPTIONS, machine, values
from s3mountfs.config.option import Option
from s3mountfs.config.settings import (
    CONNECTION_OPTIONS,
    SHARED_CACHE_OPTIONS,
    from_environment,
    resolve_connection,
)

Callback = Callable[..., Any]

FLAG_WIDTH = 29


class Flag(click.Option):
    """The flag of an `Option`. It passes the parsed value, or None if it was not given."""

    def __init__(self, _declarations: object, option: Option) -> None:
        self.option = option
        opposite = option.flag.replace("--no-", "--") if "--no-" in option.flag else f"--no-{option.key}"
        super().__init__(
            [f"{option.flag}/{opposite}" if option.is_switch else option.flag, option.name],
            default=None,
            multiple=option.repeatable,
            callback=lambda _context, _flag, value: self._parse(value),
        )

    def _parse(self, value: object) -> object:
        return None if value in (None, ()) else self.option.parse(value, self.option.flag)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        note = " Repeatable." if self.option.repeatable else ""
        return f"{self.option.flag} {self.option.metavar}".strip(), self.option.help + note

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        parser = self.option.parser
        words = list(parser.choices) if isinstance(parser, values.Choice) else self.option.metavar.split("|")
        if choices := [word for word in words if word.islower() and word.startswith(incomplete)]:
            return [CompletionItem(choice) for choice in choices]
        if words[-1] in ("FILE", "LOCATION", "DIR"):
            return [CompletionItem(incomplete, type="dir" if words == ["DIR"] else "file")]
        return []


class GroupedCommand(Command):
    """A command whose help lists its own flags first, and then each group of shared ones."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                title = parameter.option.group if isinstance(parameter, Flag) else "Options"
                groups.setdefault(title, []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl([(flag.ljust(FLAG_WIDTH), text) for flag, text in records])


def mount_options(callback: Callback) -> Callback:
    """Give a command every flag. Those that were used arrive parsed, in the dict `options`."""
    return _with_flags(callback, OPTIONS, "options", lambda given: given)


def connection_options(callback: Callback) -> Callback:
    """Give a command the connection flags, as `connection`. Its scheme is s3 until replaced."""
    return _with_flags(callback, CONNECTION_OPTIONS, "connection", resolve_connection)


def connection_flags(callback: Callback) -> Callback:
    """Like `connection_options`, but those that were used arrive parsed, in the dict `options`."""
    return _with_flags(callback, CONNECTION_OPTIONS, "options", lambda given: given)


def shared_cache_options(callback: Callback) -> Callback:
    """Give a command the shared cache's flags. Those that were used arrive parsed, in the dict `shared`."""
    return _with_flags(callback, SHARED_CACHE_OPTIONS, "shared", lambda given: given)


def cache_dir_option(callback: Callback) -> Callback:
    """Give a command --cache-dir, as the path `cache_dir`."""

    def choose(given: dict[str, Any]) -> object:
        return (given or from_environment(["cache_dir"])).get("cache_dir") or machine.default_cache_dir()

    return _with_flags(callback, ["cache_dir"], "cache_dir", choose)


def complete_mountpoint(_context: click.Context, _parameter: object, incomplete: str) -> list[CompletionItem]:
    """The mountpoints that fit or, for a relative path or one inside a mount, any folder."""
    fitting = [mount.mountpoint for mount in control.our_mounts() if mount.mountpoint.startswith(incomplete)]
    return [CompletionItem(name) for name in fitting] or [CompletionItem(incomplete, type="dir")]


def _with_flags(
    callback: Callback, names: Iterable[str], argument: str, combine: Callable[[dict[str, Any]], object]
) -> Callback:
    @functools.wraps(callback)
    def wrapper(*positional: Any, **arguments: Any) -> Any:
        given = {name: value for name in names if (value := arguments.pop(name)) is not None}
        return callback(*positional, **arguments, **{argument: combine(given)})

    for name in reversed(list(names)):
        click.option(cls=Flag, option=OPTIONS[name])(wrapper)
    return wrapper
