"""`s3mountfs.upload_async()`, and what becomes of its uploads when the program ends."""

import shutil
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

import s3mountfs
from tests.support import MiB, faults, random_bytes, wait_until
from tests.support.writable import is_data

PREAMBLE = """
import atexit, concurrent.futures as futures, multiprocessing, os, sys, time, s3mountfs
def start(): return s3mountfs.upload_async("out", sys.argv[1], endpoint_url=sys.argv[2])
"""


@pytest.fixture
def program(s3, sandbox, tmp_path):
    """Starts a program in which `start()` uploads a folder with a large and a small file."""
    (tmp_path / "out").mkdir()
    (tmp_path / "out/large").write_bytes(random_bytes(17 * MiB))
    (tmp_path / "out/small").write_bytes(b"small")
    started = []

    def program(code: str) -> subprocess.Popen[str]:
        (tmp_path / "train.py").write_text(PREAMBLE + textwrap.dedent(code))
        command = [sys.executable, "train.py", s3.source(), s3.url]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=sandbox.environment(), **streams))
        return started[-1]

    yield program
    for process in started:
        process.kill()
        process.communicate()


def test_uploads_run_behind_the_program_in_the_order_of_the_calls(s3, tmp_path):
    release = threading.Event()
    s3.inject(faults.stall(release), kind="PUT", times=1)
    for name in "abcd":
        (tmp_path / name).write_text(name)
    key, options = s3.source("latest.pt"), {"endpoint_url": s3.url}
    first, second, third = (s3mountfs.upload_async(tmp_path / name, key, **options) for name in "abc")
    wait_until(lambda: s3.log)
    assert second.cancel()
    assert not first.done()
    s3mountfs.upload(tmp_path / "b", s3.source("elsewhere"), **options)  # This one need not wait.
    threading.Timer(0.3, release.set).start()
    s3mountfs.upload(tmp_path / "d", key, **options)
    assert first.result(0) == third.result(0) == key
    assert [request.body for request in s3.requests("PUT", "latest.pt")] == [b"a", b"c", b"d"]


def test_a_file_that_changes_after_the_call_fails_its_upload(s3, tmp_path, caplog):
    release = threading.Event()
    s3.inject(faults.stall(release), kind="PUT")
    for name in "ab":
        (tmp_path / name).write_text(name)
    first, second = (s3mountfs.upload_async(tmp_path / n, s3.source(n), endpoint_url=s3.url) for n in "ab")
    (tmp_path / "b").write_text("the next step")
    release.set()
    with pytest.raises(s3mountfs.StoreError, match="changed during the upload"):
        second.result()
    assert (first.result(), list(s3.objects)) == (s3.source("a"), ["a"])
    assert f"the upload to {s3.source('b')} failed" in caplog.text


def test_a_queued_folder_that_is_rotated_away_says_so(s3, save):
    release = threading.Event()
    s3.inject(faults.stall(release), kind="PUT")
    folders = [save({"model.pt": b"weights"}, name=name) for name in "ab"]
    first, second = (s3mountfs.upload_async(f, s3.source(f.name), endpoint_url=s3.url) for f in folders)
    shutil.rmtree(folders[1])
    release.set()
    with pytest.raises(s3mountfs.StoreError, match=r"was deleted or moved.*save_total_limit"):
        second.result()
    first.result()


def test_bad_arguments_raise_at_once(s3, tmp_path):
    with pytest.raises(s3mountfs.ConfigError, match="No such file"):
        s3mountfs.upload_async(tmp_path / "missing", s3.source("key"), endpoint_url=s3.url)


@pytest.mark.parametrize(
    "code",
    [
        "start(); os.chdir('/'); atexit.register(os.remove, sys.path[0] + '/out/large')",
        "atexit.register(start)",
    ],
)
def test_the_interpreter_waits(s3, program, code):
    process = program(code)
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)
    assert s3.objects.keys() == {"large", "small", ".s3mountfs-complete.json"}


def test_a_failure_that_nobody_asks_for_fails_the_program_after_its_clean_up(s3, program, tmp_path):
    s3.inject(faults.status(403), kind="PUT")
    process = program("""
        atexit.register(print, "cleaned up")
        unclosed = open("log", "w")
        unclosed.write("buffered")
        start()
    """)
    printed, errors = process.communicate(timeout=60)
    assert (process.returncode, printed, (tmp_path / "log").read_text()) == (1, "cleaned up\n", "buffered")
    assert "exit status 1" in errors
    assert "s3:PutObject" in errors
    assert "Traceback" not in errors


def test_a_failure_in_an_atexit_handler_fails_the_program(s3, program):
    s3.inject(faults.status(403), kind="PUT")
    process = program("atexit.register(start)")
    assert "s3:PutObject" in process.communicate(timeout=60)[1]
    assert process.returncode == 1


def test_a_failure_that_was_asked_for_is_the_programs_business(s3, program):
    s3.inject(faults.status(403), kind="PUT")
    process = program("print(type(start().exception()).__name__)")
    assert (process.communicate(timeout=60)[0], process.returncode) == ("AccessDenied\n", 0)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_fails_for_its_own_uploads_only(s3, program, method):
    s3.inject(faults.status(403), kind="PUT")
    process = program(f"""
        if __name__ == "__main__":
            future = start()
            while not future.done():
                time.sleep(0.05)
            for target in (start, int):
                worker = multiprocessing.get_context({method!r}).Process(target=target)
                worker.start()
                worker.join()
                print(worker.exitcode)
            future.exception()
    """)
    assert (process.communicate(timeout=90)[0].split(), process.returncode) == (["1", "0"], 0)


@pytest.mark.parametrize(
    "code",
    [
        "start().add_done_callback(lambda future: future.result())",
        "f = start(); futures.wait([f]); futures.wait([f], return_when=futures.FIRST_EXCEPTION)",
        "futures.ProcessPoolExecutor(1, multiprocessing.get_context('fork')).submit(task).result()",
    ],
)
def test_a_failure_that_the_program_never_gets_fails_it(s3, program, code):
    s3.inject(faults.status(403), kind="PUT")
    process = program(f"def task(): start()\n{code}")
    assert "s3:PutObject" in process.communicate(timeout=60)[1]
    assert process.returncode == 1


@pytest.mark.parametrize(
    "code",
    [
        "with multiprocessing.get_context('fork').Pool(1) as pool: pool.apply(task)",
        "os.wait() if os.fork() else (task(), os._exit(0))",
    ],
)
def test_a_process_that_waits_for_nothing_at_its_end_uploads_at_once(s3, program, code):
    process = program(f"def task(): start()\n{code}")
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)
    assert s3.objects.keys() == {"large", "small", ".s3mountfs-complete.json"}


def test_a_fork_never_finds_an_upload_in_the_middle_of_an_import(s3, program):
    process = program("""
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        importing = set()

        def dawdle(event, arguments):
            if event == "import" and threading.current_thread() is not threading.main_thread():
                importing.add(arguments[0])
                time.sleep(0.03)
                importing.remove(arguments[0])

        sys.addaudithook(dawdle)
        future = start()
        while not future.done():
            if not os.fork():
                import boto3
                print(*importing, end="", flush=True)
                os._exit(0)
            os.wait()
    """)
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)


def test_ctrl_c_during_the_wait_aborts_and_fails(s3, program):
    s3.inject(faults.status(500), kind="PUT", when=is_data)
    process = program("start()")
    wait_until(lambda: s3.count("PUT", "large"))
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, s3.unfinished) == (1, {})
    assert "exit status 1" in errors
