"""Real mounts, asked for over the driver's socket."""

import errno
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs

import grpc
import pytest
from grpc import StatusCode

import s3mountfs
from tests.csi.kubelet import NODE_KEY, TRUSTED, keys, volume_context
from tests.support import FaultyS3, fails_with, faults, read_tree, wait_until
from tests.support.messages import Reply
from tests.support.processes import has_ended, kill_all, report_of

OBJECTS = {name: name.encode() * 100 for name in ("a", "b", "c")}


@pytest.fixture(scope="module")
def attributes(module_s3):
    module_s3.put_many({f"data/{name}": content for name, content in OBJECTS.items()})
    return {"source": module_s3.source("data"), "prefetch": "off"}


@contextmanager
def refused(code, cure=""):
    with pytest.raises(grpc.RpcError) as refusal:
        yield
    assert refusal.value.code() == code and cure in refusal.value.details()


def supervisor_of(target):
    return report_of(target)["pid"]


def test_it_introduces_itself_to_root_only(kubelet):
    plugin = kubelet.call("GetInfo")
    assert (plugin.type, plugin.name, plugin.endpoint) == ("CSIPlugin", "s3mountfs", str(kubelet.socket))
    assert kubelet.call("GetPluginInfo").vendor_version == s3mountfs.__version__
    assert kubelet.call("NodeGetInfo").node_id == "node1"
    for name in ("Probe", "GetPluginCapabilities", "NodeGetCapabilities"):
        assert kubelet.call(name).ByteSize() == 0
    assert [path.stat().st_mode & 0o77 for path in (kubelet.socket, kubelet.state_dir)] == [0, 0]


def test_pods_share_a_mount_until_the_last_leaves_and_calls_can_be_repeated(kubelet, attributes, pool):
    context, secret = volume_context(attributes | {"uid": "1000"}), keys("first")
    first, second = pool.map(lambda _: kubelet.publish(context, secrets=secret), range(2))
    kubelet.publish(context, first, secrets=secret)
    with refused(StatusCode.ALREADY_EXISTS):
        kubelet.publish(volume_context(attributes), first, secrets=secret)
    assert read_tree(first) == OBJECTS and (first / "a").stat().st_uid == 1000
    supervisor = supervisor_of(first)
    assert supervisor_of(second) == supervisor
    with fails_with(errno.EROFS):
        (first / "new").touch()

    for _ in range(2):
        kubelet.unpublish(first)
    assert not first.exists() and read_tree(second) == OBJECTS
    kubelet.unpublish(second)
    wait_until(lambda: has_ended(supervisor))


def test_a_secret_is_renewed_and_wrong_keys_join_no_mount(kubelet, attributes, module_s3):
    module_s3.inject(faults.accept_keys(accepted := ["old"]))
    target = kubelet.publish(context := volume_context(attributes), secrets=keys("old"))
    with refused(StatusCode.UNAVAILABLE, "(InvalidAccessKeyId). They come from the volume's Secret."):
        kubelet.publish(context, secrets=keys("new"))

    accepted[:] = ["new"]
    kubelet.publish(context, target, secrets=keys("new"))
    assert read_tree(target) == OBJECTS
    assert supervisor_of(kubelet.publish(context, secrets=keys("new"))) == supervisor_of(target)
    assert "secret-of" not in kubelet.log


def test_a_token_is_renewed(kubelet, attributes, module_s3):
    def issue_keys_named_after_the_token(request, answer):
        (token,) = parse_qs(request.body.decode())["WebIdentityToken"]
        issued = f"<AccessKeyId>{token}</AccessKeyId><SecretAccessKey>x</SecretAccessKey>"
        issued += "<SessionToken>x</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>"
        for tag in ("Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse"):
            issued = f"<{tag}>{issued}</{tag}>"
        return Reply(200, {}, issued.encode())

    with FaultyS3() as sts:
        sts.inject(issue_keys_named_after_the_token)
        module_s3.inject(faults.accept_keys(accepted := ["early"], "ExpiredToken"))
        role = attributes | {"role-arn": "arn:aws:iam::123456789012:role/reader", "sts-endpoint-url": sts.url}
        target = kubelet.publish(volume_context(role, token="early"))
        accepted[:] = ["late"]
        kubelet.publish(volume_context(role, token="late"), target)
        assert read_tree(target) == OBJECTS
    assert NODE_KEY not in {request.access_key for request in module_s3.log + sts.log}


def test_the_nodes_credentials_serve_an_allowed_namespace(kubelet, attributes, module_s3):
    with refused(StatusCode.INVALID_ARGUMENT, "nodePublishSecretRef"):
        kubelet.publish(volume_context(attributes))
    assert read_tree(kubelet.publish(volume_context(attributes, TRUSTED))) == OBJECTS
    assert {request.access_key for request in module_s3.log} == {NODE_KEY}


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"volume_id": ""}, "needs a volume_id"),
        ({"target_path": "relative"}, "absolute target_path"),
        ({"volume_capability": {"block": {}}}, "volumeMode"),
        ({"volume_capability": {"mount": {"mount_flags": ["cache-dir=/etc"]}}}, "volumeAttributes"),
    ],
)
def test_a_bad_request(kubelet, attributes, fields, cure):
    with refused(StatusCode.INVALID_ARGUMENT, cure):
        kubelet.publish(volume_context(attributes), secrets=keys("mine"), **fields)


def test_a_start_that_hangs_holds_up_nobody_and_ends_with_its_pod(kubelet, attributes, module_s3):
    module_s3.inject(faults.stall(released := threading.Event()))
    context, target = volume_context(attributes), kubelet.new_target()
    with refused(StatusCode.DEADLINE_EXCEEDED):
        kubelet.publish(context, target, secrets=keys("mine"), timeout=0.5)
    with refused(StatusCode.ABORTED):
        kubelet.publish(context, target, secrets=keys("mine"))
    assert os.listdir(kubelet.publish(volume_context({"source": "python"})))

    children = f"/proc/{kubelet.mounter.pid}/task/*/children"
    wait_until(module_s3.count)
    kubelet.unpublish(target)
    wait_until(lambda: not subprocess.getoutput(f"cat {children} 2>/dev/null"))
    released.set()


def test_the_python_volume_needs_only_the_standard_library(kubelet):
    target = kubelet.publish(volume_context({"source": "python"}))
    code = (
        "import sitecustomize, s3mountfs; s3mountfs.latest_checkpoint, s3mountfs.prefetch; print(s3mountfs)"
    )
    printed = subprocess.check_output([sys.executable, "-SPc", code], env={"PYTHONPATH": target}, text=True)
    assert str(target) in printed
    with fails_with(errno.EROFS):
        (target / "sitecustomize.py").unlink()


def test_successors_take_over_and_a_dead_mount_is_replaced(kubelet, attributes):
    context, secret = volume_context(attributes | {"metadata-ttl": "0"}), keys("successors")
    first, second = (kubelet.publish(context, secrets=secret) for _ in range(2))
    old_mounter, supervisor = kubelet.mounter, supervisor_of(first)
    kubelet.driver.kill()
    old_mounter.terminate()
    kubelet.driver, kubelet.mounter = kubelet.start_driver(), kubelet.start_mounter()
    kubelet.publish(context, first, secrets=secret)
    assert read_tree(first) == OBJECTS and supervisor_of(first) == supervisor and old_mounter.poll() is None

    kill_all([supervisor])
    assert old_mounter.wait(30) == 0
    with fails_with(errno.ENOTCONN):
        os.listdir(first)
    for target in (first, second):
        kubelet.publish(context, target, secrets=secret)
    kubelet.unpublish(first)
    assert read_tree(second) == OBJECTS


def test_what_crashes_leave_behind_is_cleared_or_passed_over(kubelet, attributes):
    orphan = kubelet.publish(volume_context({"source": "python"}))
    for process in (kubelet.driver, kubelet.mounter):
        process.kill()
        process.wait()
    subprocess.run(["umount", orphan], check=True)
    kubelet.driver = kubelet.start_driver()
    assert kubelet.leftovers() == []
    with refused(StatusCode.UNAVAILABLE, "mounter is not running"):
        kubelet.publish(volume_context(attributes), secrets=keys("mine"))
    kubelet.mounter = kubelet.start_mounter()
