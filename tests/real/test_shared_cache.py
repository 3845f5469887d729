"""MinIO as a shared cache, since it checks the signatures and conditions of writes."""

from tests.support import MiB, faults, random_bytes
from tests.support.helpers import digest
from tests.support.nodes import mount_node, read_at_once, settle, shared_stats


def test_nodes_divide_the_fetching_over_https(s3, minio_https, sandbox):
    data = s3.put("model.bin", random_bytes(12 * MiB + 1))
    s3.inject(faults.delay(0.1), kind="GET")
    sandbox.variables["AWS_CA_BUNDLE"] = str(minio_https.ca_bundle)
    nodes = [mount_node(sandbox, s3, minio_https) for _ in range(2)]
    assert read_at_once([node / "model.bin" for node in nodes]) == [digest(data)] * 2
    settle(*nodes)
    assert s3.bytes_sent() == len(data)
    assert sum(shared_stats(node)["writes"] for node in nodes) == 13
