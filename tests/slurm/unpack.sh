#!/usr/bin/env bash
# Usage: tests/slurm/unpack.sh DIRECTORY
# Unpacks Debian's Slurm, MUNGE and MariaDB, with the libraries that this machine lacks, into DIRECTORY.
# They are not installed, so no service starts and no other test finds `sbatch` on its PATH.
set -euo pipefail
target=$1
[[ -d $target ]] && exit 0

wanted=(slurmctld slurmd slurmdbd slurm-client munge mariadb-server-core)
missing() {
    apt-get install --simulate --no-install-recommends "${wanted[@]}" | awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }'
}
download() {
    local needed
    needed=$(missing) || return
    # shellcheck disable=SC2086 # one word for each package
    (cd "$scratch" && apt-get download --quiet=2 -o APT::Sandbox::User="$(id -un)" "${wanted[@]}" $needed)
}

mkdir -p "$(dirname "$target")"
scratch=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
download || { apt-get update --quiet=2 && download; }
for package in "$scratch"/*.deb; do
    dpkg -x "$package" "$scratch/root"
done
# Installing would give the daemons their usual names.
for program in "$scratch"/root/usr/*bin/*-wlm; do
    ln -s "${program##*/}" "${program%-wlm}"
done
mv "$scratch/root" "$target"
