"""Our signatures against botocore's."""

import datetime
from urllib.parse import quote

import pytest
from botocore.auth import HmacV1Auth, S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.store.http.transport import Network
from s3mountfs.store.s3 import signing
from s3mountfs.store.s3.route import BucketAccess, Keys

NOW = 1_700_000_000
KEYS = st.text(st.characters(codec="utf-8") | st.sampled_from("./+ %"), min_size=1, max_size=30)
ORIGINS = st.sampled_from(
    [("https://bucket.example.com", ""), ("http://127.0.0.1:9000", "/bucket"), ("https://a:443", "/bucket")]
)
PAYER = (("x-amz-request-payer", "requester"),)


def our_headers(signature, place, token, method, path, query=""):
    keys = Keys("access", "secret/+", token)
    route = BucketAccess("bucket", *place, Network(), "eu-north-1", "s3", signature, keys, "", PAYER)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(signing.time, "time", lambda: NOW)
        lines = signing.Signer(route, True).headers(method, path, query)
    return dict(line.split(": ", 1) for line in lines)


@given(KEYS, KEYS, ORIGINS, st.sampled_from([None, "to/ken=="]), st.sampled_from(["GET", "HEAD"]))
def test_version_4(key, prefix, place, token, method):
    path, query = f"{place[1]}/{quote(key)}", f"list-type=2&prefix={quote(prefix, safe='')}"
    ours = our_headers("v4", place, token, method, path, query)
    request = AWSRequest(method, f"{place[0]}{path}?{query}", dict(PAYER))
    request.context["timestamp"] = datetime.datetime.fromtimestamp(NOW, datetime.UTC).strftime(
        "%Y%m%dT%H%M%SZ"
    )
    auth = S3SigV4Auth(Credentials("access", "secret/+", token), "s3", "eu-north-1")
    auth._modify_request_before_signing(request)
    expected = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    assert ours["Authorization"].endswith(f"Signature={expected}")


@given(
    KEYS,
    ORIGINS,
    st.sampled_from([None, "to/ken=="]),
    st.sampled_from(["", "prefix=a", "prefix=a&versions", "versionId=a%2Bb.%2F"]),
)
def test_version_2(key, place, token, query):
    path = f"{place[1]}/{quote(key)}"
    ours = our_headers("v2", place, token, "GET", path, query)
    request = AWSRequest("GET", f"{place[0]}{path}?{query}", dict(PAYER), auth_path=f"/bucket/{quote(key)}")
    auth = HmacV1Auth(Credentials("access", "secret/+", token))
    auth._get_date = lambda: ours["date"]
    auth.add_auth(request)
    assert ours["Authorization"] == request.headers["Authorization"]
