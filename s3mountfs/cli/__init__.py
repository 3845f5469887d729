"""The `s3mountfs` command. Each subcommand is a module in `commands`, loaded only when it is used."""

import importlib
import sys

import click
from click.shell_completion import CompletionItem

from s3mountfs._version import __version__
from s3mountfs.cli.base import Command
from s3mountfs.errors import ConfigError, S3MountError, printable

# The summaries live here, so that --help and completion load no command.
SECTIONS = {
    "Mount": {
        "mount": "Show a bucket as a folder.",
        "unmount": "Remove mounts.",
        "run": "Mount, run a command, and unmount.",
        "csi": "Serve volumes to the pods of a Kubernetes node.",
    },
    "Look inside": {
        "list": "Show the mounts.",
        "stats": "Show what a mount is doing.",
        "doctor": "Check this machine and a bucket, and say what to fix.",
    },
    "Work with data": {
        "warm": "Fill the cache ahead of time.",
        "refresh": "Forget the names and sizes below a path.",
        "cache": "Show or clear the disk cache.",
        "index": "Write an index of a prefix, to mount it without LIST.",
        "upload": "Copy files or a folder to a bucket.",
        "checkpoints": "Show the checkpoints below a folder, and whether each is complete.",
    },
    "Try it": {
        "demo": "Mount and read a sample dataset, with no account.",
    },
}
SUMMARIES = {name: summary for section in SECTIONS.values() for name, summary in section.items()}


class LazyGroup(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = "unmount" if cmd_name == "umount" else cmd_name
        if name not in SUMMARIES:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.commands.{name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if "://" in args[0]:  # This is how mount(8) calls us.
            args = ["mount", *args]
        name, command = args[0], self.get_command(ctx, args[0])
        if command is None and not ctx.resilient_parsing:
            from s3mountfs.config.option import suggestion

            ctx.fail(f"There is no command {name!r}. {suggestion(name, SUMMARIES)}")
        return name, command, args[1:]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, SUMMARIES))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [name for name in SUMMARIES if name.startswith(incomplete)]
        flags = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=SUMMARIES[name]) for name in names] + flags


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="""\b
Examples:
  s3mountfs mount s3://bucket/imagenet /mnt/data
  s3mountfs run s3://bucket/imagenet /mnt/data -- python train.py
  s3mountfs stats /mnt/data --watch
  s3mountfs unmount /mnt/data

\b
Tab completion (also zsh_source and fish_source):
  eval "$(_S3MOUNTFS_COMPLETE=bash_source s3mountfs)"
""",
)
@click.version_option(__version__, message="s3mountfs %(version)s")
def cli() -> None:
    """Mount S3 buckets read-only for machine learning."""


def main() -> None:
    try:
        cli(prog_name="s3mountfs")
    except S3MountError as error:
        lines = "\n".join(map(printable, str(error).split("\n")))
        click.echo(f"{click.style('Error:', fg='red', bold=True)} {lines}", err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
