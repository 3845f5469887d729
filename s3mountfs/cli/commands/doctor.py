"""`s3mountfs doctor`."""

import sys
from collections import Counter
from pathlib import Path

import click

from s3mountfs.cli.options import GroupedCommand, cache_dir_option, connection_flags, shared_cache_options
from s3mountfs.cli.output import console, show, table, text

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
@connection_flags
@cache_dir_option
@shared_cache_options
def command(
    source: str | None,
    key: str | None,
    options: dict[str, object],
    cache_dir: Path,
    shared: dict[str, object],
) -> None:
    """Check that this machine can mount and, if given, that SOURCE can be read.

    The last check is a short mount. Each failure comes with its cure, and makes the status 1.
    """
    from s3mountfs.doctor.examination import examine
    from s3mountfs.doctor.shared_cache import SUBJECT

    if key and not source:
        raise click.UsageError("--object names a file below SOURCE. Give a SOURCE too.")
    findings = examine(source, key, options, cache_dir, shared)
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
