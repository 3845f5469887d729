"""Only the supervisor starts this."""

import gc
import os
import socket
import threading

from s3mountfs.child_messages import Mounted, ServeLink, ToWorker
from s3mountfs.ipc.child import start_child
from s3mountfs.ipc.mailbox import Mailbox
from s3mountfs.worker.worker import Worker


def main() -> None:
    mailbox: Mailbox[None, ToWorker]
    loop, mailbox, _ = start_child()
    if not isinstance(start := mailbox.receive(), ServeLink):
        return
    device, lock = start.device, threading.Lock()

    def get_device() -> int:
        """The supervisor sends it before the server can hear from the kernel."""
        nonlocal device
        while device is None:
            with lock:
                if device is None:
                    mounted = mailbox.receive()
                    assert isinstance(mounted, Mounted)
                    device = mounted.device
        return device

    worker = Worker(loop, start.settings, socket.socket(fileno=start.link), start.handoff, get_device)
    os.chdir("/")  # Don't keep the caller's filesystem busy.
    gc.freeze()
    loop.run_forever()
    worker.close()


if __name__ == "__main__":
    main()
    os._exit(0)
