"""The store, the mount and its cache, and the harm that is done to them."""

import itertools
import os
import random
import re
import signal
import time
from collections import Counter
from contextlib import suppress

from tests.soak.model import CHANGING_KEYS, KEYS, State, version
from tests.support import FaultyS3, Sandbox, faults
from tests.support.messages import Answer, Reply, Request
from tests.support.processes import children_of, kill_all

METADATA_TTL = 2
WORKERS = 3
_FAILURES = [
    faults.status(500),
    faults.status(503, "SlowDown"),
    faults.status(429),
    faults.reset,
    faults.hang_up,
]
_BROKEN_BODIES = [
    faults.cut_body(0),
    faults.cut_body(0.6),
    faults.cut_body(0.3, reset=True),
    faults.short_body(0),
    faults.short_body(0.8),
]
_FAULTS_BY_KIND = {
    "HEAD": _FAILURES,
    "LIST": _FAILURES + _BROKEN_BODIES,
    "GET": [*_FAILURES, *_BROKEN_BODIES, faults.wrong_range(1), faults.padded_body],
}


class World:
    def __init__(self, s3: FaultyS3, sandbox: Sandbox, state: State, seed: int, failure_rate: float) -> None:
        self.counts: Counter[str] = Counter()
        self.problems: list[str] = []
        self._s3, self._sandbox, self._state = s3, sandbox, state
        self._chance = random.Random(seed)
        self._fault_chance = random.Random(seed)
        self._victims = itertools.cycle(["worker", "server", "worker"])
        for key in KEYS:
            self._publish(key, 0)
        s3.page_size = 20
        s3.inject(self._fail, kind=_FAULTS_BY_KIND, probability=failure_rate)
        # These are not failures, but a store may get away with them.
        s3.inject(faults.ignore_if_match, kind="GET", probability=0.3)
        s3.inject(faults.ignore_range, kind="GET", probability=0.02)
        s3.inject(faults.delay(0.05), probability=0.05)
        self._mount()

    def overwrite(self) -> None:
        key = self._chance.choice(CHANGING_KEYS)
        self._publish(key, self._state.advance(key))
        self.counts["overwrites and deletions"] += 1

    def damage_cache(self) -> None:
        """Delete, cut or flip bits in any one file of the cache, the index included."""
        paths = sorted(path for path in self._sandbox.cache_dir.rglob("*") if path.is_file())
        if not paths:
            return
        path, roll = self._chance.choice(paths), self._chance.random()
        with suppress(FileNotFoundError), path.open("r+b", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if roll < 0.15:
                path.unlink()
            elif roll < 0.3:
                file.truncate(self._chance.randint(0, size))
            else:
                for offset in self._chance.sample(range(size), min(size, 20)):
                    flipped = bytes(byte ^ 0x10 for byte in os.pread(file.fileno(), 1, offset))
                    os.pwrite(file.fileno(), flipped, offset)
            self.counts["cache files damaged"] += 1

    def kill_child(self) -> None:
        """Unlike `restart`, this excuses no error."""
        role = next(self._victims)
        number = signal.SIGSTOP if self._chance.random() < 0.1 else signal.SIGKILL
        kill_all([self._chance.choice(children_of(self.mount.path, role))], number)
        self.counts[f"{role}s killed or stopped"] += 1

    def restart(self) -> None:
        self.check_daemon()
        self._state.mount_number.value += 1
        if self._state.mount_number.value % 2:
            self.mount.kill()
            self.counts["restarts after SIGKILL"] += 1
        else:
            self.mount.unmount()
            self.counts["restarts after SIGTERM"] += 1
        self._mount()

    def check_daemon(self) -> None:
        if (status := self.mount.process.poll()) is not None:
            self.problems.append(f"the daemon ended with status {status}")
        if "Traceback" in (log := self.mount.log + self.mount.output):
            self.problems.append(log[log.index("Traceback") :][:3000])
        self.problems += re.findall(r".*(?: hangs | has failed |\(status [1-9]|\(signal (?!9)).*", log)

    def count_requests(self) -> None:
        """Also empties the server's log, which would grow for as long as the soak runs."""
        self.counts["requests"] += self._s3.count()
        self._s3.clear_log()

    def check_present(self) -> None:
        """With every handle closed and the TTL over, the mount must show the bucket as it is now."""
        self._s3.heal()
        self.mount.settle()
        time.sleep(METADATA_TTL)
        for key in KEYS:
            path, stored = self.mount / key, self._s3.objects.get(key)
            if (path.read_bytes() if path.exists() else None) != (stored and stored.data):
                self.problems.append(f"{key} is not current at the end")
        self.check_daemon()
        self.count_requests()

    def _fail(self, request: Request, answer: Answer) -> Reply:
        self.counts["faults injected"] += 1
        return self._fault_chance.choice(_FAULTS_BY_KIND[request.kind])(request, answer)

    def _publish(self, key: str, generation: int) -> None:
        if current := version(key, generation):
            self._s3.put(key, bytes(current.data), mtime=current.mtime)
        elif key in self._s3.objects:
            self._s3.delete(key)

    def _mount(self) -> None:
        # The objects add up to several times the disk cache, so both tiers evict all the time.
        self.mount = self._sandbox.mount(
            self._s3, cache_size="32MiB", memory_limit="32MiB", metadata_ttl=METADATA_TTL, workers=WORKERS
        )
        self._state.ready_number.value = self._state.mount_number.value
