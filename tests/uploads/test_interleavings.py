"""Seeded jobs whose parts race, crash, repeat, overwrite and delete. Each write is judged."""

import json
import random
import threading
import time
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

import s3mountfs
from s3mountfs.checkpoints.latest import Search, choose
from s3mountfs.checkpoints.survey import survey
from s3mountfs.model import Version
from tests.support.messages import error_reply

ROUNDS = 12


@dataclass
class Save:
    step: int
    folders: list[Path]
    files: dict[str, bytes]
    options: dict[str, object]


class World:
    def __init__(self, s3, seed: int) -> None:
        self.s3, self.random = s3, random.Random(seed)
        self.saves: list[Save] = []
        self.writes_left: dict[str, float] = {}
        """By access key. A process without any has crashed."""
        self.good_step = 0
        """The highest step that is complete, but for the one that the user has asked to overwrite."""
        self.overwritten: int | None = None
        self.violations: list[str] = []
        self._lock = threading.Lock()

    def serve(self, request, answer):
        time.sleep(random.Random(f"{request.access_key}{request.kind}{len(request.key)}").random() ** 4 / 100)
        if request.kind not in ("PUT", "DELETE"):
            return answer(request)
        with self._lock:
            self.writes_left[request.access_key] -= 1
            if self.writes_left[request.access_key] < 0:
                return error_reply(400, "InvalidRequest")
            reply = answer(request)
            self.judge(self.latest(), f"{request.kind} {request.key}")
            return reply

    def found(self):
        stored = {key.removeprefix("run/"): item for key, item in self.s3.objects.items()}
        objects = {path: Version(len(item.data), item.etag.strip('"'), 0) for path, item in stored.items()}
        return survey(objects, {path: item.data for path, item in stored.items()})

    def latest(self) -> str | None:
        with suppress(s3mountfs.CheckpointError):
            best = choose(self.found(), Search("run"))
            return best and best.name
        return None

    def judge(self, name: str | None, when: str) -> None:
        step = int(name.removeprefix("step-")) if name else 0
        if name and self.s3.files(f"run/{name}") not in [s.files for s in self.saves if s.step == step]:
            self.violations.append(f"after {when}, {name} is {self.s3.files(f'run/{name}')}")
        if step < self.good_step:
            self.violations.append(f"after {when}, step {self.good_step} is lost")
        self.note_good_step()

    def note_good_step(self) -> None:
        steps = [int(one.name[5:]) for one in self.found() if one.state == "complete"]
        self.good_step = max((other for other in steps if other != self.overwritten), default=0)


@pytest.mark.parametrize("seed", [1, 8, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3, 10))])
def test_the_latest_is_never_incomplete_mixed_or_lost(s3, save, upload, latest, pool, tmp_path, seed):
    world = World(s3, seed)
    chance = world.random
    s3.inject(world.serve)

    def new_save(step: int, overwrite: bool) -> Save:
        time.sleep(0.02)  # The clock of file times is coarse.
        tag, total = len(world.saves), chance.choice([1, 2, 2, 2, 2, 2, 2, 3])
        shared = {"config": chance.choice([b"{}", b"[]"])}
        suffix = chance.choice(["pt", "pt", "bin"])
        parts = [shared | {f"shard-{n}.{suffix}": f"save {tag}".encode()} for n in range(total)]
        folders = [save(files, name=f"{tag}-{n}") for n, files in enumerate(parts)]
        options = {"overwrite": overwrite, "keep": chance.choice([None, 1, 2])}
        options["attempt"] = chance.choice([None, None, f"attempt-{tag}"])
        world.saves.append(
            Save(step, folders, {n: data for files in parts for n, data in files.items()}, options)
        )
        return world.saves[-1]

    def start(one: Save, number: int, writes: float, **options):
        world.writes_left[key := f"{seed}x{len(world.writes_left)}"] = writes
        (tmp_path / key).write_text(json.dumps({"aws_access_key_id": key, "aws_secret_access_key": "dummy"}))
        options = one.options | options | {"credentials_file": tmp_path / key}
        part = (number, len(one.folders))
        return pool.submit(upload, one.folders[number], f"run/step-{one.step}", part=part, **options)

    for _ in range(ROUNDS):
        action, step = chance.choice(["next"] * 4 + ["overwrite", "clash", "repeat"]), world.good_step
        if action == "repeat" and world.saves:
            one = world.saves[-1]
        else:
            one = new_save(
                step if step and action in ("overwrite", "clash") else step + 1, action == "overwrite"
            )
        crashes = chance.random() < 0.6
        writes = [chance.choice([0, 0, 1, 2, 3, 4, 6, 9, 99, 99]) if crashes else 999 for _ in one.folders]
        world.overwritten = one.step if one.options["overwrite"] else None
        world.note_good_step()
        futures = []
        for number in chance.sample(range(len(writes)), len(writes)):
            wait(futures, timeout=chance.choice([0, 60]))  # Parts race, or one is far behind.
            futures.append(start(one, number, writes[number]))
        # A straggler of a named attempt may turn up at any time.
        stale = [old for old in world.saves[:-1] if old.options["attempt"] and old.step != one.step]
        failures = [failure for future in futures if (failure := future.exception(60))]
        if stale and chance.random() < 0.3:
            start(chance.choice(stale), 0, 999, overwrite=False).exception(60)

        assert all(isinstance(failure, s3mountfs.S3MountError) for failure in failures)
        if not crashes and (one.step > step or one.options["overwrite"]):
            assert failures == []
            if action != "repeat" or one.options["attempt"]:
                assert (latest(), s3.files(f"run/step-{one.step}")) == (f"step-{one.step}", one.files)
        world.overwritten = None
        world.judge(latest(unverified="skip"), "a round")
        assert world.violations == []
