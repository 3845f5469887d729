from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from tests.kubernetes import objects, store
from tests.kubernetes.cluster import SYSTEM, WORK, apply, get, kubectl
from tests.support import Service
from tests.support.sandbox import ACCESS_KEY, SECRET_KEY


@pytest.fixture(scope="session", autouse=True)
def _driver() -> None:
    assert WORK.exists(), "run these tests with `make test-kubernetes`"
    apply(*objects.shipped(), objects.secret("s3", ACCESS_KEY, SECRET_KEY))


@pytest.fixture(scope="session")
def restart_minio(tmp_path_factory):
    """Call it with the only keys that MinIO is to know from then on."""
    folder = tmp_path_factory.mktemp("minio")
    with store.discovery(tmp_path_factory.mktemp("discovery")), ExitStack() as server:

        def restart(key: str, password: str) -> None:
            server.close()
            server.enter_context(store.minio(folder, key, password))

        restart(ACCESS_KEY, SECRET_KEY)
        yield restart


@pytest.fixture(scope="session")
def bucket(restart_minio) -> Service:
    return Service(store.URL)


@pytest.fixture(autouse=True)
def _explain_failures(request) -> Iterator[None]:
    failed_before = request.session.testsfailed
    yield
    if request.session.testsfailed > failed_before:
        print(kubectl("get", "pods", "--all-namespaces"))
        print(kubectl("get", "events", "--field-selector=type=Warning,reason!=MissingClusterDNS"))
        for pod in get("pods", *SYSTEM):
            print(kubectl("logs", *SYSTEM, "--ignore-errors", "--tail=15", pod["metadata"]["name"]))
