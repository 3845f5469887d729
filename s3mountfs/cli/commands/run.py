"""`s3mountfs run`."""

import sys
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from s3mountfs.cli.options import GroupedCommand, mount_options
from s3mountfs.cli.targets import config_option, requested_mounts, say
from s3mountfs.config import OPTIONS
from s3mountfs.config.settings import from_environment

_NO_COMMAND = "Put the command after `--`: s3mountfs run SOURCE MOUNTPOINT -- COMMAND..."


class RunCommand(GroupedCommand):
    """Keeps what follows `--` apart, which click would mix with the other arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["job"] = args[cut + 1 :]
        try:
            return super().parse_args(ctx, args[:cut])
        except click.NoSuchOption:
            if "--" in args:
                raise
            ctx.fail(_NO_COMMAND)  # The flag is most likely the command's.

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if ctx.meta["job"]:
            return [CompletionItem(incomplete, type="file")]
        return super().shell_complete(ctx, incomplete)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@click.command(
    "run",
    cls=RunCommand,
    context_settings={"allow_extra_args": True},
    epilog="""\b
Examples:
  s3mountfs run s3://bucket/imagenet /mnt/data -- python train.py --data /mnt/data
  s3mountfs run --config mounts.yaml -- torchrun --nproc-per-node 8 train.py
  s3mountfs run -- python train.py
""",
)
@click.argument("source", required=False)
@click.argument("mountpoint", required=False, type=click.Path(readable=False))
@config_option
@mount_options
@click.pass_context
def command(
    context: click.Context,
    /,
    source: str | None,
    mountpoint: str | None,
    config: Path | None,
    options: dict[str, Any],
) -> None:
    """Mount, run COMMAND, unmount, and exit with the status of COMMAND.

    PyTorch's DataLoaders in COMMAND announce their files, so that those are fetched ahead, unless you pass
    --prefetch off. Without SOURCE nothing is mounted, and they announce to the mounts that exist.

    Signals are passed on. Jobs that ask for the same mount share it until the last one ends.
    """
    from s3mountfs.client.job import run_job

    job: list[str] = context.meta["job"]
    if not job or context.args:
        raise click.UsageError(_NO_COMMAND)
    if source is None and config is None:
        sys.exit(run_job(job, [], _prefetch_without_source(options) != "off", say))
    mounts = requested_mounts(source, mountpoint, config, options)
    sys.exit(run_job(job, mounts, any(mount.prefetch != "off" for mount in mounts), say))


def _prefetch_without_source(options: dict[str, Any]) -> object:
    flags = [OPTIONS[name].flag for name in options if name != "prefetch"]
    if options.get("prefetch") == "all":
        flags.append("--prefetch all")
    if flags:
        raise click.UsageError(
            f"{flags[0]} is for a new mount. Give SOURCE and MOUNTPOINT, or --config FILE."
        )
    return (options or from_environment(["prefetch"])).get("prefetch")
