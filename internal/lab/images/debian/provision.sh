#!/bin/sh
# Turns a bare Debian 12 into a host node, or into the side host that runs Ansible.
# Usage: provision.sh download|install host|ansible
# Only the download needs a network. The firewalls' install scripts must not see the builder's.
set -eu
phase=$1 role=$2
export DEBIAN_FRONTEND=noninteractive

case $role in
host)
  packages='systemd systemd-sysv dbus sudo openssh-server python3 python3-apt ca-certificates curl wget jq procps psmisc
    iproute2 iputils-ping netcat-openbsd ethtool conntrack ipset iptables nftables ufw firewalld'
  ;;
ansible) packages='ansible openssh-client python3-netaddr python3-jmespath' ;;
esac

if [ "$phase" = download ]; then
  cat >/etc/dpkg/dpkg.cfg.d/k3repro <<'END'
force-unsafe-io
path-exclude=/usr/share/doc/*
path-exclude=/usr/share/man/*
path-exclude=/usr/share/locale/*
END
  apt-get update -qq
  exec apt-get install -qq -y --no-install-recommends --download-only $packages
fi

printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt-get install -qq -y --no-install-recommends $packages >/dev/null
# With no sources, apt confirms a package that is there and does not wait for a network.
rm -rf /usr/sbin/policy-rc.d /var/cache/apt/* /var/lib/apt/lists/* /etc/apt/sources.list /etc/apt/sources.list.d/*
[ "$role" = host ] || exit 0

# These would reach for the devices, modules, clock or console of the engine's machine.
for unit in systemd-udevd systemd-udev-trigger systemd-modules-load systemd-binfmt systemd-timesyncd systemd-random-seed \
  systemd-pstore systemd-remount-fs systemd-repart systemd-firstboot kmod-static-nodes modprobe@ \
  getty@ serial-getty@ console-getty getty-static e2scrub_reap; do
  systemctl mask --quiet "$unit.service"
done
systemctl mask --quiet getty.target systemd-journald-audit.socket proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount \
  sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount sys-fs-fuse-connections.mount dev-hugepages.mount \
  fstrim.timer e2scrub_all.timer apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer

# ufw's unit stays enabled, as on Debian. It loads nothing until `ufw enable`.
systemctl disable --quiet firewalld nftables

# With a session scope for each login, a shutdown can hang.
sed -i /pam_systemd/d /etc/pam.d/common-session
mkdir -p /etc/systemd/journald.conf.d /var/log/journal
printf '[Journal]\nReadKMsg=no\nAudit=\nRateLimitBurst=0\nSystemMaxUse=200M\n' >/etc/systemd/journald.conf.d/k3repro.conf
: >/etc/machine-id
