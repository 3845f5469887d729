# Checkpoints to resume from. Store them with `s3mountfs upload`, and find the newest with
# s3mountfs.latest_checkpoint().
#
#   s3mountfs mount --config configs/checkpoints.yaml
mounts:
  checkpoints:
    source: s3://${BUCKET}/runs
    mountpoint: ~/data/checkpoints
    metadata-ttl: 10  # what another machine replaces reads as its old bytes for this long
    prefetch: off     # loading one checkpoint says nothing about the next
    manifest: off     # an index would hide the checkpoints that came after it
