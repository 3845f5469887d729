"""`s3mountfs doctor`."""

import sys
from collections import Counter
from itertools import chain
from pathlib import Path

import click

from s3mountfs.cli.options import GroupedCommand, cache_dir_option, connection_options, shared_cache_options
from s3mountfs.cli.output import console, show, table, text
from s3mountfs.config import parse_source
from s3mountfs.config.settings import resolve_shared_location
from s3mountfs.doctor.machine import check_machine
from s3mountfs.store.connection import Connection

_STYLES = {"ok": "green", "warn": "yellow", "FAIL": "bold red"}


@click.command(
    "doctor",
    cls=GroupedCommand,
    epilog="""\b
Examples:
  s3mountfs doctor
  s3mountfs doctor s3://bucket/imagenet --profile research
""",
)
@click.argument("source", required=False)
@click.option("--object", "key", metavar="PATH", help="File below SOURCE to try reading, if LIST is denied.")
@connection_options
@cache_dir_option
@shared_cache_options
def command(
    source: str | None, key: str | None, connection: Connection, cache_dir: Path, shared: dict[str, object]
) -> None:
    """Check that this machine can mount and, if given, that SOURCE can be read.

    Each failure comes with its cure, and makes the status 1.
    """
    from s3mountfs.doctor.shared_cache import SUBJECT, check_shared_cache
    from s3mountfs.doctor.store import check_store

    if key and not source:
        raise click.UsageError("--object names a file below SOURCE. Give a SOURCE too.")
    bucket = parse_source(source) if source else None
    findings = chain(check_machine(cache_dir), check_store(connection, bucket, key))
    if location := resolve_shared_location(shared):
        findings = chain(findings, check_shared_cache(location, bucket, bool(connection.sse_c_key)))
    output = console()
    verdicts: Counter[str] = Counter()
    for finding in findings:
        verdicts[finding.verdict] += 1
        row = table("", "", "")  # One each, so that it shows before the next check starts.
        row.columns[0].width, row.columns[1].width = len("FAIL"), len(SUBJECT)
        row.add_row(text(finding.verdict, _STYLES[finding.verdict]), finding.subject, text(finding.detail))
        show(output, row)
    if verdicts["FAIL"]:
        click.echo(f"\n{verdicts['FAIL']} of {verdicts.total()} checks failed.")
        sys.exit(1)
    click.echo("\nReady to mount." + ("" if source else " Name a source to check a bucket too."))
