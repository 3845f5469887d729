"""Only the supervisor starts this."""

import os

from s3mountfs.ipc.child import start_child, without_collection


def main() -> None:
    child = start_child()

    with without_collection():
        from s3mountfs.server.server import Server  # Slow, so the supervisor's death is watched for first.

    Server(child).run()


if __name__ == "__main__":
    main()
    os._exit(0)
