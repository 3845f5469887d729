import pytest


@pytest.fixture(scope="module")
def shortcuts() -> dict[str, bool]:
    """These tests are about how processes start and end, so they start them as users do."""
    return {"cache_in_memory": True}
