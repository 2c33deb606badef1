#!/usr/bin/env bash
# Usage: images.sh DIR NAME...
# Builds images with no container engine or registry, and saves each as DIR/NAME.tar. Needs root, buildah and debootstrap.
#
#   base      localhost/base:test, a minimal Debian that sleeps. The others are built on it, so it is always made.
#   allotter  localhost/allotter:test, from the shipped Dockerfile and the program that ALLOTTER_BINARY names
#   spark     localhost/spark:test, from spark/Dockerfile
set -euo pipefail
here=$(dirname "$(realpath "$0")")
root=$(realpath "$here/../..")
out=$(realpath "$1")
shift
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

# The mount namespace takes buildah's mounts with it, even if a build is interrupted.
builder() { unshare --mount buildah --root "$work/storage" --runroot "$work/run" --storage-driver overlay "$@"; }

build() { # build NAME ARGUMENT...
  builder build --quiet --isolation chroot --pull-never --tag "localhost/$1:test" "${@:2}"
  builder push --quiet "localhost/$1:test" "docker-archive:$work/$1.tar:localhost/$1:test"
  mv "$work/$1.tar" "$out"
}

base() {
  local files=$root/target/live-cluster/bookworm.tar
  if [[ ! -f $files ]]; then
    unshare --mount debootstrap --variant=minbase bookworm "$work/debian" >/dev/null
    mkdir -p "${files%/*}"
    tar -C "$work/debian" --exclude='./dev/*' --exclude='*.deb' --exclude='./var/lib/apt/lists/*_*' \
      --exclude=./usr/share/{doc,locale,man} -cf "$files.part" .
    mv "$files.part" "$files"
  fi
  build base --file - "${files%/*}" <<END
FROM scratch
ADD ${files##*/} /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin
CMD ["sleep", "infinity"]
END
}

allotter() {
  mkdir "$work/program"
  install -s "$ALLOTTER_BINARY" "$work/program/allotter"
  build allotter --build-arg BASE=localhost/base:test --build-context "program=$work/program" \
    --file "$root/config/kubernetes/Dockerfile" "$root"
}

spark() {
  # pip runs outside the build, where it has this machine's settings and cache.
  python3 -m pip install --quiet --disable-pip-version-check --no-compile --target "$work/packages" \
    --requirement "$here/spark/requirements.txt"
  build spark --build-arg BASE=localhost/base:test --build-context "packages=$work/packages" "$here/spark"
}

base
for name; do
  case $name in
    base) ;;
    allotter) allotter ;;
    spark) spark ;;
    *) echo "images.sh: no image is called $name" >&2 && exit 2 ;;
  esac
done
