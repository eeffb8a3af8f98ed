#!/usr/bin/env bash
# container.sh ro|rw [SOURCE DESTINATION ro|rw]... -- COMMAND...: becomes the command, in a root of
# that mode with those mounts. The machine's /usr stands in for a base image.
# shellcheck source=tests/deploy/root.sh
source "$(dirname "$0")/root.sh"

make_root
read_only /usr "$root/usr"
mount -t tmpfs -o ro local "$root/usr/local"
mode=$1
shift
while [[ $1 != -- ]]; do
  mkdir -p "$root$2"
  mount --bind -o "$3" "$1" "$root$2"
  shift 3
done
shift
mount -o "remount,bind,$mode" "$root"
enter_root
ready
exec "$@"
