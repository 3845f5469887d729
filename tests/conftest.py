"""Fixtures for all suites. Those named module_* let the tests of one file share a server and a mount."""

import gc
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess

import pytest
from hypothesis import HealthCheck, settings

from tests.support import FaultyS3, Mount, Sandbox, Service
from tests.support.sandbox import detach_mounts_below, is_users_own
from tests.support.services import parse_botocore_models_once, run_moto

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
parse_botocore_models_once()

# Under nohup or a shell's &, these are ignored, and the commands that tests signal would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_collection_finish() -> None:
    gc.freeze()  # Spares every later collection the modules and the tests.


@contextmanager
def entered_sandbox(**shortcuts: bool) -> Iterator[Sandbox]:
    """A sandbox whose environment this process takes on, too."""
    with Sandbox(**shortcuts) as sandbox, pytest.MonkeyPatch.context() as patch:
        for name in filter(is_users_own, list(os.environ)):
            patch.delenv(name)
        for name, value in sandbox.variables.items():
            patch.setenv(name, value)
        yield sandbox
        for mount in sandbox.mounts:  # pytest shows this only for a test that failed.
            print(f"--- {mount.path}\n{mount.output[-4000:]}{mount.log[-8000:]}")


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_files() -> Iterator[None]:
    with entered_sandbox():
        yield


@pytest.fixture(scope="module")
def shortcuts() -> dict[str, bool]:
    """Options of Sandbox. Tests of the processes, of the disk and of real programs override this."""
    return {"preloaded": True, "cache_in_memory": True}


@pytest.fixture
def sandbox(tmp_path: Path, shortcuts: dict[str, bool]) -> Iterator[Sandbox]:
    """This test's own home and cache. What is left mounted in it, or in tmp_path, is unmounted."""
    with entered_sandbox(**shortcuts) as sandbox:
        yield sandbox
        detach_mounts_below(tmp_path)


@pytest.fixture
def cli(sandbox: Sandbox) -> Callable[..., CompletedProcess[str]]:
    """`cli("list", "--json")` runs the command; see Sandbox.cli."""
    return sandbox.cli


@pytest.fixture
def pool() -> Iterator[ThreadPoolExecutor]:
    """For readers that wait. Those that a failed test leaves behind end with its mounts."""
    threads = ThreadPoolExecutor(400)
    yield threads
    threads.shutdown(wait=False)


@pytest.fixture
def s3() -> Iterator[FaultyS3]:
    with FaultyS3() as server:
        yield server


@pytest.fixture(scope="module")
def engine() -> dict[str, object]:
    """The flags that choose it. tests/support/engines.py has one for both drivers."""
    return {}


@pytest.fixture
def mount(s3: FaultyS3, sandbox: Sandbox, engine: dict[str, object]) -> Callable[..., Mount]:
    """`mount(prefix="train", cache_size=0)` mounts `s3`, or `server=moto`; see Sandbox.mount."""
    return partial(_mount, sandbox, server=s3, **engine)


@pytest.fixture(scope="module")
def module_s3(engine: dict[str, object]) -> Iterator[FaultyS3]:
    with FaultyS3() as server:
        yield server


@pytest.fixture(scope="module")
def module_sandbox(engine: dict[str, object], shortcuts: dict[str, bool]) -> Iterator[Sandbox]:
    with Sandbox(**shortcuts) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def module_mount(
    module_s3: FaultyS3, module_sandbox: Sandbox, engine: dict[str, object]
) -> Callable[..., Mount]:
    return partial(_mount, module_sandbox, server=module_s3, **engine)


@pytest.fixture(scope="session")
def moto_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with run_moto(tmp_path_factory.mktemp("moto")) as url:
        yield url


@pytest.fixture
def moto(moto_url: str) -> Service:
    """An empty bucket on moto. Keep its objects small: moto is slow to serve ranges of large ones."""
    return Service(moto_url)


def _mount(sandbox: Sandbox, *flags: object, server: FaultyS3 | Service, **options: object) -> Mount:
    return sandbox.mount(server, *flags, **options)
