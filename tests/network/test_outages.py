"""Readers who wait for a store that is down: they hold up nobody, share a deadline, and can be ended."""

import errno
import os
import signal
import threading
import time
import zlib
from concurrent.futures import wait
from contextlib import ExitStack
from unittest.mock import Mock

import pytest

from s3mountfs import control
from s3mountfs.errors import Unavailable
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, ObjectRef, Priority, RequestContext
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import Transient
from s3mountfs.store.runtime import scheduler
from s3mountfs.store.urls.backend import UrlBackend
from tests.support import KiB, MiB, fails_with, faults, random_bytes, wait_until
from tests.support.helpers import open_uncached
from tests.support.processes import hear, python, replace_children, report_of, running

BACKEND = UrlBackend(Connection(), None)
SMALL = random_bytes(100 * KiB)
READER = """
    import mmap, os, signal, sys, zlib
    action, path, *handled = sys.argv[1:]
    for name in handled:
        signal.signal(signal.Signals[name], lambda *_: None)
    try:
        if action == "stat":
            print(os.stat(f"{path}/file").st_size)
        elif action == "list":
            print(*os.listdir(path))
        else:
            file = os.open(f"{path}/file", os.O_RDONLY | (os.O_DIRECT if action == "direct" else 0))
            data = mmap.mmap(file, 0, access=mmap.ACCESS_READ) if action == "map" else os.read(file, 1 << 20)
            print(zlib.crc32(data))
    except KeyboardInterrupt:
        print("interrupted")
"""
ANSWERS = {
    "stat": str(len(SMALL)),
    "list": "file",
    "read": str(zlib.crc32(SMALL)),
    "map": str(zlib.crc32(SMALL)),
}


def test_one_deadline_holds_for_all_who_wait(s3, mount, pool):
    """Each reader in turn would take 8 or 40 deadlines."""
    s3.put_many({f"unseen/{n}": "" for n in range(8)} | {f"listed/{n}": bytes(2 * MiB) for n in range(40)})
    mounted = mount(retry_deadline=1.5, max_connections=2, memory_limit="32MiB", prefetch="off")
    for folder in ("", "listed"):
        os.listdir(mounted / folder)
    with s3.outage():
        readers = [pool.submit((mounted / key).read_bytes) for key in s3.objects]
        assert not wait(readers, timeout=3 * 1.5).not_done
    for reader in readers:
        with fails_with(errno.EIO):
            reader.result()


def test_lookups_of_one_name_share_a_deadline(s3, mount):
    s3.put("folder/file", "")
    mounted = mount(retry_deadline=0.1, manifest="off")
    s3.inject(faults.status(500))
    s3.clear_log()
    for _ in range(4):
        with fails_with(errno.EIO):
            (mounted / "folder/file").stat()
    assert {request.key for request in s3.log} == {"folder", "folder/"}


def test_the_kernels_repeat_of_a_failed_read_may_wait_for_memory_and_gets_no_second_deadline(monkeypatch):
    class Failing(scheduler.Request):
        abort = None

        def attempt(self):
            queue.attempt_ended(self, Transient("the store is down"))

        def finish(self, outcome):
            self.outcome = outcome

    monkeypatch.setattr(scheduler, "REMEMBERED_SECONDS", 0.05)
    loop = Mock(call_soon=lambda function, *arguments: function(*arguments))
    queue = scheduler.Scheduler(loop, Metrics(), Connection(retry_deadline=0))
    queue.submit(Failing(BACKEND, ref := ObjectRef("bucket", "key"), DEMAND))
    repeat = Failing(BACKEND, ref, DEMAND)
    repeat.began = queue._exhausted_at
    time.sleep(0.06)
    for request in (repeat, later := Failing(BACKEND, ref, DEMAND)):
        queue.submit(request)
    assert isinstance(repeat.outcome, Unavailable) and (repeat.attempts, later.attempts) == (0, 1)


@pytest.mark.parametrize("driver", ["kernel", "fusepy"])
def test_cached_files_stay_readable_while_300_readers_wait(s3, mount, pool, driver):
    keys = [f"{folder}/{n}" for folder in ("unseen", "listed") for n in range(150)]
    s3.put_many(dict.fromkeys([*keys, "listed/cached", "other/cached"], SMALL))
    mounted = mount(driver=driver, memory_limit="32MiB", prefetch="off")
    for folder in ("", "listed"):
        os.listdir(mounted / folder)
    cached = [mounted / "listed/cached", mounted / "other/cached"]
    assert [path.read_bytes() for path in cached] == [SMALL] * 2
    mounted.settle()
    with s3.outage():
        readers = [pool.submit((mounted / key).read_bytes) for key in keys]
        wait_until(lambda: report_of(mounted.path)["open_files"] == 150)
        for path in cached:
            with open_uncached(path) as file:
                assert file.read() == SMALL
        assert not any(reader.done() for reader in readers)
    assert all(reader.result() == SMALL for reader in readers)


@pytest.fixture(scope="module")
def shared(module_mount):
    return module_mount(prefetch="off")


@pytest.fixture
def waiting_readers(module_s3, shared, request):
    """Starts a reader for each action, and gives them once all wait for the store."""
    answer, stack = threading.Event(), ExitStack()

    def start(actions, *handled):
        folders = {action: f"{request.node.name}-{action}" for action in actions}
        for folder in folders.values():
            module_s3.put(f"{folder}/file", SMALL)
        list(control.call(control.find_mount(shared.path), "refresh", path=""))
        os.listdir(shared.path)
        for action in set(actions) - {"stat", "list"}:
            os.listdir(shared / folders[action])
        module_s3.clear_log()
        stack.enter_context(module_s3.inject(faults.stall(answer)))
        readers = {
            action: stack.enter_context(running(*python(READER), action, shared / folder, *handled))
            for action, folder in folders.items()
        }
        wait_until(lambda: {each.key.split("/")[0] for each in module_s3.requests()} >= {*folders.values()})
        return readers, answer

    with stack:
        yield start
        answer.set()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda n: n.name)
def test_a_waiting_reader_can_be_ended_even_after_a_harmless_signal(waiting_readers, number):
    actions = ["stat", "list", "read", "direct"] + ["map"] * (number != signal.SIGINT)
    readers, _ = waiting_readers(actions, "SIGUSR1")
    for each in (signal.SIGUSR1, number):
        for reader in readers.values():
            reader.send_signal(each)
        time.sleep(0.05)
    for reader in readers.values():
        ending = reader.wait(10), hear(reader)
        assert ending == ((0, "interrupted") if number == signal.SIGINT else (-number, ""))


def test_a_reader_can_be_killed_after_its_server_was(waiting_readers, shared):
    readers, _ = waiting_readers(["stat"])
    replace_children(shared.path, "server")
    readers["stat"].kill()
    assert readers["stat"].wait(20) == -signal.SIGKILL


def test_harmless_signals_fail_nothing_and_ctrl_c_is_never_sigbus(waiting_readers):
    readers, answer = waiting_readers(ANSWERS, "SIGALRM", "SIGTERM", "SIGINT")
    for reader in readers.values():
        for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGCHLD, signal.SIGWINCH):
            reader.send_signal(number)
    readers["map"].send_signal(signal.SIGINT)
    time.sleep(1)
    answer.set()
    assert {action: hear(reader) for action, reader in readers.items()} == ANSWERS


@pytest.mark.parametrize("is_told", [True, False], ids=["promoted", "by its context"])
def test_a_guess_gets_the_whole_deadline_once_a_reader_waits_for_it(is_told):
    class Guess(scheduler.Request):
        abort, outcome = None, "unfinished"

        def attempt(self):
            pass

        def finish(self, outcome):
            self.outcome = outcome

    queue = scheduler.Scheduler(Mock(), Metrics(), Connection(retry_deadline=60))
    queue.submit(guess := Guess(BACKEND, ObjectRef("bucket", "key"), RequestContext(Priority.AHEAD)))
    guess.began -= 61
    if is_told:
        queue.promote(guess)
    else:
        guess.context.priority = Priority.DEMAND
    queue.attempt_ended(guess, Transient("the store is down"))
    assert guess.outcome == "unfinished"


@pytest.mark.slow
def test_one_deadline_holds_for_more_readers_than_there_are_threads(s3, mount, pool):
    s3.put_many({f"unseen/{n}": "" for n in range(390)})
    mounted = mount(retry_deadline=4, prefetch="off")
    os.listdir(mounted.path)
    with s3.outage():
        readers = [pool.submit((mounted / key).stat) for key in s3.objects]
        assert not wait(readers, timeout=2.5 * 4).not_done
    assert {reader.exception().errno for reader in readers} == {errno.EIO}
