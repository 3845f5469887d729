#!/bin/bash
# Usage: cluster.sh TOOLS COMMAND...
# Runs the command beside a Kubernetes cluster of one node, which ends with it. TOOLS is what the Makefile installs.
#
# All of it lives in private namespaces: no route leads out, and the host's sysctls and cgroups are read-only.
# The node has namespaces of its own within those, and boots again whenever its first process is killed.
set -euo pipefail

work=/var/lib/cluster
address=10.200.0.1

main() {
    [ "$(id -u)" = 0 ] || { echo "kubelet needs root: sudo make test-kubernetes" >&2; exit 1; }
    local tools
    tools=$(realpath "$1")
    exec timeout -s KILL 600 env -i "PATH=$tools/bin:$tools/debian/usr/bin:$tools/debian/usr/sbin:$PATH" \
        unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc bash "$0" --cluster "$tools" "${@:2}"
}

cluster() {
    hostname lab
    ip link set lo up
    ip link add name lab0 type veth peer name lab1
    ip address add $address/32 dev lab0
    ip link set dev lab0 up
    ip link set dev lab1 up
    # A new namespace starts with copies of the host's FUSE mounts, which would keep their daemons alive.
    awk '$3 ~ /^fuse\./ { print $2 }' /proc/mounts | xargs -r -n1 umount -lc ||
        [ -z "$(grep ' fuse\.' /proc/mounts)" ] # The host may have removed one meanwhile.
    for folder in /var/lib /var/log /usr/libexec; do mount -t tmpfs none $folder; done
    protect_host

    export HOME=$work KUBECONFIG=$work/kubeconfig AWS_EC2_METADATA_DISABLED=true
    mkdir -p $work
    cp -r "$(dirname "$0")"/node/* $work
    (cd $work && make_image "$1" && start_control_plane)
    while true; do
        unshare --mount --pid --fork --kill-child --mount-proc bash "$0" --node || true
    done &>$work/node.log &
    await kubectl wait --for=condition=Ready node/lab --timeout=1s
    "${@:2}"
}

node() {
    protect_host # Again, since /proc is new.
    mount --make-rshared /
    cd $work
    containerd --config containerd.toml &>>containerd.log &
    await ctr version
    ctr --namespace k8s.io images import image.tar
    await kubectl get --raw /readyz
    kubelet --config kubelet.yaml --kubeconfig kubeconfig --cert-dir kubelet-certs --node-ip $address &>>kubelet.log &
    wait
}

protect_host() {
    mount -t tmpfs none /run
    mount --bind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys
    # kubelet would set these for the whole machine, so it gets plain files that hold the values it wants.
    for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
        local file=/run/${setting//[\/=]/_}
        echo "${setting#*=}" >"$file"
        mount --bind "$file" "/proc/sys/${setting%=*}"
    done
    awk '$3 ~ /^cgroup/ { print $2 }' /proc/mounts | xargs -r -n1 mount -o remount,bind,ro
}

# No registry can be reached, so the one image, localhost/box:1, is put together here.
make_image() {
    mkdir box
    mkdir -m 1777 tmp
    cp "$(find "$1/debian" -path '*bin/busybox' -type f)" box/
    for name in sh sleep cat ls touch; do ln -s busybox box/$name; done
    tar -cf layer.tar box tmp
    echo '[{"Config": "config.json", "RepoTags": ["localhost/box:1"], "Layers": ["layer.tar"]}]' >manifest.json
    cat >config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/box"], "Cmd": ["/box/sleep", "9999"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c1-64)"]}}
END
    tar -cf image.tar layer.tar config.json manifest.json
}

start_control_plane() {
    openssl genrsa -out accounts.key 2048 2>/dev/null
    echo 'dummy,admin,1,system:masters' >tokens.csv
    local clients=http://127.0.0.1:2379 peers=http://127.0.0.1:2380
    etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls $clients --advertise-client-urls $clients \
        --listen-peer-urls $peers --initial-advertise-peer-urls $peers --initial-cluster default=$peers &>etcd.log &
    kube-apiserver --etcd-servers $clients --bind-address 127.0.0.1 --advertise-address $address --cert-dir certs \
        --token-auth-file tokens.csv --service-account-key-file accounts.key \
        --service-account-signing-key-file accounts.key --service-account-issuer https://127.0.0.1:6443 \
        --service-cluster-ip-range 10.201.0.0/24 --allow-privileged \
        --kubelet-preferred-address-types InternalIP &>apiserver.log &
    await kubectl get --raw /readyz
    for program in kube-controller-manager kube-scheduler; do
        $program --kubeconfig kubeconfig --leader-elect=false --secure-port 0 &>$program.log &
    done
}

await() {
    for _ in $(seq 240); do
        "$@" &>/dev/null && return
        sleep 0.25
    done
    echo "Gave up: $*" >&2
    exit 1
}

# Only the first process of new namespaces may run the inner stages.
case $$:$1 in
    1:--cluster) cluster "${@:2}" ;;
    1:--node) node ;;
    *) main "$@" ;;
esac
