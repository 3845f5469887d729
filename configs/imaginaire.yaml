# A dataset described by imaginaire's all_filenames.json and metadata.json.
# It shows as TYPE/SEQUENCE/STEM.EXTENSION, and needs no LIST permission.
# With that permission every object shows, unless `manifest:` names all_filenames.json.
#
#   s3mountfs mount --config configs/imaginaire.yaml
defaults:
  metadata-ttl: indefinite
  # An existing boto3 credentials file of imaginaire's works as it is:
  # credentials-file: ~/credentials/s3.json

mounts:
  train:
    source: s3://${BUCKET}/cityscapes/train  # the folder that holds the two JSON files
    mountpoint: ~/data/cityscapes/train
  val:
    source: s3://${BUCKET}/cityscapes/val
    mountpoint: ~/data/cityscapes/val
