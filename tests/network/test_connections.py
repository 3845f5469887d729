"""Name resolution and TLS that fail for a while."""

import os
import ssl
from types import SimpleNamespace

import pytest
import trustme

from s3mountfs.store.s3 import addresses
from tests.support import FaultyS3, KiB, faults, random_bytes, read_tree

SMALL = random_bytes(300 * KiB)
UNKNOWN_HOST = """
import os, socket

def resolve(host, *arguments, real=socket.getaddrinfo, **options):
    if os.path.exists(os.environ["FAILING"]):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
    addresses = os.environ["ADDRESSES"].split()
    return [answer for address in addresses for answer in real(address, *arguments, **options)]

socket.getaddrinfo = resolve
"""


def test_connections_use_the_addresses_that_dns_gave_even_once_it_fails(s3, mount, tmp_path):
    """Only the replaced resolver knows that the store is on the second address. The first one refuses."""
    (tmp_path / "sitecustomize.py").write_text(UNKNOWN_HOST)
    s3.put_many(objects := {f"folder/{number}": b"data" for number in range(6)})
    s3.inject(faults.set_header("Connection", "close"))
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    env = {"PYTHONPATH": path, "FAILING": str(tmp_path / "failing"), "ADDRESSES": "127.0.0.2 127.0.0.1"}
    mounted = mount(env=env, endpoint_url=f"http://store.localhost:{s3.port}")
    (tmp_path / "failing").touch()
    s3.inject(faults.accept_keys((), "ExpiredToken"), times=1)  # Has the route worked out again.
    assert read_tree(mounted.path) == objects


@pytest.mark.parametrize("through_proxy", [False, True])
def test_a_host_whose_ipv6_addresses_fail_is_reached_by_ipv4(s3, mount, tmp_path, through_proxy):
    (tmp_path / "sitecustomize.py").write_text(UNKNOWN_HOST)
    s3.put("file", "data")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    env = {
        "PYTHONPATH": path,
        "FAILING": str(tmp_path / "failing"),
        "ADDRESSES": "::1 ::ffff:127.0.0.2 127.0.0.1",
    }
    with FaultyS3() as proxy:
        proxy.inject(faults.as_proxy(s3))
        env["http_proxy"] = f"http://proxy.localhost:{proxy.port}" if through_proxy else None
        mounted = mount(env=env, endpoint_url=f"http://store.localhost:{s3.port}")
        assert read_tree(mounted.path) == {"file": b"data"} and bool(proxy.log) == through_proxy


def test_an_address_expires_a_minute_after_dns_last_named_it(monkeypatch):
    known = addresses.Addresses()

    def look_up(now, *answers):
        with monkeypatch.context() as patch:
            patch.setattr(addresses, "time", SimpleNamespace(monotonic=lambda: now))
            patch.setattr("socket.getaddrinfo", lambda *_, **__: [(0, 1, 6, "", (a, 443)) for a in answers])
            return known.look_up("store.elb.us-east-1.amazonaws.com:443")

    assert look_up(0, "2001:db8::1", "192.0.2.1") == ("[2001:db8::1]", "192.0.2.1")
    assert look_up(50, "192.0.2.2") == ("192.0.2.2", "[2001:db8::1]", "192.0.2.1")
    assert look_up(70, "192.0.2.3") == ("192.0.2.3", "192.0.2.2")
    assert look_up(200, "192.0.2.3") == ("192.0.2.3",)


def test_tls_failures_are_retried(mount, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    alerts = []
    context.sni_callback = lambda *_: alerts.pop() if alerts else None

    with FaultyS3(context) as s3:
        s3.put("folder/file", SMALL)
        s3.inject(faults.set_header("Connection", "close"))
        cut = s3.inject(faults.cut_body(), kind="GET", times=2)
        mounted = mount(server=s3, ca_bundle=tmp_path / "ca.pem", prefetch="off")
        for action in (
            (mounted / "folder/file").stat,
            lambda: os.listdir(mounted / "folder") == ["file"],
            lambda: (mounted / "folder/file").read_bytes() == SMALL,
        ):
            alerts += [ssl.ALERT_DESCRIPTION_INTERNAL_ERROR] * 3
            assert action()
            assert not alerts
        assert cut.hits == 2
