"""Help and completion that the commands share. It loads nothing but click."""

import click
from click.shell_completion import CompletionItem


class Command(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Unindented, so that the examples don't read as part of the last section."""
        if self.epilog:
            formatter.write_paragraph()
            formatter.write_text(self.epilog)


def complete_path(_context: click.Context, _parameter: object, incomplete: str) -> list[CompletionItem]:
    """For paths on a mount. `click.Path` would stat each of them, which may wait for the store."""
    return [CompletionItem(incomplete, type="file")]
