# Tar shards that are each read from start to end, as WebDataset does.
#
#   s3mountfs mount --config configs/webdataset.yaml
#   wds.WebDataset(os.path.expanduser("~/data/shards/train-{0000..0127}.tar"))
mounts:
  shards:
    source: s3://${BUCKET}/shards
    mountpoint: ~/data/shards

    # The pattern names the shards, so no LIST permission is needed. Keep it in quotes.
    manifest: "train-{0000..0127}.tar"

    # For data that is read only once, writing it to disk gains nothing. Remove this for several epochs.
    cache-size: 0

    # Shared by the read-ahead of all open shards.
    memory-limit: 2GiB
