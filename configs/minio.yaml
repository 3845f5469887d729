# MinIO, or any other store that speaks S3. The keys come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
#
#   s3mountfs mount --config configs/minio.yaml
mounts:
  minio:
    source: s3://${BUCKET}
    mountpoint: ~/data/minio
    endpoint-url: ${MINIO_URL:-http://127.0.0.1:9000}

    # For HTTPS with a private certificate authority:
    # ca-bundle: ~/.minio/certs/CAs/ca.pem

    # Go easy on a small server.
    max-connections: 32
