#!/bin/sh
# A model of k3s's installer, for the offline launcher. It takes the same variables and arguments,
# and leaves the same files. Like the installer, it rewrites the unit and its environment on every run.
set -euf
fail() { echo "installer: $*" >&2 && exit 1; }
[ "$(id -u)" = 0 ] || fail "it must run as root"
for name in INSTALL_K3S_COMMIT INSTALL_K3S_PR INSTALL_K3S_NAME; do
  [ -z "$(printenv $name)" ] || { /usr/local/lib/k3repro/untried feature "the installer's $name" && fail "$name is not modelled"; }
done

# INSTALL_K3S_EXEC is split into words by its quotes, and nothing else in it is special.
eval "set -- $(printf %s "${INSTALL_K3S_EXEC:-}" | sed 's/[][!#$%&()*;<=>?\\`{|}]/\\&/g' | tr '\n' ' ') \"\$@\""
case ${K3S_URL:-https://} in https://*) ;; *) fail "K3S_URL must begin with https://" ;; esac
case ${1:--} in
-*)
  role=server
  [ -z "${K3S_URL:-}" ] || role=agent
  [ $role = server ] || [ -n "${K3S_TOKEN:-}${K3S_TOKEN_FILE:-}" ] || fail "K3S_URL makes this an agent, which needs K3S_TOKEN or K3S_TOKEN_FILE"
  ;;
*) role=$1 && shift ;;
esac
name=k3s-$role
[ "$role" != server ] || name=k3s
bin=${INSTALL_K3S_BIN_DIR:-/usr/local/bin}
unit=${INSTALL_K3S_SYSTEMD_DIR:-/etc/systemd/system}/$name.service
installed() { cat "$bin/k3s" "$unit" "$unit.env" 2>/dev/null | sha256sum; }
before=$(installed)

case ${INSTALL_K3S_SKIP_DOWNLOAD:-} in
true | binary) [ -x "$bin/k3s" ] || fail "there is no $bin/k3s" ;;
*)
  channel=https://update.k3s.io/v1-release/channels/${INSTALL_K3S_CHANNEL:-stable}
  release=${INSTALL_K3S_VERSION:-$(curl -fsSLo /dev/null -w '%{url_effective}' "$channel" | sed 's|.*/||')}
  echo "Installing $release"
  curl -fsSLo "$bin/k3s.new" "https://github.com/k3s-io/k3s/releases/download/$release/k3s" || fail "the download failed"
  chmod 755 "$bin/k3s.new"
  mv "$bin/k3s.new" "$bin/k3s"
  ;;
esac

for link in kubectl crictl ctr; do
  case ${INSTALL_K3S_SYMLINK:-} in
  skip) ;;
  force) ln -sf k3s "$bin/$link" ;;
  *) command -v $link >/dev/null || ln -sf k3s "$bin/$link" ;;
  esac
done
install -m 755 /opt/k3s/first/killall.sh "$bin/k3s-killall.sh"
install -m 755 /opt/k3s/first/uninstall.sh "$bin/$name-uninstall.sh"

rm -f "/etc/systemd/system/multi-user.target.wants/$name.service" "$unit" "$unit.env"
(umask 077 && { export -p | sed 's/^export //' | grep -iE '^(K3S_|CONTAINERD_|(NO|HTTPS?)_PROXY)' || :; } >"$unit.env")
{
  cat <<END
[Unit]
Description=Lightweight Kubernetes
Wants=network-online.target
After=network-online.target

[Install]
WantedBy=multi-user.target

[Service]
Type=${INSTALL_K3S_TYPE:-notify}
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-/etc/sysconfig/%N
EnvironmentFile=-$unit.env
KillMode=process
Delegate=yes
LimitNOFILE=1048576
TasksMax=infinity
TimeoutStartSec=0
Restart=always
RestartSec=5s
ExecStart=$bin/k3s \\
    $role \\
END
  for argument; do printf "\t'%s' \\\\\n" "$(printf %s "$argument" | sed "s/'/'\\\\''/g")"; done
  echo
} >"$unit"

[ "${INSTALL_K3S_SKIP_ENABLE:-}" != true ] || exit 0
systemctl enable --quiet "$unit"
[ "${INSTALL_K3S_SKIP_START:-}" != true ] || exit 0
if [ "$(installed)" = "$before" ] && [ "${INSTALL_K3S_FORCE_RESTART:-}" != true ]; then
  echo "Nothing changed, so $name is not restarted"
else
  systemctl restart "$name"
fi
