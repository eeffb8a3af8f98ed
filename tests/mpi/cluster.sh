#!/usr/bin/env bash
# cluster.sh COMMAND...: runs the command on the first of two nodes, which are namespaces that can
# reach only each other. Called as `ssh`, it runs a command on the second node.
set -euo pipefail

boot() {
  hostname "$1"
  ip link set lo up
  mount -t tmpfs none /dev/shm
  mount -t tmpfs none /run/local
  mkdir /run/local/gpu
  export TMPDIR=/run/local XDG_RUNTIME_DIR=/run/local FAKE_GPU_DIR=/run/local/gpu
}

if [[ $(basename "$0") == ssh ]]; then
  while [[ $1 == -* ]]; do shift; done
  export -f boot
  # Like the real one, it passes on next to none of the environment.
  unset LD_PRELOAD "${!PEERMAP_@}" "${!OMPI_MCA_mca_@}" "${!PMIX_MCA_@}"
  exec ip netns exec second unshare --uts --mount bash -c "boot second; ${*:2}"
fi

mount -t tmpfs none /run
mkdir /run/local /run/bin
ln -s "$(readlink -f "$0")" /run/bin/ssh
printf '127.0.0.1 localhost\n192.0.2.1 first\n192.0.2.2 second\n' >/run/hosts
mount --bind /run/hosts /etc/hosts
boot first
if [[ ${NODES:-1} == 2 ]]; then
  ip netns add second
  ip link add wire type veth peer name wire netns second
  ip address add 192.0.2.1/24 dev wire
  ip link set wire up
  ip -n second address add 192.0.2.2/24 dev wire
  ip -n second link set wire up
fi
PATH=/run/bin:$PATH "$@"
