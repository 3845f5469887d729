"""Printing for people: styled on a terminal, plain anywhere else."""

import click
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from s3mountfs.errors import printable

_UNWRAPPED = 10_000


def console() -> Console:
    """Keys and paths are never taken for markup, and lines are wrapped only on a terminal."""
    output = Console(markup=False, emoji=False, highlight=False)
    if not output.is_terminal:
        output.width = _UNWRAPPED
    return output


def show(output: Console, content: RenderableType) -> None:
    """Print without the spaces that pad a table's rows."""
    with output.capture() as capture:
        output.print(content)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()), color=True)


def text(content: object, style: str = "") -> Text:
    return Text(printable(str(content)), style=style, overflow="fold")


def table(*headers: str) -> Table:
    return Table(*headers, box=None, pad_edge=False, show_header=any(headers), header_style="bold")


def format_duration(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    if day:
        return f"{day} d {hour} h"
    if hour:
        return f"{hour} h {minute} min"
    return f"{minute} min {second} s" if minute else f"{second} s"
