"""A daemon's report, laid out for people."""

import time

from rich.console import Group, RenderableType
from rich.table import Table

from s3mountfs.cli.output import format_duration, table, text
from s3mountfs.config.values import format_size
from s3mountfs.control import Message

ERRORS_SHOWN = 5


def render(report: Message) -> RenderableType:
    title = text(f"{report['source']} on {report['mountpoint']}", "bold")
    blocks: list[RenderableType] = [title, "", _summary(report), "", _requests(report), _transfer(report)]
    if failures := report["latest_errors"][-ERRORS_SHOWN:]:
        blocks += ["", text("Latest errors", "bold red")]
        for failure in failures:
            moment = time.strftime("%b %d %H:%M:%S", time.localtime(failure["time"]))
            blocks.append(text(f"{moment}  {failure['key']}: {failure['message']}"))
    return Group(*blocks)


def _summary(report: Message) -> Table:
    def size(key: str) -> str:
        return format_size(report[key])

    chunk_reads = report["memory_hits"] + report["disk_hits"] + report["misses"]
    shares = ", ".join(
        f"{report[key] / (chunk_reads or 1):.0%} {tier}"
        for tier, key in (("memory", "memory_hits"), ("disk", "disk_hits"), ("network", "misses"))
    )
    workers = sum(process["role"] == "worker" for process in report.get("processes", ()))
    restarts = sum(report.get("restarts", {}).values())
    shared = report.get("shared_cache")
    rows = {
        "Read": f"{size('bytes_read')}, now {size('read_rate')}/s",
        "From origin" if shared else "Fetched": f"{size('bytes_fetched')}, now {size('fetch_rate')}/s",
        "Files": f"{report['opens']:,} opened, {report['open_files']:,} open now",
        "Served from": shares if chunk_reads else "nothing read yet",
        **(_waiting(report) if "wait_seconds" in report else {}),
        "Look-ahead": f"{size('lookahead_used')} used, {size('lookahead_wasted')} wasted so far",
        "Ahead now": report.get("lookahead_state", "unknown"),
        "Memory": f"{size('memory_used')} of {size('memory_limit')}, {size('resident_memory')} in all",
        "Disk cache": f"{size('disk_used')} of {size('disk_limit')}" if report["disk_limit"] else "off",
        **(_shared_cache(shared) if shared else {}),
        "Retries": f"{report['retries']:,} ({report['throttled']:,} throttled), {report['hedges']:,} hedged",
        "Errors": f"{report['errors']:,}",
        "Daemon": f"pid {report['pid']}, up {format_duration(report['uptime'])}",
        "Processes": f"a server and {workers} worker{'s' * (workers != 1)}, "
        f"{restarts:,} restart{'s' * (restarts != 1)}",
        "Log": report["log_file"] or "the daemon's stderr",
    }
    summary = table("", "")
    summary.columns[0].no_wrap = True
    for label, value in rows.items():
        summary.add_row(
            text(label, "cyan"), text(value, "red" if label == "Errors" and report["errors"] else "")
        )
    return summary


def _waiting(report: Message) -> dict[str, str]:
    lost = f"{report['wait_share']:.0%} of the readers' time lately, {report['wait_seconds']:,.1f} s in all"
    return {"Waiting": lost, "What would help": report["advice"]}


def _transfer(report: Message) -> RenderableType:
    fetched = format_size(report["bytes_fetched"])
    return text(
        f"The cost leaves out transfer. Across regions or out of the cloud, that is billed on {fetched}."
    )


def _shared_cache(shared: Message) -> dict[str, str]:
    read, written = format_size(shared["bytes_read"]), format_size(shared["bytes_written"])
    return {
        "Shared cache": f"{shared['location']}, {shared['state']}",
        "  Read": f"{read}: {shared['hits']:,} hits, {shared['misses']:,} misses",
        "  Written": f"{written}: {shared['writes']:,} entries, {shared['waits']:,} left to other nodes",
        "  Requests": f"{shared['gets']:,} GET, {shared['puts']:,} PUT",
        "  Trouble": f"{shared['failures']:,} failed requests, {shared['damaged']:,} damaged entries",
    }


def _requests(report: Message) -> Table:
    title = "To origin" if report.get("shared_cache") else "Requests"
    requests = table(title, "Count", "Cost (est.)", *report["latency"]["get"])
    for column in requests.columns[1:]:
        column.justify = "right"
    for kind, count in report["requests"].items():
        times = ["-" if s is None else f"{s * 1000:,.0f} ms" for s in report["latency"][kind].values()]
        requests.add_row(
            text(kind.upper(), "cyan"), f"{count:,}", _dollars(report["estimated_cost"][kind]), *times
        )
    return requests


def _dollars(amount: float) -> str:
    return "<$0.01" if 0 < amount < 0.01 else f"${amount:,.2f}"
