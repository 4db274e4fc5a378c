#!/bin/sh
# A model of k3s-killall.sh. It stops k3s and every pod, and removes their mounts, devices and rules.
[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"

for unit in /etc/systemd/system/k3s*.service; do
  [ ! -s "$unit" ] || systemctl stop "${unit##*/}"
done
/usr/local/lib/k3repro/kill-pods

findmnt --raw --noheadings --output TARGET |
  grep -E '^(/run/k3s|/var/lib/kubelet/(pods|plugins)|/run/netns/cni-)' | sort -r | while read -r mount; do
  umount -f "$mount" && rm -rf "$mount"
done
for device in $(ip -brief link show master cni0 2>/dev/null | sed 's/[@ ].*//') cni0 flannel.1 flannel-v6.1 flannel-wg flannel-wg-v6 kube-ipvs0; do
  ip link delete "$device" 2>/dev/null
done
rm -rf /var/lib/cni
for tables in iptables ip6tables; do
  $tables-save | grep -vE 'KUBE-|CNI-' | grep -iv flannel | $tables-restore
done
