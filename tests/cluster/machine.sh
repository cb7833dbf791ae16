#!/usr/bin/env bash
# What both nodes of ./local do. Each sets `name`, `home`, `address`, `address6`, `pods` and `pods6` before it reads this.
# shellcheck disable=SC2154

runtime=unix:///run/containerd/containerd.sock
# Not the usual one, so that nothing comes to rely on that.
domain=cluster.test

await() {
  for _ in {1..480}; do
    "$@" &>/dev/null && return
    sleep 0.25
  done
  echo "timed out waiting for: $* (logs are in $home/log)" >&2
  return 1
}

start() { "$@" &>>"$home/log/$1.log" & }

prepare_machine() {
  hostname "$name"
  mount --make-rprivate /
  mount --make-rshared /
  mount -t tmpfs none /run
  for path in /var/lib/{kubelet,containerd,cni} /var/log/{pods,containers}; do
    mkdir -p "$path" "$home$path"
    mount --bind "$home$path" "$path"
  done
  sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0
  ip link set lo up
}

start_runtime() {
  mkdir -p "$home/cni"
  cat >"$home/cni/pods.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "ranges": [[{"subnet": "$pods"}], [{"subnet": "$pods6"}]]}}]}
JSON
  # This setting and KubeletInUserNamespace are for a root that lacks CAP_SYS_RESOURCE.
  cat >"$home/containerd.toml" <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
disable_apparmor = true
sandbox_image = "localhost/pause:1"
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$home/cni" }
TOML
  start containerd --config "$home/containerd.toml"
  await ctr version
  printf '#!/bin/sh\ntrap exit TERM\nsleep 2147483647 & wait\n' >/run/pause
  chmod +x /run/pause
  "$(dirname "$0")/image" localhost/pause:1 /run/pause | ctr --namespace k8s.io images import -
}

# Arguments go to the kubelet.
start_agents() {
  cat >"$home/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: $runtime
authentication: {x509: {clientCAFile: $STATE/pki/ca.crt}}
featureGates: {KubeletInUserNamespace: true}
clusterDNS: [10.200.0.1]
clusterDomain: $domain
resolvConf: ""
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
nodeLeaseDurationSeconds: 12
YAML
  start kubelet --config "$home/kubelet.yaml" --kubeconfig "$home/kubelet.conf" --node-ip "$address,$address6" "$@"
  start kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.244.0.0/15,fd00:244::/31 --conntrack-max-per-core 0
}

# A first process also reaps the orphans.
stay() { while sleep 1; do wait || true; done; }
