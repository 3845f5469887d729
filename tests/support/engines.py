"""`engine = engines.engine` runs a file's mounts on both drivers."""

import pytest


@pytest.fixture(scope="module", params=[("kernel", 2), ("fusepy", 1)], ids=["kernel", "fusepy"])
def engine(request: pytest.FixtureRequest) -> dict[str, object]:
    return dict(zip(("driver", "workers"), request.param, strict=True))
