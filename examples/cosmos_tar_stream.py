"""tarfile in stream mode, as in Cosmos, with no retrying stream beneath it.

    python cosmos_tar_stream.py s3://bucket/videos part-0.tar part-1.tar

The mount resumes a broken download from its last good byte. If the store stays down past the retry
deadline, the read raises OSError: it never ends early, which tarfile would take for the end of the tar.
"""

import sys
import tarfile

import s3mountfs


def main(source: str, *shards: str) -> None:
    with s3mountfs.mount(source, retry_deadline=600) as root:
        for shard in shards:
            with tarfile.open(root / shard, "r|*") as tar:
                for member in tar:
                    if content := tar.extractfile(member):
                        print(member.name, len(content.read()))


if __name__ == "__main__":
    main(*sys.argv[1:])
