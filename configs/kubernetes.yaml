# The CSI driver. Build the Containerfile beside this file, put its name into both `image:` lines, and apply this.
# docs/kubernetes.md says how pods use it.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: s3mountfs
spec:
  volumeLifecycleModes: [Ephemeral, Persistent]
  attachRequired: false
  fsGroupPolicy: None  # or kubelet would try to change the owner of each file
  podInfoOnMount: true  # mounts and caches are kept apart by the namespace that this tells
  requiresRepublish: true  # brings renewed Secrets and tokens
  tokenRequests:
    - audience: sts.amazonaws.com
---
# Answers kubelet. It can be deleted or replaced at any time.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: s3mountfs-driver
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: s3mountfs-driver}
  template:
    metadata:
      labels: {app: s3mountfs-driver}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      containers:
        - name: driver
          image: example.com/s3mountfs:0.2.0
          args:
            - csi
            - --node-name=$(NODE_NAME)
            # - --node-credentials-for=NAMESPACE
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 10m, memory: 100Mi}
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: state, mountPath: /run/s3mountfs, mountPropagation: Bidirectional}
      volumes:
        - {name: kubelet, hostPath: {path: /var/lib/kubelet, type: Directory}}
        - {name: state, hostPath: {path: /run/s3mountfs, type: DirectoryOrCreate}}
---
# Runs the mounts. A pod that is deleted or upgraded stays Terminating until its last mount is unused.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: s3mountfs-mounter
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: s3mountfs-mounter}
  updateStrategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}  # with a surge, a successor does not wait for it
  template:
    metadata:
      labels: {app: s3mountfs-mounter}
    spec:
      terminationGracePeriodSeconds: 31536000  # a year
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      hostPID: true  # so that a mount can tell its readers apart, and sees when one is killed
      containers:
        - name: mounter
          image: example.com/s3mountfs:0.2.0
          args: [csi, mounter]
          env:
            - {name: S3MOUNTFS_CACHE_DIR, value: /var/lib/s3mountfs}
            # - {name: S3MOUNTFS_CACHE_SIZE, value: 500GiB}  # for the node; by default half of the free space
            - {name: S3MOUNTFS_MEMORY_LIMIT, value: 2GiB}  # for each mount
            - {name: S3MOUNTFS_WORKERS, value: "4"}  # for each mount
          securityContext: {privileged: true}
          resources:  # Give it no memory limit: at that, Kubernetes kills all of a container's processes.
            requests: {cpu: 100m, memory: 256Mi}  # small, as a successor preempts other pods to get this
          volumeMounts:
            - {name: state, mountPath: /run/s3mountfs, mountPropagation: Bidirectional}
            - {name: cache, mountPath: /var/lib/s3mountfs}
      volumes:
        - {name: state, hostPath: {path: /run/s3mountfs, type: DirectoryOrCreate}}
        - {name: cache, hostPath: {path: /var/lib/s3mountfs, type: DirectoryOrCreate}}  # best on a local SSD
