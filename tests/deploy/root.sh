# shellcheck shell=bash
# Sourced by the first process of a sandbox. Whatever it mounts is in its own mount namespace.
set -euo pipefail

root=$SANDBOX/root
# Until another is mounted, /proc has the number by which the test knows this process.
read -r outer_pid _ </proc/self/stat
exec 9>"$SANDBOX/pid"

ready() {
  echo "$outer_pid" >&9
  exec 9>&-
}

read_only() { mount --bind -o ro "$1" "$2"; }

# An empty file system, with a /proc that cannot change the kernel and a /dev without hardware.
make_root() {
  local name
  mount -t tmpfs -o mode=755 root "$root"
  mkdir -p "$root"/{dev,etc,opt,proc,run,sys,usr,var}
  mkdir -m 1777 "$root"/{tmp,var/tmp}
  for name in bin lib lib64 sbin; do ln -s "usr/$name" "$root/$name"; done
  mount -t proc proc "$root/proc"
  read_only "$root/proc/sys" "$root/proc/sys"
  mount -t tmpfs -o mode=755 dev "$root/dev"
  mkdir -m 1777 "$root/dev/shm"
  for name in null zero full random urandom; do
    touch "$root/dev/$name"
    mount --bind "/dev/$name" "$root/dev/$name"
  done
  ln -s /proc/self/fd "$root/dev/fd"
}

# Afterwards nothing of the machine's own files can be reached, but what was mounted.
enter_root() {
  cd "$root"
  pivot_root . .
  umount --lazy .
  cd /
  hash -r
}
