"""big_vision's jsonl source: each host reads its own share of the rows, and opens their files by path.

    python big_vision_jsonl.py s3://bucket/captions 0 8      # host 0 of 8

The prefix holds train.jsonl, whose "image" fields name files below images/.
"""

import json
import sys

import numpy

import s3mountfs


def main(source: str, host: str, hosts: str) -> None:
    # In big_vision this was fopen_keys={"image": ".../images"}.
    with s3mountfs.mount(source, manifest=f"{source}/train.jsonl", manifest_key="image=images") as root:
        rows = [json.loads(line) for line in (root / "train.jsonl").read_text().splitlines()]
        share = [rows[number] for number in numpy.array_split(range(len(rows)), int(hosts))[int(host)]]
        paths = [root / "images" / row["image"] for row in share]
        s3mountfs.prefetch(paths)  # Optional. It keeps this host's look-ahead to its own share.
        for row, path in zip(share, paths, strict=True):
            print(row["suffix"], len(path.read_bytes()))


if __name__ == "__main__":
    main(*sys.argv[1:])
