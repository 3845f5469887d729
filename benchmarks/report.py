"""The tables and the chart, and the targets that the figures are held against."""

from pathlib import Path
from typing import NamedTuple

from benchmarks import store
from benchmarks.contenders import COPY, LOCAL, OURS, RATARMOUNT, S3FS, family
from benchmarks.results import Results, Summary

BEST_PEER = ("rclone", S3FS)


class Comparison(NamedTuple):
    title: str
    figure: str
    unit: str
    against: tuple[str, ...]
    target: float | None = None
    their_figure: str = ""  # Where it differs from ours.


class Limit(NamedTuple):
    title: str
    figure: str
    unit: str
    at_most: float | None = None


COMPARISONS = [
    Comparison("First epoch, 4 processes", "epoch", "files/s", BEST_PEER, 8),
    Comparison("First epoch, 16 processes", "epoch-16", "files/s", BEST_PEER),
    Comparison("Mount, scan and first epoch, against copying first", "epoch.total", "s", (COPY,)),
    Comparison("Later epoch", "later", "files/s", BEST_PEER),
    Comparison("Later epoch, against a local copy", "later", "files/s", (LOCAL,), 0.35),
    Comparison("JPEG decoding, first epoch", "images", "images/s", BEST_PEER),
    Comparison("JPEG decoding, first epoch, against a local copy", "images", "images/s", (LOCAL,), 0.65),
    Comparison("JPEG decoding, later epoch", "images-later", "images/s", (LOCAL,), 0.9, "images"),
    Comparison("Four times the cache, with the sampler", "sampler", "files/s", BEST_PEER, 6, "epoch"),
    Comparison("Manifest without sizes, LIST denied", "sizeless", "files/s", BEST_PEER, 5, "epoch"),
    Comparison(
        "First epoch of 100,000 files, against 10,000", "epoch-100k", "files/s", (OURS,), 0.9, "epoch"
    ),
    Comparison("Scan", "scan", "names/s", ("rclone",), 3),
    Comparison("Stream", "stream", "MB/s", BEST_PEER, 1.2),
    Comparison("Tar shards", "shards", "MB/s", BEST_PEER, 1.1),
    Comparison("Threaded copy from a mapped file", "mapped", "MB/s", BEST_PEER, 1),
    Comparison("Tar members, 1 process", "members-1", "files/s", (RATARMOUNT,)),
    Comparison("Tar members, 8 processes", "members-8", "files/s", (RATARMOUNT,), 3),
    Comparison("Mount, index and tar members, 1 process", "members-1.total", "s", (RATARMOUNT,)),
    Comparison("Mount, index and tar members, 8 processes", "members-8.total", "s", (RATARMOUNT,)),
]

LIMITS = [
    Limit("Mapped file: bytes fetched per byte of the file", "mapped.fetched", "", 1.1),
    Limit("Manifest of 1 million entries: first mount", "manifest-1m.cold", "s", 15),
    Limit("Manifest of 1 million entries: later mount", "manifest-1m.warm", "s", 2),
    Limit("Manifest of 1 million entries: peak memory after a walk", "manifest-1m.peak", "MB", 400),
    Limit("Manifest of 10 million entries: first mount", "manifest-10m.cold", "s", 150),
    Limit("Manifest of 10 million entries: later mount", "manifest-10m.warm", "s"),
    Limit("Manifest of 10 million entries: peak memory after a walk", "manifest-10m.peak", "MB", 1000),
    Limit("Disk cache of 1 million chunks: opening it", "cache-start.open_seconds", "s"),
    Limit("Disk cache of 1 million chunks: the first read", "cache-start.first_read_seconds", "s"),
    Limit("300 open streams with a limit of 256 MiB: peak memory", "open-streams.peak", "MB", 456),
    Limit("Walk and stat 1 million live keys: peak memory", "live-keys.first", "MB"),
    Limit("The same again: peak memory", "live-keys.second", "MB"),
]


def markdown(results: Results) -> str:
    sections = [
        _table(["Workload", "Unit", OURS, "Against", "Ratio", "Target", "Daemon CPU"], _compared(results)),
        _table(["Scale and memory", OURS, "Target"], _limited(results)),
        _table(["Every contender", "Median", "Range", "Runs", "Daemon CPU"], _contenders(results)),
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


def _median(summary: Summary) -> str:
    return number(summary.median) + ("†" if summary.cut_off else "")


def _cpu(results: Results, row: Comparison, contender: str) -> str:
    cpu = results.summary(f"{row.figure}.cpu", contender)
    return f"{number(cpu.median)} {'s/GB' if row.unit == 'MB/s' else 'µs each'}" if cpu else ""


def _compared(results: Results) -> list[list[str]]:
    rows = []
    for row in COMPARISONS:
        if not (ours := results.summary(row.figure, OURS)):
            continue
        cells = ["not run", "", f"{row.target:g}x" if row.target else ""]
        if theirs := results.best(row.their_figure or row.figure, *row.against):
            ratio = theirs.median / ours.median if row.unit == "s" else ours.median / theirs.median
            verdict = f"{row.target:g}x: {'met' if ratio >= row.target else 'MISSED'}" if row.target else ""
            cells = [f"{_median(theirs)} ({theirs.contender})", f"{ratio:.2f}x", verdict]
        rows.append([row.title, row.unit, _median(ours), *cells, _cpu(results, row, OURS)])
    return rows


def _limited(results: Results) -> list[list[str]]:
    rows = []
    for title, figure, unit, at_most in LIMITS:
        if ours := results.summary(figure, OURS):
            target = ""
            if at_most:
                target = f"at most {at_most:g}: {'met' if ours.median <= at_most else 'MISSED'}"
            rows.append([title, f"{_median(ours)} {unit}".strip(), target])
    return rows


def _first_rows() -> list[Comparison]:
    """One comparison for each figure."""
    rows = {}
    for row in COMPARISONS:
        rows.setdefault(row.figure, row)
    return list(rows.values())


def _contenders(results: Results) -> list[list[str]]:
    contenders = sorted({record.contender for record in results.records}, key=lambda c: (c != OURS, c))
    return [
        [
            f"{row.figure}: {contender}",
            f"{_median(summary)} {row.unit}",
            f"{number(summary.low)} to {number(summary.high)}",
            str(summary.runs),
            _cpu(results, row, contender),
        ]
        for row in _first_rows()
        for contender in contenders
        if (summary := results.summary(row.figure, contender))
    ]


def _notes(results: Results) -> list[str]:
    notes = [
        f"Medians, on {results.machine}. A ratio above 1 means that s3mountfs is faster.",
        f"The store is simulated, on the same cores: {store.FIRST_BYTE * 1000:g} ms to the first byte, "
        f"{store.LIST_PAGE * 1000:g} ms per LIST page, {store.BYTES_PER_SECOND / 1e6:g} MB/s per connection.",
    ]
    for cutoff in sorted({record.cutoff for record in results.records if record.cut_off}):
        notes.append(
            f"† Stopped after {cutoff:g} s ({3 * cutoff:g} s when mapped), and rated on what it read."
        )
    if results.scale != 1:
        notes.append(f"DATA SCALED BY {results.scale:g}: the titles and targets are for the full size.")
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
    shown = ("epoch", "images", "later", "scan", "stream", "shards")
    rows = [row for row in _first_rows() if row.figure in shown and results.summary(row.figure, OURS)]
    rows.sort(key=lambda row: shown.index(row.figure))
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    for position, row in enumerate(rows, 1):
        bars = [bar for name in (OURS, *BEST_PEER, LOCAL) if (bar := results.best(row.figure, name))]
        axes = figure.add_subplot(3, 2, position)
        drawn = axes.barh(
            [family(bar.contender) for bar in bars],
            [bar.median for bar in bars],
            color=["#1f6feb" if bar.contender == OURS else "#afb8c1" for bar in bars],
        )
        axes.bar_label(drawn, [number(bar.median) for bar in bars], padding=3)
        axes.set_title(f"{row.title} ({row.unit})", loc="left", fontweight="bold")
        axes.set(xticks=[], xmargin=0.15)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.supxlabel(f"Longer is better. Simulated store, {results.machine}.", fontsize=8)
    figure.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)
