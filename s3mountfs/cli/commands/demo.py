"""`s3mountfs demo`."""

import click

from s3mountfs.demo import tour


@click.command("demo")
@click.option("--keep", is_flag=True, help="Leave the datasets mounted, to explore them.")
def command(keep: bool) -> None:
    """Start an S3 server on this machine, fill it with sample datasets, mount them and read them.

    It needs no account and no network, and uses none of your credentials or settings.
    """
    tour.run(keep)
