"""configs/kubernetes.yaml on a real node with MinIO. Run it with `make test-kubernetes`.

Pods take seconds to start, so the tests share them, and run in the order of a node's life.
"""

import itertools
import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import s3mountfs
from tests.kubernetes import cluster, objects, store
from tests.kubernetes.cluster import SYSTEM, apply, await_running, kubectl, processes, run_in, system_pods
from tests.kubernetes.objects import inline, pod
from tests.support import KiB, MiB, random_bytes, wait_until
from tests.support.processes import hear, running
from tests.support.sandbox import ACCESS_KEY, SECRET_KEY

HERE = Path(__file__).parent
LARGE = random_bytes(48 * MiB)
CACHED = random_bytes(300 * KiB, "cached").hex()
SAMPLES = 512
NEW_KEYS = "renewed", "renewed-secret"


@pytest.fixture(scope="module")
def at(bucket) -> Callable[..., dict[str, str]]:
    """`at(prefix, uid="1")` gives a volume's attributes."""

    def attributes(prefix: str, **more: str) -> dict[str, str]:
        more = {name.replace("_", "-"): value for name, value in more.items()}
        return {"source": bucket.source(prefix), "endpoint-url": store.URL, "prefetch": "off", **more}

    return attributes


@pytest.fixture(scope="module", autouse=True)
def _pods(bucket, at) -> None:
    bucket.put_many({"large/file": LARGE, "small/a": "hello", "small/b": "later", "small/cached": CACHED})
    reader = pod("reader", inline(at("large", read_pattern="random")), mountPropagation="HostToContainer")
    objects.lend_python(reader["spec"])
    volume, claim = objects.from_manual("PersistentVolume"), objects.from_manual("PersistentVolumeClaim")
    volume["spec"]["csi"]["volumeAttributes"] = at("small")
    role = at("small", role_arn=store.ROLE, sts_endpoint_url=store.URL)
    with_sub_path = pod("inline", inline(at("small")))
    with_sub_path["spec"]["containers"][0]["volumeMounts"].append(
        {"name": "data", "mountPath": "/a", "subPath": "a"}
    )
    # Its author claims to be in the namespace of the others.
    stranger = inline(at("small") | {"csi.storage.k8s.io/pod.namespace": "default"})

    apply(objects.named("Namespace", "other"), objects.secret("s3", ACCESS_KEY, SECRET_KEY, "other"))
    wait_until(lambda: len(cluster.get("serviceaccounts", "--namespace=other")) and is_served())
    apply(
        reader,
        volume,
        claim,
        with_sub_path,
        pod("claim", {"persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}),
        pod("role", inline(role, secret=None)),
        pod("stranger", stranger, "other"),
    )
    await_running("reader", "inline", "claim", "role")
    await_running("stranger", namespace="other")


@pytest.fixture(scope="module")
def read_on() -> Iterator[Callable[[], None]]:
    """Has a process in a pod read places that nobody has read yet, through one open file and one mapping."""
    places = itertools.count(0, 2 * MiB)
    command = "exec", "--stdin", "reader", "--", sys.executable, "-c", (HERE / "reader.py").read_text()
    with running(*cluster.KUBECTL, *command, "/data/file") as reader:

        def check() -> None:
            read, mapped, size = next(places), next(places), 4 * KiB
            assert mapped < len(LARGE)
            print(read, mapped, size, file=reader.stdin, flush=True)
            assert hear(reader) == str(zlib.crc32(LARGE[read : read + size] + LARGE[mapped : mapped + size]))

        check()
        yield check


def is_served() -> bool:
    return any(node["spec"]["drivers"] for node in cluster.get("csinodes")) and bool(system_pods("mounter"))


def mountpoint_of(name: str, namespace: str = "default") -> str:
    """Where the mounter has the mount that the pod sees."""
    lines = run_in(name, "cat", "/proc/self/mountinfo", namespace=namespace).splitlines()
    device = [fields[2] for fields in map(str.split, lines) if fields[4] == "/data"][-1]
    mounts = map(str.split, cluster.mount_table_of_node())
    return next(fields[4] for fields in mounts if fields[2] == device and fields[4].startswith("/run/"))


def stats(name: str, namespace: str = "default") -> dict:
    (mounter,) = system_pods("mounter")
    command = sys.executable, "-m", "s3mountfs", "stats", "--json", mountpoint_of(name, namespace)
    return json.loads(run_in(mounter, *command, namespace="kube-system"))


def mount_failures() -> dict[str, str]:
    events = cluster.get("events", "--field-selector=reason=FailedMount")
    return {event["involvedObject"]["name"]: event["message"] for event in events}


def test_the_hosts_sysctls_and_cgroups_are_read_only_and_no_route_leads_out():
    options = {fields[4]: fields[5] for fields in map(str.split, cluster.mount_table_of_node())}
    cgroups = [line.split()[4] for line in cluster.mount_table_of_node() if " - cgroup" in line]
    assert all(options[path].startswith("ro") for path in ["/proc/sys", *cgroups])
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert routes and all(route.startswith("pod") for route in routes)


@pytest.mark.parametrize("name", ["inline", "claim", "role"])
def test_an_unprivileged_pod_reads_and_cannot_write(name):
    output = run_in(name, "sh", "-c", "ls /data; cat /data/a; touch /data/new 2>&1; true")
    assert output == "a\nb\ncached\nhellotouch: /data/new: Read-only file system\n"


def test_a_sub_path():
    assert run_in("inline", "cat", "/a") == "hello"


def test_a_mount_is_shared_within_a_namespace_and_a_login():
    assert mountpoint_of("inline") == mountpoint_of("claim")
    assert len({mountpoint_of("inline"), mountpoint_of("role"), mountpoint_of("stranger", "other")}) == 3


def test_mistakes_show_in_the_pods_events(at):
    apply(objects.secret("wrong", ACCESS_KEY, "wrong-secret"))
    apply(objects.named("Secret", "misnamed") | {"stringData": {"password": "misnamed-secret"}})
    cures = {
        "bucket": (
            inline(at("") | {"source": "s3://missing"}),
            "does not exist. Check its name and endpoint-url",
        ),
        "key": (inline(at("small"), "wrong"), "(SignatureDoesNotMatch). They come from the volume's Secret"),
        "secret": (inline(at("small"), "misnamed"), "lacks AWS_ACCESS_KEY_ID"),
        "option": (inline(at("small", regoin="x")), "Did you mean 'region'?"),
        "path": (inline(at("small", log_file="/run/planted")), "cannot have the attribute 'log-file'"),
        "manifest": (inline(at("small", manifest="/etc/passwd")), "expected auto, off or s3://BUCKET/KEY"),
        "endpoint": (inline(at("small"), None), "needs credentials of its own"),
        "node": (inline({"source": at("small")["source"]}, None), "may not use the node's credentials"),
    }
    apply(*(pod(name, volume) for name, (volume, _) in cures.items()))
    wait_until(lambda: cures.keys() <= mount_failures().keys(), 60, every=0.5)
    kubectl("delete", "pods", "--wait=false", *cures)
    failures = mount_failures()
    assert {name: failures[name] for name, (_, cure) in cures.items() if cure not in failures[name]} == {}


def test_the_cache_outlives_pods_and_is_kept_apart(at):
    assert run_in("stranger", "cat", "/data/cached", namespace="other") == CACHED
    first_mount = mountpoint_of("stranger", "other")
    kubectl("delete", "pod", "stranger", "--namespace=other")
    wait_until(lambda: not processes(first_mount))
    apply(pod("next", inline(at("small")), "other"))
    assert run_in("inline", "cat", "/data/cached") == CACHED
    assert stats("inline")["bytes_fetched"] >= len(CACHED)

    await_running("next", namespace="other")
    assert run_in("next", "cat", "/data/cached", namespace="other") == CACHED
    assert stats("next", "other")["bytes_fetched"] < KiB
    kubectl("delete", "pod", "next", "--namespace=other", "--wait=false")


def test_the_manuals_pod_gets_look_ahead_and_its_latest_checkpoint(bucket, at, pool, tmp_path):
    list(pool.map(lambda number: bucket.put(f"job/train/{number}", str(number)), range(SAMPLES)))
    (tmp_path / "model.pt").write_text("weights")
    for step in (9, 10):
        s3mountfs.upload(tmp_path, bucket.source(f"job/run/step-{step}"), endpoint_url=store.URL)
    train = objects.unprivileged(objects.from_manual("Pod"))
    train["spec"]["volumes"][0]["csi"]["volumeAttributes"] = at("job", prefetch="auto", nodes="1000")
    train["spec"]["containers"][0]["command"] = ["sleep", "9999"]
    objects.lend_python(train["spec"])
    apply(train)
    await_running("train")

    output = run_in("train", sys.executable, "-c", (HERE / "train.py").read_text())
    assert output.split() == [
        str(sum(range(SAMPLES))),
        "/opt/s3mountfs/s3mountfs/__init__.py",
        "/data/run/step-10",
    ]
    assert run_in("train", "ls", "-a", "/data").split() == [".", "..", "run", "train"]
    # With that many nodes, the mount would fetch next to nothing on a guess.
    assert stats("train")["lookahead_used"] > sum(len(str(number)) for number in range(SAMPLES)) / 2
    kubectl("delete", "pod", "train", "--wait=false")


@pytest.mark.parametrize("role", ["server", "worker"])
def test_open_files_and_mappings_outlive_a_mounts_processes(read_on, role):
    cluster.kill(processes(f"s3mountfs.{role}", mountpoint_of("reader")))
    read_on()


def test_they_outlive_a_driver_that_crashes_and_one_that_is_deleted(read_on):
    cluster.kill(crashed := processes("s3mountfs csi --node-name"))
    read_on()
    wait_until(lambda: processes("s3mountfs csi --node-name") - crashed)
    (old,) = wait_until(lambda: system_pods("driver"))
    kubectl("delete", "pod", *SYSTEM, old)
    read_on()


def test_secrets_and_tokens_are_renewed_under_running_pods(read_on, restart_minio):
    # No token expires in under ten minutes, so this one is spoilt by hand.
    cluster.on_node(mountpoint_of("role")).with_name("login").write_text("expired")
    restart_minio(*NEW_KEYS)
    apply(objects.secret("s3", *NEW_KEYS))
    read_on()
    assert run_in("claim", "cat", "/data/b") == "later"
    assert run_in("role", "cat", "/data/b") == "later"  # MinIO's sessions went with its old keys.


def test_no_secret_is_in_a_log_an_event_or_a_command_line():
    token = cluster.on_node(mountpoint_of("role")).with_name("login").read_text()
    texts = [kubectl("logs", *SYSTEM, name) for app in ("driver", "mounter") for name in system_pods(app)]
    texts += [kubectl("get", "events", "--all-namespaces"), (cluster.WORK / "kubelet.log").read_text()]
    texts += [line for _, line in cluster.command_lines()]
    assert "picked up new credentials" in "".join(texts)
    secrets = [token.rpartition(".")[2], SECRET_KEY, NEW_KEYS[1], "wrong-secret", "misnamed-secret"]
    assert [secret for secret in secrets if secret in "".join(texts)] == []


def test_they_outlive_an_upgrade_and_new_mounts_get_the_new_version(read_on, at, tmp_path_factory):
    """The administrator also lends the node's credentials to a namespace."""
    package = shutil.copytree(objects.ROOT / "s3mountfs", tmp_path_factory.mktemp("image") / "s3mountfs")
    (package / "_version.py").write_text('__version__ = "99.0"\n')
    upgraded = objects.shipped(package)
    driver, mounter = (each["spec"]["template"]["spec"]["containers"][0] for each in upgraded[1:])
    driver["args"].append("--node-credentials-for=default")
    variables = objects.secret("", *NEW_KEYS)["stringData"] | {"AWS_ENDPOINT_URL": store.URL}
    mounter["env"] += [{"name": name, "value": value} for name, value in variables.items()]
    (old_mounter,), (old_driver,) = system_pods("mounter"), system_pods("driver")
    apply(*upgraded)
    wait_until(lambda: system_pods("mounter")[old_mounter] and system_pods("driver").keys() - {old_driver})
    wait_until(is_served)
    apply(pod("late", inline({"source": at("small")["source"]}, secret=None)))

    read_on()
    cluster.kill(processes("s3mountfs.server", mountpoint_of("reader")))
    read_on()
    await_running("late")
    assert run_in("late", "cat", "/data/a") == "hello"
    (new_mounter,) = system_pods("mounter").keys() - {old_mounter}
    assert "s3mountfs 99.0, " in kubectl("logs", *SYSTEM, new_mounter)


def test_a_dead_mount_is_replaced_and_the_old_mounter_leaves_with_its_last():
    kubectl("delete", "pods", "inline", "late", "--wait=false")
    (old_mounter,) = (name for name, is_terminating in system_pods("mounter").items() if is_terminating)
    cluster.kill(processes("mount --foreground", mountpoint_of("reader")))
    command = "sh", "-c", "ls /data 2>/dev/null; true"
    wait_until(lambda: run_in("reader", *command) == "file\n", every=0.5)
    assert old_mounter in system_pods("mounter")

    kubectl("delete", "pods", "claim", "role", "--wait=false")
    wait_until(lambda: old_mounter not in system_pods("mounter"), every=0.5)


def test_a_deleted_mounter_goes_on_beside_its_successor():
    (deleted,) = system_pods("mounter")
    supervisors = processes("mount --foreground", mountpoint_of("reader"))
    kubectl("delete", "pod", *SYSTEM, deleted, "--wait=false")
    wait_until(lambda: sorted(system_pods("mounter").values()) == [False, True], every=0.2)
    assert run_in("reader", "ls", "/data") == "file\n"
    assert processes("mount --foreground", mountpoint_of("reader")) == supervisors


def test_volumes_come_back_after_a_reboot():
    again = pod("again", {"persistentVolumeClaim": {"claimName": "imagenet"}})
    again["spec"]["containers"][0]["command"] = ["sh", "-c", "cat /data/a; echo; sleep 9999"]
    apply(again)
    await_running("again")
    cluster.reboot()

    def restarts() -> list[int]:
        running_pods = filter(cluster.is_running, cluster.get("pods"))
        return [each["status"]["containerStatuses"][0]["restartCount"] for each in running_pods]

    wait_until(lambda: restarts() == [1, 1], 90, every=0.5)
    assert wait_until(lambda: kubectl("logs", "again")) == "hello\n"
    assert run_in("reader", "ls", "/data") == "file\n"


def test_nothing_stays_after_the_last_pod():
    kubectl("delete", "pods", "--all")
    wait_until(lambda: not processes("/run/s3mountfs/mounts"))
    assert [line for line in cluster.mount_table_of_node() if "s3mountfs" in line.partition(" - ")[2]] == []
    assert os.listdir(cluster.on_node("/run/s3mountfs/mounts")) == []
