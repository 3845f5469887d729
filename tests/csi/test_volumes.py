"""What a pod's author may ask for, and which volumes count as the same."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.config import OPTIONS
from s3mountfs.csi.volume import ATTRIBUTES, MOUNT_OPTIONS, NAMESPACE, TOKENS, parse_volume
from s3mountfs.errors import ConfigError
from tests.csi.kubelet import TRUSTED, keys, volume_context

SOURCE = {"source": "s3://bucket/data"}
ROLE = {"role-arn": "arn:aws:iam::123456789012:role/reader"}
ENDPOINT = {"endpoint-url": "http://127.0.0.1:9"}
KEYS = keys("mine")


def parse(attributes, secret=KEYS, **pod):
    return parse_volume(volume_context(SOURCE | attributes, **pod), secret, [TRUSTED])


@pytest.mark.parametrize(
    ("attributes", "secret", "cure"),
    [
        ({"regoin": "x"}, KEYS, "Did you mean 'region'?"),
        ({"endpoint_url": "x"}, KEYS, "Did you mean 'endpoint-url'?"),
        ({"source": "/etc"}, KEYS, "Write s3://BUCKET/PREFIX"),
        ({"source": "--config=/etc/passwd"}, KEYS, "Write s3://BUCKET/PREFIX"),
        ({"source": "s3://me:secret-of-uri@bucket"}, KEYS, "Credentials don't belong"),
        ({"source": "python", "uid": "1"}, {}, "no other attribute"),
        ({"manifest": "/etc/passwd"}, KEYS, "s3://BUCKET/KEY"),
        ({"manifest": "s3://bucket/list\n/etc/passwd"}, KEYS, "s3://BUCKET/KEY"),
        ({"manifest": "file:///etc/passwd"}, KEYS, "s3://BUCKET/KEY"),
        ({"manifest": "/etc/{passwd,group}"}, KEYS, "s3://BUCKET/KEY"),
        ({"endpoint-url": "file:///etc"}, KEYS, "expected a URL"),
        ({"endpoint-url": "http://me:secret-of-url@127.0.0.1"}, KEYS, "don't belong"),
        ({"region": "example.com/"}, KEYS, "expected a region"),
        ({"file-mode": "4755"}, KEYS, "octal permissions"),
        ({"archives": "maybe"}, KEYS, "true or false"),
        ({"manifest-key": "a\0b"}, KEYS, "no NUL"),
        ({"manifest-key": "a" * 200_000}, KEYS, "at most"),
        ({}, {"password": "secret-of-x"}, "lacks AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        ({}, KEYS | {"AWS_SESSION_TOKEN": "secret-of\nx"}, "Copy it again"),
        (ROLE, KEYS, "only one"),
        ({"no-sign-request": "true"}, KEYS, "only one"),
        (ROLE | {"source": "gs://bucket"}, {}, "HMAC keys"),
        ({"role-arn": "reader"}, {}, "expected an ARN"),
        (ROLE | {"sts-endpoint-url": "sts"}, {}, "expected a URL"),
        ({"sts-endpoint-url": "http://127.0.0.1:9"}, {}, "needs a role-arn"),
        ({}, {}, "may not use the node's credentials"),
        ({"no-sign-request": "false"}, {}, "may not use the node's credentials"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_volume_is_refused_with_the_cure(attributes, secret, cure):
    with pytest.raises(ConfigError) as refusal:
        parse(attributes, secret)
    assert cure in str(refusal.value) and "secret-of" not in str(refusal.value)


def test_options_that_reach_into_the_node_are_not_offered():
    of_the_node = {
        "profile",
        "manifest-url-key",
        "metrics-port",
        "shared-cache",
        "cache-size",
        "cache-partition",
    }
    of_the_node |= {option.key for option in OPTIONS.values() if option.metavar in ("FILE", "DIR")}
    for key in of_the_node:
        with pytest.raises(ConfigError, match="cannot have the attribute"):
            parse({key: "1"})


def test_the_nodes_credentials_never_go_to_a_pods_endpoint():
    assert parse({}, {}, namespace=TRUSTED).login.identity == ("node",)
    with pytest.raises(ConfigError, match="credentials of its own"):
        parse(ENDPOINT, {}, namespace=TRUSTED)


def test_only_the_keys_are_taken_from_a_secret():
    padded = {name: f"{value}\n" for name, value in KEYS.items()}
    assert (
        parse({}, padded | {"endpoint_url": "x", "verify": "/etc"}).login.content == parse({}).login.content
    )


@pytest.mark.parametrize(("missing", "cure"), [(NAMESPACE, "podInfoOnMount"), (TOKENS, "tokenRequests")])
def test_an_altered_csidriver_object_is_named(missing, cure):
    context = volume_context(SOURCE | ROLE)
    del context[missing]
    with pytest.raises(ConfigError, match=cure):
        parse_volume(context, {}, [])


def test_caches_are_apart_by_namespace_and_credentials():
    volumes = [
        parse({}),
        parse({}, namespace="other"),
        parse({}, keys("yours")),
        parse({}, KEYS | {"AWS_SECRET_ACCESS_KEY": "a guess"}),
        parse({"no-sign-request": "true"}, {}, namespace=TRUSTED),
        parse({}, {}, namespace=TRUSTED),
        parse(ROLE, {}),
        parse(ROLE, {}, account="other"),
        parse({"role-arn": ROLE["role-arn"] + "2"}, {}),
        parse(ROLE | {"sts-endpoint-url": "http://127.0.0.1:9"}, {}),
    ]
    assert len({volume.cache_partition for volume in volumes}) == len(volumes)
    assert parse({"source": "s3://bucket", "archives": "true"}).cache_partition == volumes[0].cache_partition
    assert parse(ROLE, {}, token="renewed").cache_partition == parse(ROLE, {}).cache_partition


@given(st.sampled_from(ATTRIBUTES), st.text("s3:/-=\n\0 a1é", max_size=20))
def test_any_text_is_refused_or_stays_the_value_of_its_attribute(key, value):
    try:
        volume = parse({key: value})
    except ConfigError:
        return
    assert volume.source.startswith(("s3://", "gs://"))
    assert all(flag.partition("=")[0] == MOUNT_OPTIONS[key].flag for flag in volume.flags)
