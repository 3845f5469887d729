"""Only the supervisor starts this."""

import gc
import os
import socket

from s3mountfs.ipc.child import start_child
from s3mountfs.worker.worker import Worker


def main() -> None:
    loop, mailbox, _ = start_child()
    message = mailbox.receive()
    if message is None:
        return
    link, handoff, *device = message.descriptors
    worker = Worker(loop, message.content, socket.socket(fileno=link), handoff, mailbox)
    worker.reads.device = next(iter(device), None)
    os.chdir("/")  # Don't keep the caller's filesystem busy.
    gc.freeze()
    loop.run_forever()
    worker.close()


if __name__ == "__main__":
    main()
    os._exit(0)
