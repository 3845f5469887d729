"""Mounts on another kernel, as an ordinary user. `make test-guest` fetches the kernel and runs this."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.guest.machine import BOOT_SECONDS, SCENARIO_SECONDS, Guest, booted, has_kvm
from tests.guest.scenarios import DRIVERS, SCENARIOS


@pytest.fixture(scope="module")
def guest(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Guest]:
    kernel = os.environ.get("GUEST_KERNEL")
    assert kernel, "GUEST_KERNEL must name a folder from scripts/debian-kernel. `make test-guest` sets it."
    with booted(Path(kernel).resolve(), tmp_path_factory.mktemp("guest")) as guest:
        yield guest


@pytest.mark.timeout(BOOT_SECONDS + SCENARIO_SECONDS + 120)
@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_in_guest(scenario, driver, guest, capsys):
    with capsys.disabled():
        print(f"on Linux {guest.kernel} ({'KVM' if has_kvm() else 'emulated'}) ", end="", flush=True)
    passed, output = guest.run(scenario, driver)
    assert passed, output
