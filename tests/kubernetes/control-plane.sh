#!/usr/bin/env bash
# A throw-away Kubernetes control plane (etcd + kube-apiserver, no kubelet) on 127.0.0.1.
#
#   control-plane.sh up DIR [--scheduler] [--controller-manager] [--no-node-taint]
#   control-plane.sh restart DIR    stops the API server, and starts it again on the same port
#   control-plane.sh down DIR
#
# `up` writes DIR/kubeconfig (cluster admin), DIR/kubeconfig-scheduler (the chart's service account,
# with no rights until the chart is installed), DIR/kubeconfig-alice (user "alice", group "team-a", no rights),
# DIR/env (source it: KUBECONFIG, APISERVER, KUBECTL) and DIR/*.log. Data in DIR survives `down`.
#
#   --scheduler           also run kube-scheduler (client QPS 5000)
#   --controller-manager  also run kube-controller-manager, without the node-lifecycle controllers
#   --no-node-taint       turn off the admission plugin that taints each new Node not-ready
#
# Environment: that of programs.sh, ETCD_BIN (use this etcd),
# CONTROLLERS (the --controllers value), APISERVER_ARGS and ETCD_ARGS (extra flags).
# Needs Linux, bash, curl and openssl.
set -euo pipefail

die() { echo "control-plane: $*" >&2; exit 1; }
[[ $# -ge 2 ]] || die "usage: $0 up|restart|down DIR [--scheduler] [--controller-manager] [--no-node-taint]"
action=$1 dir=$2 programs_script=$(dirname "$0")/programs.sh
shift 2
programs=(kube-scheduler kube-controller-manager kube-apiserver etcd) # in stopping order

# Start time of a live process. Kept beside the pid, so that a reused pid is never signalled.
born() { awk '{ sub(/.*\) /, ""); if ($1 != "Z") print $20 }' "/proc/$1/stat" 2>/dev/null || true; }

running() {
  local pid since
  [[ -f $dir/$1.pid ]] && read -r pid since <"$dir/$1.pid" && [[ -n $since && $(born "$pid") == "$since" ]]
}

down() { stop "${programs[@]}"; }

stop() {
  local name pid
  for name; do
    if running "$name"; then
      read -r pid _ <"$dir/$name.pid"
      kill "$pid" || true
      for _ in {1..100}; do running "$name" || break; sleep 0.1; done
      if running "$name"; then kill -KILL "$pid" || true; fi
    fi
    rm -f "$dir/$name.pid"
  done
}

start() {
  local name=$1
  shift
  printf '%s\0' "$@" >"$dir/$name.command"
  (
    # Drop inherited descriptors: a server must not keep the caller's lock or pipe open.
    for fd in "/proc/$BASHPID/fd/"*; do
      fd=${fd##*/}
      if ((fd > 2)); then exec {fd}>&-; fi
    done
    exec "$@"
  ) </dev/null >"$dir/$name.log" 2>&1 &
  echo "$! $(born $!)" >"$dir/$name.pid"
}

get() { curl -fsS --noproxy '*' --max-time 2 --cacert "$dir/ca.crt" -H "Authorization: Bearer $admin" "$@"; }

await() { # await PROGRAM URL
  local deadline=$((SECONDS + 120))
  until get "$2" >/dev/null 2>&1; do
    if ! running "$1" || ((SECONDS > deadline)); then
      tail -n 15 "$dir/$1.log" >&2
      die "$1 did not become ready; see $dir/$1.log"
    fi
    sleep 0.1
  done
}

taken=" "
free_port() { # free_port VARIABLE; stays under the ephemeral range and connects to nothing
  local port
  for _ in {1..200}; do
    port=$((20000 + RANDOM % 10000))
    if [[ $taken != *" $port "* ]] && ! grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; then
      taken+="$port "
      printf -v "$1" %s "$port"
      return
    fi
  done
  die "no free port"
}

credentials() {
  local ec=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365)
  # A CA and a separate leaf, because rustls refuses a CA certificate used as the server's own.
  openssl req -x509 "${ec[@]}" -subj /CN=test-ca -addext keyUsage=critical,keyCertSign \
    -keyout "$dir/ca.key" -out "$dir/ca.crt"
  openssl req -x509 "${ec[@]}" -subj /CN=127.0.0.1 -CA "$dir/ca.crt" -CAkey "$dir/ca.key" \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1 \
    -keyout "$dir/tls.key" -out "$dir/tls.crt"
  openssl ecparam -name prime256v1 -genkey -noout -out "$dir/sa.key"
  local user # NAME,UID,GROUPS. The tests ask for a token by its uid.
  for user in admin,admin,system:masters system:kube-scheduler,system:kube-scheduler alice,alice,team-a \
    system:serviceaccount:allotter:allotter,test-scheduler,system:serviceaccounts; do
    echo "$(openssl rand -hex 16),$user"
  done >"$dir/tokens.csv"
}

token() { awk -F, -v user="$1" '$3 == user { print $1 }' "$dir/tokens.csv"; }

kubeconfig() { # kubeconfig FILE USER [NAMESPACE]
  cat >"$dir/$1" <<EOF
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "$server", certificate-authority-data: "$(openssl base64 -A <"$dir/ca.crt")"}}]
users: [{name: test, user: {token: "$(token "$2")"}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: ${3:-default}}}]
EOF
}

up() {
  local scheduler='' manager='' admission=() flag name
  for flag; do
    case $flag in
      --scheduler) scheduler=1 ;;
      --controller-manager) manager=1 ;;
      --no-node-taint) admission=(--disable-admission-plugins=TaintNodesByCondition) ;;
      *) die "unknown flag $flag" ;;
    esac
  done
  for name in "${programs[@]}"; do
    if running "$name"; then die "$name is already running in $dir"; fi
  done

  local bin helm
  bin=$("$programs_script" kubernetes)
  helm=$("$programs_script" helm)/helm

  umask 077
  mkdir -p "$dir"
  dir=$(cd "$dir" && pwd)
  trap down EXIT # a failed start leaves nothing running
  [[ -s $dir/tokens.csv ]] || credentials 2>"$dir/openssl.log"
  admin=$(token admin)
  local client_port peer_port api_port scheduler_port manager_port
  for name in client_port peer_port api_port scheduler_port manager_port; do free_port "$name"; done
  local etcd=http://127.0.0.1:$client_port peer=http://127.0.0.1:$peer_port
  local serving=(--bind-address=127.0.0.1 --tls-cert-file="$dir/tls.crt" --tls-private-key-file="$dir/tls.key")
  server=https://127.0.0.1:$api_port
  kubeconfig kubeconfig admin
  kubeconfig kubeconfig-kube-scheduler system:kube-scheduler
  kubeconfig kubeconfig-scheduler test-scheduler allotter
  kubeconfig kubeconfig-alice alice
  echo "$server" >"$dir/url"
  ln -sf "$bin/kubectl" "$helm" "$dir"
  printf 'export KUBECONFIG=%q APISERVER=%q KUBECTL=%q\n' "$dir/kubeconfig" "$server" "$bin/kubectl" >"$dir/env"

  # shellcheck disable=SC2086 # the extra flags are meant to be split
  start etcd "${ETCD_BIN:-$bin/etcd}" --name=test --data-dir="$dir/etcd" \
    --listen-client-urls="$etcd" --advertise-client-urls="$etcd" --listen-peer-urls="$peer" \
    --initial-advertise-peer-urls="$peer" --initial-cluster="test=$peer" ${ETCD_ARGS:-}
  await etcd "$etcd/health"

  # No endpoint reconciler: it would publish the advertised address, and loopback is not allowed there.
  # shellcheck disable=SC2086
  start kube-apiserver "$bin/kube-apiserver" "${serving[@]}" --secure-port="$api_port" \
    --advertise-address=127.0.0.1 --external-hostname=127.0.0.1 --endpoint-reconciler-type=none \
    --etcd-servers="$etcd" --service-cluster-ip-range=10.96.0.0/16 \
    --token-auth-file="$dir/tokens.csv" --anonymous-auth=false --authorization-mode=RBAC \
    --service-account-issuer="$server" --service-account-key-file="$dir/sa.key" \
    --service-account-signing-key-file="$dir/sa.key" --shutdown-watch-termination-grace-period=1s \
    "${admission[@]}" ${APISERVER_ARGS:-}
  await kube-apiserver "$server/readyz"
  await kube-apiserver "$server/api/v1/namespaces/default"

  # Pods are refused until their namespace has this account; normally a controller makes it.
  local accounts=$server/api/v1/namespaces/default/serviceaccounts
  get "$accounts/default" >/dev/null 2>&1 ||
    get "$accounts" -H 'Content-Type: application/json' -d '{"metadata":{"name":"default"}}' >/dev/null

  if [[ $manager ]]; then
    # With no kubelet heartbeats, the node-lifecycle controllers would taint every node and evict its pods.
    start kube-controller-manager "$bin/kube-controller-manager" "${serving[@]}" --secure-port="$manager_port" \
      --kubeconfig="$dir/kubeconfig" --authentication-kubeconfig="$dir/kubeconfig" --authentication-skip-lookup \
      --authorization-kubeconfig="$dir/kubeconfig" --leader-elect=false --kube-api-qps=500 --kube-api-burst=1000 \
      --controllers="${CONTROLLERS:-*,-node-lifecycle-controller,-taint-eviction-controller}" \
      --service-account-private-key-file="$dir/sa.key" --root-ca-file="$dir/ca.crt" \
      --flex-volume-plugin-dir="$dir/flex"
    await kube-controller-manager "https://127.0.0.1:$manager_port/healthz"
    await kube-controller-manager "$server/api/v1/namespaces/kube-system/serviceaccounts/default"
  fi
  if [[ $scheduler ]]; then
    cat >"$dir/kube-scheduler.yaml" <<EOF
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: "$dir/kubeconfig-kube-scheduler", qps: 5000, burst: 10000}
leaderElection: {leaderElect: false}
EOF
    start kube-scheduler "$bin/kube-scheduler" "${serving[@]}" --secure-port="$scheduler_port" \
      --config="$dir/kube-scheduler.yaml" --authentication-kubeconfig="$dir/kubeconfig-kube-scheduler" \
      --authentication-skip-lookup --authorization-kubeconfig="$dir/kubeconfig-kube-scheduler"
    await kube-scheduler "https://127.0.0.1:$scheduler_port/readyz"
  fi
  trap - EXIT
  echo "$dir/kubeconfig"
}

restart() {
  local command
  mapfile -d '' command <"$dir/kube-apiserver.command"
  admin=$(token admin)
  stop kube-apiserver
  start kube-apiserver "${command[@]}"
  await kube-apiserver "$(<"$dir/url")/readyz"
}

case $action in
  up) up "$@" ;;
  restart) restart ;;
  down) down ;;
  *) die "unknown action $action" ;;
esac
