import os
from collections.abc import Iterator

import pytest

from tests.csi.kubelet import Kubelet


@pytest.fixture(scope="module")
def module_kubelet(module_s3, module_sandbox) -> Iterator[Kubelet]:
    if os.geteuid() != 0:
        pytest.skip("only root can bind mounts")
    with Kubelet(module_sandbox, module_s3.url) as kubelet:
        yield kubelet


@pytest.fixture
def kubelet(module_kubelet, module_s3) -> Iterator[Kubelet]:
    """Whatever a test has published is unpublished, and then nothing may be left."""
    module_s3.clear_log()
    yield module_kubelet
    module_s3.heal()
    module_kubelet.unpublish_all()
    assert module_kubelet.leftovers() == []
