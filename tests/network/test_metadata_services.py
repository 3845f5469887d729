"""No endpoint or URL leads to a cloud's metadata service. A loopback address stands in for one."""

from contextlib import closing

import pytest

from s3mountfs import StoreError
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef
from s3mountfs.store.connection import Connection
from s3mountfs.store.http import metadata_services
from s3mountfs.store.store import Store


@pytest.mark.parametrize(
    ("address", "is_refused"),
    [
        ("169.254.169.254", True),
        ("::ffff:169.254.169.254", True),
        ("fd00:ec2:0::0254", True),
        ("169.254.7.7", False),
        ("fe80::1%eth0", False),
    ],
)
def test_the_addresses(address, is_refused):
    assert metadata_services.is_metadata_service(address) == is_refused


@pytest.mark.parametrize("is_url", [False, True])
def test_nothing_is_sent_there_under_any_name(s3, sandbox, monkeypatch, is_url):
    s3.put("role", "credentials")
    monkeypatch.setattr(metadata_services, "ADDRESSES", {"127.0.0.1", "::1"})
    url = s3.url.replace("127.0.0.1", "localhost")
    ref = ObjectRef("", f"{url}/bucket/role") if is_url else ObjectRef("bucket", "role")
    store = Store(Connection(endpoint_url=url), Metrics(), "bucket")
    with closing(store), pytest.raises(StoreError, match="metadata service"):
        store.get(ref, 0, 5)
    assert not s3.log
