"""The tables and the chart."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks import misses, no_harm, shared_cache, store, unchanged
from benchmarks.contenders import (
    COPIES,
    LOCAL,
    OURS,
    PREFETCH_OFF,
    RATARMOUNT,
    RELEASE,
    RUNAI,
    S3FS,
    VERSIONS,
    family,
)
from benchmarks.installs import RELEASE_COMMIT
from benchmarks.results import Results, Summary
from benchmarks.workloads import SPREAD_WORKERS

BEST_PEER = ("rclone", S3FS)
ROLES = ("supervisor", "server", "worker")


class Comparison(NamedTuple):
    title: str
    figure: str
    unit: str
    against: tuple[str, ...]
    their_figure: str = ""  # Where it differs from ours.


class Cost(NamedTuple):
    title: str
    figure: str
    unit: str


COMPARISONS = [
    Comparison("First epoch, 4 processes", "epoch", "files/s", BEST_PEER),
    Comparison("First epoch, 16 processes", "epoch-16", "files/s", BEST_PEER),
    Comparison("First epoch over HTTPS", "epoch-https", "files/s", BEST_PEER),
    Comparison("Mount, scan and first epoch, against copying first", "epoch.total", "s", COPIES),
    Comparison("From the command to a mount that answers", "start.seconds", "s", BEST_PEER),
    Comparison("Later epoch", "later", "files/s", BEST_PEER),
    Comparison("Later epoch, against a local copy", "later", "files/s", (LOCAL,)),
    Comparison("From the disk cache after a remount", "remount", "files/s", BEST_PEER),
    Comparison("JPEG decoding, first epoch", "images", "images/s", BEST_PEER),
    Comparison("JPEG decoding, first epoch, against a local copy", "images", "images/s", (LOCAL,)),
    Comparison("JPEG decoding, later epoch", "images-later", "images/s", (LOCAL,), "images"),
    Comparison("Four times the cache, with the sampler", "sampler", "files/s", BEST_PEER, "epoch"),
    Comparison("Unchanged script, 20 times the cache", unchanged.SPEED, "samples/s", BEST_PEER),
    Comparison("Unchanged script, against a local copy", unchanged.SPEED, "samples/s", (LOCAL,)),
    Comparison("Manifest without sizes, LIST denied", "sizeless", "files/s", BEST_PEER, "epoch"),
    Comparison("First epoch of 100,000 files, against 10,000", "epoch-100k", "files/s", (OURS,), "epoch"),
    Comparison("The same, with an announced order", "announced-100k", "files/s", (OURS,), "announced"),
    Comparison("100,000 announced files among 1.28 million", "imagenet", "files/s", (OURS,), "announced"),
    Comparison("Safetensors shards, in file order", "model-ordered", "MB/s", (RUNAI,)),
    Comparison("Safetensors shards, in another order", "model-shuffled", "MB/s", (RUNAI,)),
    Comparison("torch.load", "model-torch", "MB/s", (OURS,), "stream"),
    Comparison("torch.load, mapped and in another order", "model-torch-mapped", "MB/s", (OURS,), "stream"),
    Comparison("Scan", "scan", "names/s", BEST_PEER),
    Comparison("Stream", "stream", "MB/s", BEST_PEER),
    Comparison("Stream over HTTPS", "stream-https", "MB/s", BEST_PEER),
    Comparison("Tar shards", "shards", "MB/s", BEST_PEER),
    Comparison("Threaded copy from a mapped file", "mapped", "MB/s", BEST_PEER),
    Comparison("Tar members, 1 process", "members-1", "files/s", (RATARMOUNT,)),
    Comparison("Tar members, 8 processes", "members-8", "files/s", (RATARMOUNT,)),
    Comparison("Mount, index and tar members, 1 process", "members-1.total", "s", (RATARMOUNT,)),
    Comparison("Mount, index and tar members, 8 processes", "members-8.total", "s", (RATARMOUNT,)),
]

COSTS = [
    Cost("Mapped file: bytes fetched per byte of the file", "mapped.fetched", ""),
    Cost("Epoch after a remount: fetched again", "remount.fetched", "MB"),
    Cost("Manifest of 1 million entries: first mount", "manifest-1m.cold", "s"),
    Cost("Manifest of 1 million entries: later mount", "manifest-1m.warm", "s"),
    Cost("Manifest of 1 million entries: peak memory after a walk", "manifest-1m.peak", "MB"),
    Cost("Manifest of 10 million entries: first mount", "manifest-10m.cold", "s"),
    Cost("Manifest of 10 million entries: later mount", "manifest-10m.warm", "s"),
    Cost("Manifest of 10 million entries: peak memory after a walk", "manifest-10m.peak", "MB"),
    Cost("Disk cache of 1 million chunks: opening it", "cache-start.open_seconds", "s"),
    Cost("Disk cache of 1 million chunks: the first read", "cache-start.first_read_seconds", "s"),
    Cost("300 open streams with a limit of 256 MiB: peak memory", "open-streams.peak", "MB"),
    Cost("1.28 million files: mount and scan", "imagenet.scan", "s"),
    Cost("1.28 million files: the server's memory after reading", "imagenet.server_memory", "MB"),
    Cost("1.28 million files: peak memory", "imagenet.peak", "MB"),
    Cost("Walk and stat 1 million live keys: peak memory", "live-keys.first", "MB"),
    Cost("The same again: peak memory", "live-keys.second", "MB"),
]


def markdown(results: Results) -> str:
    sections = [
        _table(["Workload", "Unit", OURS, "Release", "Ratio", "Against", "Ratio"], _compared(results)),
        _table(["CPU", "Unit", OURS, *map(str.title, ROLES), "Release", "Its server"], _cpu_by_role(results)),
        _table([f"With {SPREAD_WORKERS} workers", "CPU seconds of each", "Busiest / mean"], _spread(results)),
        _table(["Scale and memory", OURS, "Release", "Ratio"], _costs(results)),
        _table(["No harm", "MB/s", "Off", "Ratio", "Fetched / read", "Off", "Seconds"], _no_harm(results)),
        _table(
            ["Wrapper", "Workers", "Batch", "files/s", "Missed", "GETs beyond one a file"], _misses(results)
        ),
        _table(
            [
                "Unchanged script",
                "Workers",
                "Batch",
                "Missed",
                "Once learned",
                "GETs a file",
                "Fetched / read",
            ],
            _unchanged(results),
        ),
        _table(["Shared cache", "Origin sent / data", "Seconds", "Requests an entry"], _shared(results)),
        _table(["First epoch, origin at 100 ms", "files/s"], _new_node(results)),
        _table(["Every contender", "Median", "Range", "Runs", "CPU"], _contenders(results)),
        "\n".join(f"- {note}" for note in _notes(results)),
    ]
    return "\n\n".join(filter(None, sections))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _median(summary: Summary | None, unit: str = "") -> str:
    return f"{number(summary.median)}{'†' if summary.cut_off else ''} {unit}".strip() if summary else ""


def _ratio(ours: Summary, theirs: Summary | None, *, less_is_better: bool) -> str:
    if not (theirs and theirs.median and ours.median):
        return ""
    return f"{theirs.median / ours.median if less_is_better else ours.median / theirs.median:.2f}x"


def _cpu_unit(row: Comparison) -> str:
    return "s/GB" if row.unit == "MB/s" else "µs each"


def _compared(results: Results) -> list[list[str]]:
    rows = []
    for row in COMPARISONS:
        if ours := results.summary(row.figure, OURS):
            release = results.summary(row.figure, RELEASE)
            theirs = results.best(
                row.their_figure or row.figure, *row.against, less_is_better=row.unit == "s"
            )
            ratio = partial(_ratio, ours, less_is_better=row.unit == "s")
            against = f"{_median(theirs)} ({theirs.contender})" if theirs else "not run"
            cells = [_median(release) or "not run", ratio(release), against, ratio(theirs)]
            rows.append([row.title, row.unit, _median(ours), *cells])
    return rows


def _cpu_by_role(results: Results) -> list[list[str]]:
    rows = []
    for row in _first_rows():
        if total := results.summary(f"{row.figure}.cpu", OURS):
            roles = [results.summary(f"{row.figure}.cpu.{role}", OURS) for role in ROLES]
            release = [results.summary(f"{row.figure}.cpu{part}", RELEASE) for part in ("", ".server")]
            rows.append([row.title, _cpu_unit(row), *map(_median, (total, *roles, *release))])
    return rows


def _spread(results: Results) -> list[list[str]]:
    rows = []
    for title, figure in (("First epoch", "spread.epoch"), ("Stream", "spread.stream")):
        workers = [results.summary(f"{figure}.{rank}", OURS) for rank in range(SPREAD_WORKERS)]
        if all(workers) and (mean := fmean(worker.median for worker in workers)):
            rows.append([title, ", ".join(map(_median, workers)), f"{workers[0].median / mean:.2f}"])
    return rows


def _costs(results: Results) -> list[list[str]]:
    rows = []
    for title, figure, unit in COSTS:
        if ours := results.summary(figure, OURS):
            release = results.summary(figure, RELEASE)
            ratio = _ratio(ours, release, less_is_better=True)
            rows.append([title, _median(ours, unit), _median(release, unit) or "not run", ratio])
    return rows


def _no_harm(results: Results) -> list[list[str]]:
    rows = []
    for name, (title, _, _) in no_harm.ROWS.items():
        rates, fetched, seconds = (
            [results.summary(name + part, contender) for contender in (OURS, PREFETCH_OFF)]
            for part in ("", ".fetched", ".seconds")
        )
        if rates[0]:
            cells = [*map(_median, rates), _ratio(*rates, less_is_better=False), *map(_median, fetched)]
            rows.append([title, *cells, " and ".join(map(_median, filter(None, seconds)))])
    return rows


def _misses(results: Results) -> list[list[str]]:
    rows = []
    for name, setup in misses.ROWS.items():
        rate, missed, gets = (results.summary(name + part, OURS) for part in ("", ".missed", ".extra_gets"))
        if rate:
            rows.append([*map(str, setup), _median(rate), _median(missed, "%"), _median(gets)])
    return rows


def _unchanged(results: Results) -> list[list[str]]:
    rows = []
    for name, setup in unchanged.ROWS.items():
        parts = (".missed", ".missed_later", ".gets", ".fetched")
        missed, later, gets, fetched = (results.summary(name + part, OURS) for part in parts)
        if missed:
            title = setup.kind if setup.nodes == 1 else f"{setup.kind}, one node of {setup.nodes}"
            figures = [_median(missed, "%"), _median(later, "%"), _median(gets), _median(fetched)]
            rows.append([title, str(setup.workers), str(setup.batch), *figures])
    return rows


def _shared(results: Results) -> list[list[str]]:
    return [
        [title, *(_median(results.summary(name + part, OURS)) for part in ("", ".seconds", ".requests"))]
        for name, (title, _, _) in shared_cache.ROWS.items()
        if results.summary(name, OURS)
    ]


def _new_node(results: Results) -> list[list[str]]:
    titles = {".without": "No shared cache", ".filling": "An empty one", "": "A full one"}
    rates = {title: results.summary(shared_cache.NEW_NODE + part, OURS) for part, title in titles.items()}
    return [[title, _median(rate)] for title, rate in rates.items() if rate]


def _first_rows() -> list[Comparison]:
    """One comparison for each figure."""
    rows = {}
    for row in COMPARISONS:
        rows.setdefault(row.figure, row)
    return list(rows.values())


def _contenders(results: Results) -> list[list[str]]:
    contenders = [*VERSIONS, *sorted({record.contender for record in results.records} - {*VERSIONS})]
    return [
        [
            f"{row.figure}: {contender}",
            _median(summary, row.unit),
            f"{number(summary.low)} to {number(summary.high)}",
            str(summary.runs),
            _median(results.summary(f"{row.figure}.cpu", contender), _cpu_unit(row)),
        ]
        for row in _first_rows()
        for contender in contenders
        if (summary := results.summary(row.figure, contender))
    ]


def _notes(results: Results) -> list[str]:
    notes = [
        f"Medians, on {results.machine}. A ratio above 1 means that s3mountfs is faster, or needs less.",
        f"The release is commit {RELEASE_COMMIT}. CPU and memory (PSS) count all processes of a mount.",
        f"The store is simulated, on the same cores: {store.FIRST_BYTE * 1000:g} ms to the first byte, "
        f"{store.LIST_PAGE * 1000:g} ms per LIST page, {store.BYTES_PER_SECOND / 1e6:g} MB/s per connection.",
    ]
    for cutoff in sorted({record.cutoff for record in results.records if record.cut_off}):
        notes.append(
            f"† Stopped after {cutoff:g} s ({3 * cutoff:g} s when mapped), and rated on what it read."
        )
    if results.scale != 1:
        notes.append(f"DATA SCALED BY {results.scale:g}: the titles are for the full size.")
    for record in results.records:
        if record.tampering:
            notes.append(f"NOT ON DEFAULTS: {record.workload} ran with {record.tampering}.")
        if record.error:
            notes.append(f"FAILED: {record.workload} on {record.contender}: {record.error}")
    return list(dict.fromkeys(notes))


def draw_chart(results: Results, file: Path) -> None:
    """A panel of bars for each of the main workloads, in the format that the file's suffix names."""
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": OURS, "font.size": 9})
    shown = (unchanged.SPEED, "epoch", "images", "scan", "remount", "stream", "shards", "model-shuffled")
    rows = [row for row in _first_rows() if row.figure in shown and results.summary(row.figure, OURS)]
    rows.sort(key=lambda row: shown.index(row.figure))
    figure = Figure(figsize=(10, 7.6), layout="constrained")
    for position, row in enumerate(rows, 1):
        bars = [bar for name in (OURS, *BEST_PEER, RUNAI, LOCAL) if (bar := results.best(row.figure, name))]
        axes = figure.add_subplot(4, 2, position)
        drawn = axes.barh(
            [family(bar.contender) for bar in bars],
            [bar.median for bar in bars],
            color=["#1f6feb" if bar.contender == OURS else "#afb8c1" for bar in bars],
        )
        axes.bar_label(drawn, [_median(bar) for bar in bars], padding=3)
        axes.set_title(f"{row.title} ({row.unit})", loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.15 * max(bar.median for bar in bars)))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.supxlabel(f"Longer is better. Simulated store, {results.machine}.", fontsize=8)
    figure.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)
