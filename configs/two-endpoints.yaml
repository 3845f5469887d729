# Data on one store and checkpoints on another, each with its own credentials.
#
#   s3mountfs mount --config configs/two-endpoints.yaml
#   s3mountfs unmount --config configs/two-endpoints.yaml
defaults:
  # Both mounts share this folder and its limit.
  cache-dir: ${SCRATCH:-~/.cache}/s3mountfs
  cache-size: 500GiB

mounts:
  data:
    source: s3://${DATA_BUCKET}/train
    mountpoint: ~/data/train
    endpoint-url: ${DATA_ENDPOINT}
    profile: data  # a section of ~/.aws/credentials
    metadata-ttl: indefinite

  checkpoints:
    source: s3://${CHECKPOINT_BUCKET}/runs
    mountpoint: ~/data/checkpoints
    endpoint-url: ${CHECKPOINT_ENDPOINT}
    credentials-file: ~/.config/checkpoints.json  # {"aws_access_key_id": ..., "aws_secret_access_key": ...}
    prefetch: off  # loading one checkpoint says nothing about the next
