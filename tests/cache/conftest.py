import pytest


@pytest.fixture(scope="module")
def shortcuts() -> dict[str, bool]:
    """These tests are about the disk, so the cache lies on one."""
    return {"preloaded": True}
