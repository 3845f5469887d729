defaults:
  endpoint-url: ${SAMPLE_ENDPOINT}
  region: us-east-1
  force-path-style: true
  signature-version: s3v4
  max-connections: 16
  retry-deadline: 1m
  cache-dir: ${SAMPLE_SCRATCH:-~/scratch}/cache
  cache-size: 8MiB
  memory-limit: 256M
  chunk-size: 128KiB
  prefetch: off
  workers: 1
  nodes: 2
  driver: kernel
  read-pattern: sequential

mounts:
  live:
    source: s3://bucket
    mountpoint: ~/live
    archives: yes
    archive-encoding: cp932
    metadata-ttl: indefinite
    file-mode: 0440
    dir-mode: 550
    log-file: live.log
  rows:
    source: s3://bucket
    mountpoint: ~/rows
    manifest: s3://bucket/rows.jsonl
    manifest-format: jsonl
    manifest-key: [file]
