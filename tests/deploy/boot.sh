#!/usr/bin/env bash
# boot.sh [SOURCE DESTINATION]...: becomes systemd, in a throwaway overlay of the machine's programs
# and settings that has none of its services, and with those read-only mounts.
# shellcheck source=tests/deploy/root.sh
source "$(dirname "$0")/root.sh"

make_root
mkdir "$SANDBOX/changes"
mount -t tmpfs changes "$SANDBOX/changes"
for folder in /usr /etc /var/lib/dpkg; do
  changes=$SANDBOX/changes/${folder##*/}
  mkdir -p "$changes"/{upper,work} "$root$folder"
  mount -t overlay -o "lowerdir=$folder,upperdir=$changes/upper,workdir=$changes/work" \
    overlay "$root$folder"
done
for folder in /usr/local /etc/systemd /etc/tmpfiles.d /etc/dpkg/dpkg.cfg.d; do
  mkdir -p "$root$folder"
  mount -t tmpfs -o mode=755 empty "$root$folder"
done
mount -t tmpfs -o mode=755 run "$root/run"
mount -t sysfs -o ro sys "$root/sys"
mount -t cgroup2 cgroup "$root/sys/fs/cgroup"
# PrivateDevices= needs terminals. The last is another /dev/zero, for it to hide.
mkdir "$root/dev/pts"
mount -t devpts -o newinstance pts "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"
mknod "$root/dev/tty" c 5 0
mknod "$root/dev/nvidiactl" c 1 5
while (($#)); do
  mkdir -p "$root$2"
  read_only "$1" "$root$2"
  shift 2
done
rm -rf "${root:?}"/usr/lib/{systemd/{system/*.wants,user/*.wants,*-generators},tmpfiles.d/*} \
  "${root:?}"/{usr/sbin/policy-rc.d,etc/machine-id,etc/peermap}
enter_root

mkdir -p /var/log /var/cache/ldconfig /etc/systemd/system
systemd-machine-id-setup
cat >/etc/systemd/system/default.target <<'END'
[Unit]
Wants=basic.target systemd-journald.service
After=basic.target systemd-journald.service
END
ip link set lo up
mount --make-rshared /
ready
exec setpriv \
  --bounding-set=-sys_module,-sys_time,-sys_rawio,-sys_boot,-syslog,-mac_admin,-audit_control \
  env -i container=peermap-test /usr/lib/systemd/systemd --log-target=journal
