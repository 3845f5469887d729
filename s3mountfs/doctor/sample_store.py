"""A bucket of one object on loopback, for a trial mount where no source is named."""

from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from s3mountfs.threads import start_thread

_BUCKET, _KEY = "doctor", "sample.txt"
SOURCE = f"s3://{_BUCKET}"
CONTENT = b"This file came through a mount.\n"
_OBJECT = (
    f"<Contents><Key>{_KEY}</Key><LastModified>2020-01-01T00:00:00Z</LastModified>"
    f'<ETag>"1"</ETag><Size>{len(CONTENT)}</Size></Contents>'
)
_POLL_SECONDS = 0.02


@contextmanager
def serving() -> Iterator[str]:
    """Yields the endpoint."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        start_thread("sample-store", lambda: server.serve_forever(_POLL_SECONDS))
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path == f"/{_BUCKET}":
            (prefix,) = parse_qs(url.query).get("prefix", [""])
            objects = _OBJECT if _KEY.startswith(prefix) else ""
            self._reply(200, f"<ListBucketResult>{objects}</ListBucketResult>".encode())
        elif url.path == f"/{_BUCKET}/{_KEY}":
            self._reply(200, CONTENT)
        else:
            self._reply(404, b"<Error><Code>NoSuchKey</Code></Error>")

    do_HEAD = do_GET

    def log_message(self, *_: object, **__: object) -> None:
        """Keeps requests out of the findings."""

    def _reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
