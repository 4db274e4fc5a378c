#!/bin/sh
# A model of k3s-uninstall.sh and k3s-agent-uninstall.sh. It removes k3s and all of its data, volumes included.
[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"
bin=$(dirname "$0")
name=$(basename "$0" -uninstall.sh)

"$bin/k3s-killall.sh"
systemctl disable --quiet "$name"
systemctl reset-failed "$name" 2>/dev/null
rm -f "/etc/systemd/system/$name.service" "/etc/systemd/system/$name.service.env" "$0"
systemctl daemon-reload
if ls /etc/systemd/system/k3s*.service >/dev/null 2>&1; then
  echo "Another k3s service is installed, so k3s's files stay"
  exit
fi

for link in kubectl crictl ctr; do
  [ ! -L "$bin/$link" ] || rm "$bin/$link"
done
rm -rf /etc/rancher/k3s /run/k3s /run/flannel /var/lib/rancher/k3s /var/lib/kubelet "$bin/k3s" "$bin/k3s-killall.sh"
