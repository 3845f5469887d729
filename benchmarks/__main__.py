"""The command line: run workloads on contenders in turn, and report."""

import argparse
import os
import platform
import shlex
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import installs, report
from benchmarks.contenders import (
    COPIES,
    LOCAL,
    OURS,
    PEERS,
    PREFETCH_OFF,
    RATARMOUNT,
    RELEASE,
    RUNAI,
    VERSIONS,
    Launcher,
    family,
)
from benchmarks.data import Catalog
from benchmarks.results import Record, Results
from benchmarks.store import Store, running_store
from benchmarks.trial import Trial
from benchmarks.workloads import GROUPS, WORKLOADS

CONTENDERS = (*VERSIONS, PREFETCH_OFF, *PEERS, RATARMOUNT, LOCAL, *COPIES, RUNAI)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure s3mountfs beside its peers on a simulated store. Run nothing else meanwhile.",
        epilog=f"Workloads: {', '.join(WORKLOADS)}. Groups of them: {', '.join(GROUPS)}. "
        f"Contenders: {', '.join(CONTENDERS)}; "
        "also rclone for its three modes, and others for all but s3mountfs and the release.",
    )
    add = parser.add_argument
    add("--only", type=_workloads, default=list(WORKLOADS), metavar="WORKLOAD,...")
    add("--skip", type=_workloads, default=[], metavar="WORKLOAD,...")
    add("--contenders", type=_contenders, default=CONTENDERS, metavar="NAME,...")
    add("--runs", type=int, default=3, help="default 3; the long scale and memory workloads run once")
    add("--scale", type=float, default=1.0, help="shrink the data by this factor, for a quick look")
    add("--cutoff", type=float, default=8, help="seconds after which a steady peer is rated (8; inf: never)")
    add("--seconds", type=float, default=15, help="how long a row of no-harm or misses reads (15)")
    add("--time-limit", type=float, default=600, help="seconds after which a step counts as failed (600)")
    add("--json", type=Path, metavar="FILE", help="keep results here; a rerun replaces only what it runs")
    add("--prepare", action="store_true", help="write the data and install the contenders, and stop")
    add("--report", action="store_true", help="run nothing, and print the tables from --json")
    add("--chart", type=Path, metavar="FILE", help="also draw a chart (.svg or .png)")
    add("--directory", type=Path, default=Path("build/benchmarks"), help="for data, caches and logs")
    add("--flags", type=shlex.split, default=[], help="more flags for today's code: --flags='--prefetch off'")
    add("--profile", type=Path, metavar="FILE", help="record the mount with py-spy (.svg, .json or .txt)")
    add("--profile-flags", type=shlex.split, default="--nonblocking", help="for py-spy (--nonblocking)")
    options = parser.parse_args()
    if options.report and not (options.json and options.json.exists()):
        parser.error("--report needs --json with the file of an earlier run")
    options.only = [name for name in options.only if name not in options.skip]
    options.directory = options.directory.resolve()
    return options


def _workloads(text: str) -> list[str]:
    names = list(dict.fromkeys(name for word in text.split(",") for name in GROUPS.get(word, [word])))
    if unknown := set(names) - WORKLOADS.keys():
        raise argparse.ArgumentTypeError(f"no such workload: {', '.join(unknown)} (see --help)")
    return names


def _contenders(text: str) -> list[str]:
    names = set(text.split(","))
    if unknown := names - {*CONTENDERS, "rclone", "others"}:
        raise argparse.ArgumentTypeError(f"no such contender: {', '.join(unknown)} (see --help)")
    return [
        name for name in CONTENDERS if {name, family(name), name if name in VERSIONS else "others"} & names
    ]


def open_results(options: argparse.Namespace) -> Results:
    if not (options.json and options.json.exists()):
        memory = psutil.virtual_memory().total / 2**30
        machine = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores and {memory:.0f} GiB"
        return Results(options.scale, f"{machine}, Python {platform.python_version()}")
    try:
        results = Results.load(options.json)
    except ValueError as error:
        sys.exit(f"Cannot use {options.json}: {error}.")
    if results.scale != options.scale and not options.report:
        sys.exit(f"{options.json} holds results at scale {results.scale:g}. Name another file.")
    return results


def run_trial(
    options: argparse.Namespace, catalog: Catalog, store: Store, name: str, contender: str
) -> Record:
    """A failure is recorded, with the figures from before it, and does not stop the others."""
    workload = WORKLOADS[name]
    scratch = Path(tempfile.mkdtemp(prefix="trial-", dir=options.directory))
    log = options.directory / f"{name}-{contender.replace('/', '-')}.log"
    log.unlink(missing_ok=True)
    profile = options.profile
    if profile and len(options.only) > 1:
        profile = profile.with_stem(f"{profile.stem}-{name}")
    endpoint = (store.tls_url, store.authority) if workload.tls else (store.url, None)
    launcher = Launcher(*endpoint, options.directory, scratch, log, options.time_limit)
    trial = Trial(
        contender,
        catalog,
        store,
        launcher,
        options.cutoff,
        options.seconds,
        options.flags,
        profile,
        options.profile_flags,
    )
    before, failure = trial.store_usage(), ""
    try:
        os.sync()  # Nobody pays for the writes of the one before.
        workload.run(trial, catalog.buckets[workload.bucket])
    except Exception as error:
        failure = str(error) or type(error).__name__
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    usage = {kind: round(amount - before[kind], 2) for kind, amount in trial.store_usage().items()}
    tampering = shlex.join(options.flags + ["py-spy"] * bool(profile)) if contender == OURS else ""
    return Record(name, contender, trial.figures, usage, trial.cut_off, options.cutoff, tampering, failure)


def turns(options: argparse.Namespace, name: str, run: int = 0) -> list[str]:
    """The two versions swap places from run to run, so that a drift in speed favours neither."""
    workload = WORKLOADS[name]
    versions = workload.versions[::-1] if run % 2 else workload.versions
    return [contender for contender in (*versions, *workload.peers) if contender in options.contenders]


def prepare(options: argparse.Namespace) -> Catalog:
    """Do what is not measured. Most of it is kept for the next run."""
    options.directory.mkdir(parents=True, exist_ok=True)
    catalog = Catalog(options.directory, options.scale)
    for name in options.only:
        bucket, contenders = catalog.prepare(WORKLOADS[name].bucket), turns(options, name)
        if WORKLOADS[name].key_list:
            catalog.key_list(bucket)
        if LOCAL in contenders:
            catalog.local_copy(bucket)
        if RELEASE in contenders:
            installs.release_python(options.directory)
        if RATARMOUNT in contenders:
            installs.ratarmount(options.directory)
    if OURS in options.contenders:
        installs.compile_checkout()
    return catalog


def run_all(options: argparse.Namespace, results: Results) -> bool:
    """Return whether every trial worked."""
    catalog = prepare(options)
    trials = [
        (name, run, contender)
        for name in options.only
        for run in range(1 if WORKLOADS[name].once else options.runs)
        for contender in turns(options, name, run)
    ]
    worked = True
    with running_store(catalog) as store:
        for name, run, contender in trials:
            if run == 0:
                results.forget(name, contender)
            elif results.is_outclassed(name, contender):
                continue
            began = time.monotonic()
            record = run_trial(options, catalog, store, name, contender)
            print(f"{describe(record)} [{time.monotonic() - began:.0f} s]", file=sys.stderr)
            worked &= not record.error
            results.records.append(record)
            if options.json:
                results.save(options.json)
    return worked


def describe(record: Record) -> str:
    parts = [f"{figure} {report.number(value)}" for figure, value in record.figures.items()]
    if record.error:
        parts.append(f"FAILED: {record.error}")
    used = record.store
    if refused := used["throttled"]:
        parts.append(f"{refused} requests throttled")
    return (
        f"{record.workload} on {record.contender}: {', '.join(parts)} (store: {used['get']} GET, "
        f"{used['head']} HEAD, {used['list']} LIST, {used['bytes'] / 1e6:.0f} MB, {used['cpu']:.1f} s of CPU)"
    )


def main() -> int:
    options = parse_arguments()
    if options.prepare:
        prepare(options)
        return 0
    results = open_results(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it unmounts.
    try:
        worked = options.report or run_all(options, results)
    except KeyboardInterrupt:
        worked = False
    print(report.markdown(results))
    if options.chart:
        report.draw_chart(results, options.chart)
    return 0 if worked else 1


if __name__ == "__main__":
    sys.exit(main())
