from collections.abc import Iterator

import pytest

from tests.support.writable import WritableS3


@pytest.fixture
def cache() -> Iterator[WritableS3]:
    with WritableS3() as server:
        yield server
