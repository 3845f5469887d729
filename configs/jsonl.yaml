# Rows that name files, such as {"image": "0001.jpg", "mask": "0001.png", "caption": "..."}.
#
#   s3mountfs mount --config configs/jsonl.yaml
mounts:
  captions:
    source: s3://${BUCKET}/captions
    mountpoint: ~/data/captions
    manifest:
      - s3://${BUCKET}/captions/train.jsonl
      - s3://${BUCKET}/captions/val.jsonl

    # FIELD=FOLDER: the field that names a file, and its folder, relative to the manifest.
    manifest-key:
      - image=images
      - mask=masks
