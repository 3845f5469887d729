"""The faulty server, with a bucket that takes uploads."""

import itertools
import threading
from contextlib import suppress

from tests.support.messages import Reply, Request, error_reply
from tests.support.server import FaultyS3
from tests.support.services import unique_bucket_name

MARKER = ".s3mountfs-complete.json"


def is_data(request: Request) -> bool:
    """Whether it is about a file of the user's, and not a marker or a record."""
    return ".s3mountfs-" not in request.key


class WritableS3(FaultyS3):
    def __init__(self) -> None:
        super().__init__()
        self.name = unique_bucket_name()
        self.buckets = {self.name: self}
        self.unfinished: dict[str, tuple[Request, dict[int, bytes]]] = {}
        """By id, the request that began each multipart upload, and its parts."""
        self._ids = itertools.count()
        self._writing = threading.Lock()

    def files(self, folder: str) -> dict[str, bytes]:
        """What lies below a folder, without markers and records."""
        prefix, objects = f"{folder}/".lstrip("/"), dict(self.objects)
        keys = [key for key in objects if key.startswith(prefix) and ".s3mountfs-" not in key]
        return {key.removeprefix(prefix): objects[key].data for key in keys}

    def answer(self, request: Request) -> Reply:
        if "uploads" in request.query:
            upload_id = str(next(self._ids))
            self.unfinished[upload_id] = (request, {})
            return Reply(200, body=f"<R><UploadId>{upload_id}</UploadId></R>".encode())
        if "uploadId" in request.query:
            return self._continue(request, request.query["uploadId"])
        if request.kind == "PUT":
            return self._write(request)
        if request.kind == "DELETE":
            with suppress(KeyError):
                self.delete(request.key)
            return Reply(204)
        return super().answer(request)

    def _write(self, request: Request) -> Reply:
        with self._writing:
            old, wanted = self.objects.get(request.key), request.headers.get("if-match")
            if wanted and not old:
                return error_reply(404, "NoSuchKey")
            if old and ("if-none-match" in request.headers or wanted not in (None, old.etag)):
                return error_reply(412, "PreconditionFailed")
            return Reply(200, {"ETag": self._store(request, request.body)})

    def _continue(self, request: Request, upload_id: str) -> Reply:
        if upload_id not in self.unfinished:
            return error_reply(404, "NoSuchUpload")
        if request.kind == "PUT":
            self.unfinished[upload_id][1][int(request.query["partNumber"])] = request.body
            return Reply(200, {"ETag": '"part"'})
        if "if-none-match" in request.headers and request.key in self.objects:
            return error_reply(412, "PreconditionFailed")
        first, parts = self.unfinished.pop(upload_id)
        if request.kind == "DELETE":
            return Reply(204)
        etag = self._store(first, b"".join(parts[number] for number in sorted(parts)))
        return Reply(200, body=f"<R><ETag>{etag}</ETag></R>".encode())

    def _store(self, request: Request, data: bytes) -> str:
        metadata = {name: value for name, value in request.headers.items() if name.startswith("x-amz-meta-")}
        self.put(request.key, data, headers=metadata)
        return self.objects[request.key].etag
