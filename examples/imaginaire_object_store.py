"""imaginaire's ObjectStoreDataset without its S3 client, retry loop and cache.

    python imaginaire_object_store.py s3://bucket/harbour credentials.json

The prefix holds all_filenames.json and metadata.json. The mount shows what they name, as
<type>/<sequence>/<stem>.<ext>, which is what imaginaire's own folder mode reads.
"""

import json
import sys

from PIL import Image

import s3mountfs


def main(source: str, login: str) -> None:
    with s3mountfs.mount(source, manifest=f"{source}/all_filenames.json", credentials_file=login) as root:
        for data_type, extension in json.loads((root / "metadata.json").read_text()).items():
            for path in sorted((root / data_type).rglob(f"*.{extension}")):
                with Image.open(path) as image:
                    print(path.relative_to(root), image.convert("RGB").size)


if __name__ == "__main__":
    main(*sys.argv[1:])
