"""Google on loopback: its token services, and a store that wants their tokens and x-goog- headers."""

import base64
import hashlib
import itertools
import json
import threading
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support import faults
from tests.support.messages import Answer, Reply, Request, error_reply
from tests.support.server import FaultyS3
from tests.support.writable import WritableS3

REFRESH_TOKEN, SUBJECT_TOKEN = "the-refresh-token", "the-subject-token"
_JSON = {"Content-Type": "application/json", "Metadata-Flavor": "Google"}
_GRANTS = {
    "urn:ietf:params:oauth:grant-type:jwt-bearer": "service account",
    "urn:ietf:params:oauth:grant-type:token-exchange": "federation",
    "refresh_token": "gcloud",
}


@cache
def _private_key() -> str:
    key, plain = rsa.generate_private_key(65537, 2048), serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain).decode()


class TokenService(FaultyS3):
    """The OAuth endpoint, the exchange for federation, and the metadata server.

    It is also the proxy for HTTPS, and refuses to be one. So nothing can get through to Google.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.valid: set[str] = set()
        self.issued: list[str] = []
        """The kind of login that each token went to."""
        self.lifetime = 3600
        self.is_on_gce = False
        self._folder, self._numbers = folder, itertools.count()

    def variables(self, login: str | None = "service account") -> dict[str, str | None]:
        host = f"127.0.0.1:{self.port}"
        self.is_on_gce = login == "metadata"
        return {
            "AWS_ACCESS_KEY_ID": None,
            "AWS_SECRET_ACCESS_KEY": None,
            "NO_GCE_CHECK": None if self.is_on_gce else "true",
            "GCE_METADATA_HOST": host,
            "GCE_METADATA_IP": host,
            "https_proxy": self.url,
            "GOOGLE_APPLICATION_CREDENTIALS": None if login in (None, "metadata") else str(self.file(login)),
        }

    def file(self, login: str) -> Path:
        (subject := self._folder / "subject").write_text(SUBJECT_TOKEN)
        content = {
            "service account": {
                "type": "service_account",
                "project_id": "project",
                "client_email": "reader@project.example",
                "private_key": _private_key(),
                "token_uri": f"{self.url}/token",
            },
            "federation": {
                "type": "external_account",
                "audience": "//iam.example/projects/1/locations/global/workloadIdentityPools/p/providers/p",
                "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
                "token_url": f"{self.url}/token",
                "credential_source": {"file": str(subject)},
            },
            # google-auth ignores a token_uri in this one, so a test has to patch the library's.
            "gcloud": {
                "type": "authorized_user",
                "client_id": "id",
                "client_secret": "the-client-secret",
                "refresh_token": REFRESH_TOKEN,
                "quota_project_id": "not-to-be-billed",
            },
        }[login]
        (path := self._folder / f"{content['type']}.json").write_text(json.dumps(content))
        return path

    def _answer(self, rules: list, request: Request) -> Reply:
        self.buckets[request.bucket] = self  # Whatever the path begins with.
        return super()._answer(rules, request)

    def answer(self, request: Request) -> Reply:
        if request.bucket == "token":
            return self._issue(_GRANTS[dict(parse_qsl(request.body.decode()))["grant_type"]])
        if not self.is_on_gce or request.headers.get("metadata-flavor") != "Google":
            return Reply(403)
        if request.key.endswith("/token"):
            return self._issue("metadata")
        return Reply(200, _JSON, json.dumps({"email": "node@project.example", "scopes": []}).encode())

    def _issue(self, login: str) -> Reply:
        self.valid.add(token := f"ya29.token{next(self._numbers)}")
        self.issued.append(login)
        return Reply(200, _JSON, json.dumps({"access_token": token, "expires_in": self.lifetime}).encode())


class GoogleStore(WritableS3):
    def __init__(self, tokens: TokenService) -> None:
        super().__init__()
        self.payer: str | None = None
        """The only project that may be billed, if the requester pays."""
        self.encryption_key: bytes | None = None
        self._tokens = tokens
        self._generations: dict[str, int] = {}
        self._counter, self._turn = itertools.count(1), threading.Lock()
        self.inject(self._dialect)

    def source(self, prefix: str = "") -> str:
        return super().source(prefix).replace("s3://", "gs://")

    def _dialect(self, request: Request, answer: Answer) -> Reply:
        if refusal := self._refusal(request):
            return refusal
        # Only generations make a write conditional.
        ignored = ("if-match", "if-none-match") if request.kind == "PUT" else ()
        headers = {
            name.replace("x-goog-meta-", "x-amz-meta-"): value
            for name, value in request.headers.items()
            if name not in ignored
        }
        with self._turn:
            generation = str(self._generations.get(request.key, 0) * (request.key in self.objects))
            if headers.get("x-goog-if-generation-match", generation) != generation:
                return error_reply(412, "PreconditionFailed")
            reply = answer(replace(request, headers=headers))
            if request.kind == "PUT":
                generation = self._generations[request.key] = next(self._counter)
        headers = {name.replace("x-amz-", "x-goog-"): value for name, value in reply.headers.items()}
        return replace(reply, headers=headers | {"x-goog-generation": str(generation)})

    def _refusal(self, request: Request) -> Reply | None:
        headers = request.headers
        if headers.get("authorization", "").removeprefix("Bearer ") not in self._tokens.valid:
            echo = f"Invalid: {headers.get('authorization')}"
            return faults.refusal(401, "AuthenticationRequired", echo)(request, self.answer)
        if any(name.startswith("x-amz-") for name in headers):
            return error_reply(400, "InvalidArgument")
        if (project := headers.get("x-goog-user-project")) != self.payer:
            return error_reply(*(403, "UserProjectAccessDenied") if project else (400, "UserProjectMissing"))
        if (key := self.encryption_key) and request.kind in ("GET", "HEAD", "PUT"):
            sent = [
                base64.b64decode(headers.get(f"x-goog-encryption-key{end}", "")) for end in ("", "-sha256")
            ]
            if sent != [key, hashlib.sha256(key).digest()]:
                return error_reply(400, "ResourceIsEncryptedWithCustomerEncryptionKey")
        return None
