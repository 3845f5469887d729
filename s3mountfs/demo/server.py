"""The demo's S3 server: moto on loopback, in a process that can outlive the demo.

The server owns the demo's folder. Once the demo has ended and nothing is mounted in that folder
any more, it deletes the folder and exits.
"""

import logging
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from s3mountfs import control
from s3mountfs.client.lease import awaiting_exit
from s3mountfs.errors import S3MountError

_POLL_SECONDS = 0.5


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    """Start the server and yield its URL."""
    log = folder / "server.log"
    with log.open("wb") as errors:
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
    assert server.stdin and server.stdout
    try:
        with server.stdout:
            url = server.stdout.readline().strip()
        if not url:
            raise S3MountError(f"The demo's S3 server did not start:\n{log.read_text(errors='replace')}")
        yield url
    finally:
        server.stdin.close()
        if not mounts_in(folder):
            server.wait()
            shutil.rmtree(folder, ignore_errors=True)  # In case the server has died.


def mounts_in(folder: Path) -> list[control.MountInfo]:
    return [mount for mount in control.our_mounts() if Path(mount.mountpoint).is_relative_to(folder)]


def _serve(folder: Path) -> None:
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    host, port = server.get_host_and_port()
    with suppress(BrokenPipeError):
        print(f"http://{host}:{port}", flush=True)
    sys.stdin.read()
    with ExitStack() as daemons:  # One that is still ending would make its cache directory again.
        for mount in mounts_in(folder):
            daemons.enter_context(awaiting_exit(mount))
        while mounts_in(folder):
            time.sleep(_POLL_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
