# Checkpoints to resume from. Store them with `s3mountfs upload`, and find the newest with
# s3mountfs.latest_checkpoint().
#
#   s3mountfs mount --config configs/checkpoints.yaml
mounts:
  checkpoints:
    source: s3://${BUCKET}/runs
    mountpoint: ~/data/checkpoints
    prefetch: off  # loading one checkpoint says nothing about the next
    manifest: off  # an index would leave later checkpoints out of listings
