#!/usr/bin/env bash
# Usage: programs.sh kubernetes|helm
# Prints the directory that has those programs, after installing them from conda-forge if they are missing.
#
# Environment: K8S_CACHE (install directory), K8S_VERSION (1.34), HELM_VERSION (4).
set -euo pipefail
cache=${K8S_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/k8s-control-plane}
kubernetes=${K8S_VERSION:-1.34} helm=${HELM_VERSION:-4}

case ${1:-} in
  kubernetes)
    prefix=$cache/$kubernetes programs=(kube-apiserver kubectl etcd)
    packages=(kubernetes-{server,node,client}"=$kubernetes" etcd)
    ;;
  helm) prefix=$cache/helm-$helm programs=(helm) packages=("kubernetes-helm=$helm") ;;
  *) echo "usage: $0 kubernetes|helm" >&2 && exit 2 ;;
esac

for program in "${programs[@]}"; do
  if [[ -x $prefix/bin/$program ]]; then continue; fi
  if ! command -v micromamba >/dev/null; then
    echo "install micromamba, or put ${programs[*]} in $prefix/bin" >&2
    exit 1
  fi
  micromamba create -q -y -p "$prefix" -c conda-forge "${packages[@]}" >&2
done
echo "$prefix/bin"
