# A Kubernetes Job whose sidecar mounts the bucket. Needs native sidecars (Kubernetes 1.29 or later).
# Replace the images and the source, and put the AWS_* variables in the secret `s3-credentials`.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      shareProcessNamespace: true  # so that the mount can tell when a waiting reader has been killed
      initContainers:
        - name: make-mountpoint
          image: example.com/s3mountfs
          command: [mkdir, -p, /shared/data]
          volumeMounts:
            - {name: shared, mountPath: /shared}
        - name: s3mountfs
          image: example.com/s3mountfs  # built from the Containerfile beside this file
          restartPolicy: Always  # makes it a sidecar: it starts before the trainer and stops after it
          command: [s3mountfs, mount, "s3://bucket/imagenet", /shared/data, --foreground, --allow-other]
          env:
            - {name: S3MOUNTFS_CACHE_DIR, value: /cache/s3mountfs}
            - {name: S3MOUNTFS_CACHE_SIZE, value: 180GiB}
            - {name: S3MOUNTFS_METADATA_TTL, value: indefinite}
            - {name: S3MOUNTFS_WORKERS, value: "2"}  # the default follows a CPU limit, but not a request
            - {name: S3MOUNTFS_METRICS_PORT, value: "9400"}
            - {name: S3MOUNTFS_METRICS_ADDRESS, value: 0.0.0.0}
          envFrom:
            - secretRef: {name: s3-credentials}
          securityContext:
            privileged: true  # for /dev/fuse and Bidirectional propagation
          startupProbe:
            exec:
              command: [s3mountfs, stats, /shared/data, --json]
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}  # the default --memory-limit follows this
          volumeMounts:
            - {name: shared, mountPath: /shared, mountPropagation: Bidirectional}
            - {name: cache, mountPath: /cache}
      containers:
        - name: train
          image: example.com/train
          command: [python, train.py, --data, /shared/data]
          volumeMounts:
            - {name: shared, mountPath: /shared, mountPropagation: HostToContainer}
            - {name: shm, mountPath: /dev/shm}  # DataLoader workers pass their batches through it
      volumes:
        - {name: shared, emptyDir: {}}
        - {name: cache, emptyDir: {sizeLimit: 200Gi}}
        - {name: shm, emptyDir: {medium: Memory}}
