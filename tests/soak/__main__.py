"""Run many readers against a failing store for a bounded time. The status is 1 if a promise was broken."""

import argparse
import multiprocessing
import random
import sys
import time
from collections import Counter
from queue import Empty

from tests.soak.model import State
from tests.soak.reader import read_until
from tests.soak.usage import Usage
from tests.soak.world import World
from tests.support import FaultyS3, Sandbox

TICK = 0.25
KILLS_PER_TICK = 1 / 12
SECONDS_TO_FINISH = 180
ROWS = (
    *("opens", "reads", "bytes read", "listings", "requests", "faults injected", "overwrites and deletions"),
    *("cache files damaged", "restarts after SIGKILL", "restarts after SIGTERM"),
    *("servers killed or stopped", "workers killed or stopped"),
    *("errors from changed objects", "errors from restarts"),
    *("unexplained errors", "wrong listings", "wrong sizes", "wrong reads", "wrong bytes"),
)


def disturb(world: World, seconds: float, chance: random.Random, is_calm: bool) -> list[Usage]:
    """Restarts come in the first third only, so that a leak has time to show. Samples the last mount."""
    began, samples, tick = time.monotonic(), [], 0
    restarts = [seconds * step / 24 for step in range(1, 9)] if seconds > 120 else [seconds / 6, seconds / 3]
    while (elapsed := time.monotonic() - began) < seconds and world.mount.process.poll() is None:
        samples.append(Usage.of(world.mount.path))
        world.overwrite()
        if tick % 4 == 0:
            world.damage_cache()
            world.count_requests()
        if chance.random() < KILLS_PER_TICK and not is_calm:
            world.kill_child()
        if restarts and elapsed > restarts[0]:
            restarts.pop(0)
            world.restart()
            samples.clear()
        tick += 1
        time.sleep(TICK)
    return samples


def print_report(counts: Counter[str], samples: list[Usage]) -> None:
    for row in ROWS:
        print(f"{row:30}{counts[row]:>16,}")
    half = len(samples) // 2
    if half:
        print(f"\n{'peaks of the last mount':30}{'first half':>16}{'second half':>16}")
        for index, name in enumerate(
            ("processes", "memory, MB", "shared state, kB", "descriptors", "threads")
        ):
            early, late = (max(sample[index] for sample in part) for part in (samples[:half], samples[half:]))
            print(f"{name:30}{early:>16,}{late:>16,}")


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--processes", type=int, default=12)
    parser.add_argument("--failure-rate", type=float, default=0.2, help="the share of requests that fail")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calm", action="store_true", help="kill no child, so that a leak in one can show")
    options = parser.parse_args()
    print(
        f"Soaking for {options.minutes:g} min with {options.processes} readers, seed {options.seed}\n",
        flush=True,
    )

    context = multiprocessing.get_context("spawn")
    state, results, seconds = State(context), context.Queue(), options.minutes * 60
    with FaultyS3() as s3, Sandbox() as sandbox:
        world = World(s3, sandbox, state, options.seed, options.failure_rate)
        deadline = time.monotonic() + seconds
        for number in range(options.processes):
            arguments = (deadline, sandbox.root, state, options.seed * 1000 + number, results)
            context.Process(target=read_until, args=arguments, daemon=True).start()
        samples = disturb(world, seconds, random.Random(options.seed), options.calm)
        counts, problems = Counter[str](), []
        try:
            for _ in range(options.processes):
                reader_counts, reader_problems = results.get(timeout=SECONDS_TO_FINISH)
                counts += reader_counts
                problems += reader_problems
            world.check_present()
        except (Empty, OSError) as error:
            problems.append(str(error) or "a reader hangs or has crashed")
            world.check_daemon()
        print_report(counts + world.counts, samples)
    for problem in world.problems + problems:
        print(f"PROBLEM: {problem}", file=sys.stderr)
    return 1 if world.problems or problems else 0


if __name__ == "__main__":
    sys.exit(main())
