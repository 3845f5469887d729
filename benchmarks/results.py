"""Measurements, kept in a JSON file so that contenders and workloads can be run at different times."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.contenders import family

FORMAT = 2


@dataclass
class Record:
    workload: str
    contender: str
    figures: dict[str, float]
    store: dict[str, float]
    """Requests, bytes and CPU seconds that the whole trial cost the store."""
    cut_off: list[str]
    cutoff: float
    tampering: str = ""
    """Flags or a profiler that s3mountfs ran with, beyond what the workload calls for."""
    error: str = ""


class Summary(NamedTuple):
    contender: str
    median: float
    low: float
    high: float
    runs: int
    cut_off: bool


@dataclass
class Results:
    scale: float
    machine: str
    records: list[Record] = field(default_factory=list)

    @classmethod
    def load(cls, file: Path) -> Self:
        stored = json.loads(file.read_text())
        if stored.get("format") != FORMAT:
            raise ValueError("it is not a results file of this version")
        return cls(stored["scale"], stored["machine"], [Record(**record) for record in stored["records"]])

    def save(self, file: Path) -> None:
        partial = file.with_name(file.name + ".partial")
        partial.write_text(json.dumps({"format": FORMAT} | asdict(self), indent=1) + "\n")
        partial.replace(file)

    def forget(self, workload: str, contender: str) -> None:
        self.records = [r for r in self.records if (r.workload, r.contender) != (workload, contender)]

    def summary(self, figure: str, contender: str) -> Summary | None:
        records = [r for r in self.records if r.contender == contender and figure in r.figures]
        if not records:
            return None
        values = [record.figures[figure] for record in records]
        cut_off = any(figure in record.cut_off for record in records)
        return Summary(contender, statistics.median(values), min(values), max(values), len(values), cut_off)

    def best(self, figure: str, *families: str, less_is_better: bool = False) -> Summary | None:
        """The best median among the modes of these contenders."""
        contenders = {record.contender for record in self.records if family(record.contender) in families}
        summaries = filter(None, (self.summary(figure, contender) for contender in contenders))
        return (min if less_is_better else max)(summaries, key=lambda summary: summary.median, default=None)

    def is_outclassed(self, workload: str, contender: str) -> bool:
        """Whether the contender has run, and another of its modes has the best of each of its rates."""
        records = [r for r in self.records if (r.workload, r.contender) == (workload, contender)]
        rates = {figure for record in records for figure in record.figures if "." not in figure}
        return bool(rates) and all(
            self.best(rate, family(contender)).contender != contender for rate in rates
        )
