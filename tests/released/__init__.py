"""Files that released versions wrote, in a folder for each commit, and the store that they describe.

Never change a sample. To add those of another release, copy this package into its checkout and run
`python -m tests.released FOLDER` there. `mounts.yaml` is written by hand.
"""

import io
import json
import socket
import tarfile
import threading
from contextlib import suppress

from tests.support import FaultyS3, KiB, wait_until
from tests.support.messages import Reply, Request

ADDRESS = ("127.83.51.77", 18351)
"""Fixed, because all that is cached is named after the endpoint."""
FLAGS = {"chunk_size": 128 * KiB, "prefetch": "off"}
MANIFEST = {"manifest": "s3://bucket/rows.jsonl", "manifest_key": "file"}


def _text(name: str, size: int) -> bytes:
    return "".join(f"{name} {line}\n" for line in range(size // 4)).encode()[:size]


def _tar(members: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


FILES = {name: _text(name, size) for name, size in [("a.txt", 10), ("b/é +.txt", 5000), ("b/large", 140_000)]}
MEMBERS = {"one.txt": b"first", "deep/two.txt": b"second"}
OBJECTS = FILES | {
    "shard.tar": _tar(MEMBERS),
    "rows.jsonl": "".join(json.dumps({"file": name}) + "\n" for name in FILES).encode(),
}


def version_id(key: str) -> str:
    return f"version-{list(OBJECTS).index(key)}"


class SampleStore(FaultyS3):
    """The same objects, ETags and address in every run."""

    def __init__(self) -> None:
        super().__init__()
        self.url = "http://{}:{}".format(*ADDRESS)
        for number, (key, data) in enumerate(OBJECTS.items()):
            self.put(key, data, mtime=1_700_000_000)
            self.objects[key] = self.objects[key]._replace(etag=f'"sample-{number}"')

    def answer(self, request: Request) -> Reply:
        """Each object has one version."""
        if "versions" not in request.query:
            return super().answer(request)
        versions = "".join(
            f"<Version><Key>{key}</Key><VersionId>{version_id(key)}</VersionId><IsLatest>true</IsLatest>"
            f"<LastModified>2023-11-14T22:13:20.000Z</LastModified><ETag>{stored.etag}</ETag>"
            f"<Size>{len(stored.data)}</Size></Version>"
            for key, stored in sorted(self.objects.items())
            if key > request.query.get("key-marker", "") and key.startswith(request.key)
        )
        return Reply(200, body=f"<ListVersionsResult>{versions}</ListVersionsResult>".encode())

    def _listen(self) -> None:
        def bind() -> bool:
            with suppress(OSError):
                self._listener = socket.create_server(ADDRESS)
                return True
            return False

        wait_until(bind, timeout=90)  # A test in another process may have the address.
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
