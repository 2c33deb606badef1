#!/usr/bin/env bash
# A throw-away Kubernetes 1.34 cluster of two real nodes (kubelet, containerd, runc), with no registry.
#
#   cluster.sh up DIR IMAGE...      DIR must not exist. Each IMAGE is an archive from images.sh, and `base` is one of them.
#   cluster.sh exec DIR COMMAND...  runs a command inside the cluster's network, with kubectl and helm as its admin
#   cluster.sh down DIR             stops it and deletes DIR
#
# All of it lives in network, mount, pid and cgroup namespaces of its own, with no route out. There is no DNS or kube-proxy.
# DIR has the logs, and the files by which tests/kubernetes/cluster.py reaches a control plane.
# With NODE_MEMORY_MIB set, each node offers about that much memory, in place of all that the machine has.
# Needs root, cgroup v1, and the Debian packages that `run` lists.
set -euo pipefail
die() { echo "live-cluster: $*" >&2; exit 1; }
[[ $# -ge 2 ]] || die "usage: $0 up|exec|down DIR ..."
self=$(realpath "$0") dir=$(realpath -m "$2")
name=live-$(cksum <<<"$dir" | cut -d' ' -f1) # of the network namespace and the cgroups
api=10.96.0.1                                # the Service's address is the server's own
programs=$(dirname "$self")/../kubernetes/programs.sh
bin=$("$programs" kubernetes)
PATH=$bin:$PATH

await() { for _ in {1..300}; do "$@" &>/dev/null && return; sleep 1; done; die "gave up on: $*"; }

hierarchies() { findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS; }

descend() { # descend CHILD: moves this shell to a new cgroup beneath its own, in every hierarchy
  local mount type options own file
  while read -r mount type options; do
    own=$mount$(awk -F: -v options=",$options," -v type="$type" \
      '(type == "cgroup2" ? $2 == "" : index(options, "," $2 ",")) { print $3 }' /proc/self/cgroup)
    mkdir "$own/$1"
    echo "$own/$1" >>"$dir/$1.cgroups"
    for file in cpuset.cpus cpuset.mems; do
      if [[ -f $own/tasks && -f $own/$file ]]; then cat "$own/$file" >"$own/$1/$file"; fi
    done
    echo $$ >"$own/$1/cgroup.procs"
  done < <(hierarchies)
}

credentials() {
  local ec=(-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes) entry user token
  openssl req "${ec[@]}" -subj /CN=ca -keyout ca.key -out ca.crt
  openssl req "${ec[@]}" -subj /CN=api -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:$api,IP:127.0.0.1
  openssl ecparam -name prime256v1 -genkey -noout -out sa.key
  for entry in admin,admin,system:masters system:kube-{scheduler,controller-manager},,system:authenticated \
    system:node:node{1,2},,system:nodes; do
    user=${entry%%,*} token=$(openssl rand -hex 16)
    echo "$token,$entry" >>tokens.csv
    cat >"${user##*:}.conf" <<END
current-context: c
clusters: [{name: c, cluster: {server: "https://$api", certificate-authority: ca.crt}}]
users: [{name: c, user: {token: "$token"}}]
contexts: [{name: c, context: {cluster: c, user: c}}]
END
  done
}

node() { # node N: runs in new mount and cgroup namespaces
  local home=$dir/node$1 mounts mount type options setting file reserved=0
  mkdir -p "$home"/{run,var/lib,var/log,cni,sysctl}
  # The node sees its own cgroup as the root, and has its own /run and /var.
  mounts=$(hierarchies)
  while read -r mount type options; do umount "$mount" && mount -t "$type" -o "$options" none "$mount"; done <<<"$mounts"
  for mount in run var/lib var/log; do mount --bind "$home/$mount" "/$mount"; done
  # The kubelet writes these six settings. It gets copies, and the real ones are read-only.
  for mount in /proc/sys/{vm,kernel,fs}; do mount --bind -o ro "$mount" "$mount"; done
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
    cat "/proc/sys/$setting" >"$home/sysctl/${setting##*/}"
    mount --bind "$home/sysctl/${setting##*/}" "/proc/sys/$setting"
  done
  mount --make-rshared /

  echo '{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"ptp","ipam":{"type":"host-local",
    "subnet":"10.244.'"$1"'.0/24","routes":[{"dst":"0.0.0.0/0"}]}}]}' >"$home/cni/pods.conflist"
  cat >"$home/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/base:test"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$home/cni" }
END
  if [[ -n ${NODE_MEMORY_MIB:-} ]]; then # The kubelet keeps back 100Mi more, for `evictionHard`.
    reserved=$(($(awk '/^MemTotal:/ { print $2 }' /proc/meminfo) / 1024 - NODE_MEMORY_MIB - 100))
  fi
  cat >"$home/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 10.0.0.$1
healthzPort: 0
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupRoot: /
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
# Each node offers 2 cpu on any machine, and updates a mounted ConfigMap within seconds.
systemReserved: {cpu: "$(($(getconf _NPROCESSORS_ONLN) - 2))", memory: ${reserved}Mi}
syncFrequency: 3s
END
  containerd --config "$home/containerd.toml" &>"$dir/containerd$1.log" &
  await ctr version
  for file in "$dir"/images/*; do ctr -n k8s.io images import "$file"; done
  exec kubelet --config "$home/kubelet.yaml" --kubeconfig "$dir/node$1.conf" --hostname-override "node$1" --node-ip "10.0.0.$1"
}

cluster() { # the first process of the pid namespace: when it dies, all of the cluster does
  cd "$dir"
  etcd --data-dir etcd --unsafe-no-fsync &>etcd.log &
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address $api \
    --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16 --tls-cert-file tls.crt \
    --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode Node,RBAC \
    --enable-admission-plugins NodeRestriction --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://$api --service-account-key-file sa.key \
    --service-account-signing-key-file sa.key &>kube-apiserver.log &
  await kubectl --kubeconfig admin.conf get --raw /readyz
  kube-controller-manager --kubeconfig kube-controller-manager.conf --secure-port 0 --leader-elect=false \
    --use-service-account-credentials --service-account-private-key-file sa.key --root-ca-file ca.crt \
    --flex-volume-plugin-dir flex &>kube-controller-manager.log &
  kube-scheduler --kubeconfig kube-scheduler.conf --secure-port 0 --leader-elect=false &>kube-scheduler.log &
  for n in 1 2; do "$self" start-node "$dir" $n &>"kubelet$n.log" & done
  wait
}

up() {
  mkdir -m 700 "$dir" "$dir/images"
  touch "$dir/.live-cluster"
  local address helm
  realpath -z "$@" | xargs -0 ln -s -t "$dir/images"
  (cd "$dir" && credentials 2>openssl.log)
  helm=$("$programs" helm)/helm
  ln -s "$bin/kubectl" "$helm" "$dir"
  ln -s admin.conf "$dir/kubeconfig"
  echo "https://127.0.0.1:443" >"$dir/url"

  ip netns add "$name"
  ip -n "$name" link set lo up
  for address in $api 10.0.0.{1,2}; do ip -n "$name" address add "$address/32" dev lo; done
  setsid nsenter --net="/run/netns/$name" unshare --pid --fork --kill-child --mount-proc \
    "$self" cluster "$dir" </dev/null &>"$dir/cluster.log" &
  echo $! >"$dir/pid"
  await inside kubectl wait --timeout 1s --for condition=Ready node/node{1,2}
  await inside kubectl get serviceaccount default
}

inside() { KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/cache PATH=$dir:$PATH nsenter --net="/run/netns/$name" "$@"; }

down() {
  [[ -f $dir/.live-cluster ]] || die "up did not make $dir"
  local pid group
  if pid=$(cat "$dir/pid" 2>/dev/null) && grep -qsF "$dir" "/proc/$pid/cmdline"; then kill -KILL "$pid"; fi
  while read -r group; do
    if [[ -d $group ]]; then await find "$group" -depth -type d -delete; fi
  done < <(cat "$dir"/*.cgroups 2>/dev/null)
  if [[ -e /run/netns/$name ]]; then ip netns delete "$name"; fi
  rm -rf --one-file-system "$dir"
}

case $1 in
  up) up "${@:3}" ;;
  exec) inside "${@:3}" ;;
  down) down ;;
  cluster) cluster ;; # this and the next two are the script calling itself in new namespaces
  start-node) descend "$name-node$3"; exec unshare --mount --cgroup "$self" node "$dir" "$3" ;;
  node) node "$3" ;;
  *) die "unknown action $1" ;;
esac
