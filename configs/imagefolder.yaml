# Training on one file per image, as torchvision's ImageFolder reads them.
#
#   s3mountfs run --config configs/imagefolder.yaml -- python train.py --data ~/data/imagenet
#
# Every flag of `s3mountfs mount` is a key here. Create the mountpoint first.
mounts:
  imagenet:
    source: s3://${BUCKET}/imagenet  # holds train/CLASS/*.JPEG and val/CLASS/*.JPEG
    mountpoint: ~/data/imagenet

    # With room for the dataset on a fast local disk, only the first epoch uses the network.
    # Without it, `run` still keeps the files that come next in memory.
    cache-dir: ${SCRATCH:-~/.cache}/s3mountfs
    cache-size: 200GiB

    # The dataset does not change, so list it once. `s3mountfs refresh` still works.
    metadata-ttl: indefinite
