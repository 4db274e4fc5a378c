# Writes a node's small files to standard output as tar archives, and everything else to standard error in sections.
# The arguments are the folders of volumes, and nodeVariables has k3s's paths. It uses only programs that both kinds of node have.
exec 3>&1 1>&2 2>/dev/null
section() { echo "k3repro section $1"; }

files() {
  find /etc /usr/local /opt /srv /root /home /var/spool/cron /var/backups $subnet_env \
    $manifests $snapshots $token $tls/*ca.crt $k3s/server/cred/encryption-config.json $k3s/agent/etc $images \
    \( -path /opt/k3s -o -path /usr/local/lib/k3repro -o -name .cache -o -name .ansible -o -path '*/.kube/cache' \) -prune \
    -o \( -type f -o -type l \) "$@"
}

section volumes
for folder in $storage/* $snapshots "$@"; do
  [ -d "$folder" ] || continue
  [ "$(cat "$folder/k3repro-planted.db")" != planted ] || echo "planted $folder"
  [ -z "$(find "$folder/" -type f ! -name k3repro-planted.db | head -n 1)" ] || echo "data $folder"
done
section large
files -size +255 -exec ls -ln {} +
section iptables
iptables-save
section ip6tables
ip6tables-save
section nft
nft -s list ruleset
section units
[ ! -d /run/systemd/system ] || systemctl list-units --type=service,timer,socket --state=active --plain --no-legend
section sysctls
(cd /proc/sys && grep -H . net/core/* net/ipv4/* net/bridge/* net/netfilter/* net/ipv[46]/conf/all/* net/ipv[46]/conf/default/* net/ipv4/conf/eth0/*)
section links
ip -o link
section addresses
ip -o -4 address
section routes
ip -o -4 route show table all
section routing
ip -4 rule
for link in eth0 $vxlan; do
  section "offloads $link"
  ethtool -k $link
done
for protocol in tcp udp; do
  section $protocol
  cat /proc/net/$protocol /proc/net/${protocol}6
done

# If a file is deleted meanwhile, tar fails but still writes the others.
files -size -256 -exec tar -cf - {} + >&3
section end
