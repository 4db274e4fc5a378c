#!/bin/sh
# A host node's first process, in the place of k3d's entrypoint. Its arguments are those of k3s.
set -e
[ $$ = 1 ] || { echo "This runs only as a container's first process." && exit 1; }
lib=/usr/local/lib/k3repro
mkdir /run/k3repro
/bin/k3d-entrypoint-dns.sh
/bin/k3d-entrypoint-tmp.sh
$lib/fence
mount --make-rshared /
[ -s /etc/machine-id ] || systemd-id128 new >/etc/machine-id
# Scripts expect the hostname to be the node's name. Docker sets it to the container's name at each boot.
umount /etc/hostname
[ -s /etc/hostname ] || hostname | cut -d- -f4- >/etc/hostname
echo "$(hostname --ip-address | cut -d' ' -f1) $(cat /etc/hostname)" >>/etc/hosts
hostname --file /etc/hostname
printf '%s\0' "$@" >/run/k3repro/arguments

# systemd closes the container's output, so another process holds it open.
mkfifo /run/k3repro/log
cat 0<>/run/k3repro/log &

# Without SYSTEMD_PROC_CMDLINE, systemd would read the kernel command line of the engine's machine.
exec unshare --cgroup $lib/confine env -i container=docker SYSTEMD_PROC_CMDLINE= /sbin/init
