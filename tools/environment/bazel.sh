#!/usr/bin/env bash
# Runs the environment's Bazel, with a disk cache that all of this user's checkouts share.
set -euo pipefail

# The package's own wrapper splits arguments at spaces. Bazel starts only from this user root.
startup=(--output_user_root "$PEERMAP_DEV_ENV/share/bazel")
options=(--disk_cache="${PEERMAP_DEV_ENV%/*}/bazel")
if [[ -n ${PEERMAP_DEV_OUTPUT_BASE:-} ]]; then
  startup+=(--output_base "$PEERMAP_DEV_OUTPUT_BASE")
  options+=(--experimental_convenience_symlinks=ignore)
fi
while [[ ${1:-} == -* ]]; do
  startup+=("$1")
  shift
done
case ${1:-help} in
  build | test | run | coverage | info | aquery | cquery) ;;
  *) options=() ;;
esac
exec bazel-real "${startup[@]}" "${1:-help}" "${options[@]}" "${@:2}"
