"""Runs in the guest, as an ordinary user. Each line on the console names a scenario and a driver."""

import platform
import sys
import traceback

from tests.guest import scenarios

READY, PASSED, FAILED = "@ready", "@passed", "@failed"


def main() -> None:
    print(READY, platform.release())
    for line in sys.stdin:
        name, driver = line.split()
        try:
            getattr(scenarios, name)(driver)
        except Exception:
            traceback.print_exc()
            print(FAILED)
        else:
            print(PASSED)


if __name__ == "__main__":
    main()
