# The host's own tools come first, then those that k3s and RKE2 bring.
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin:/bin/aux:/var/lib/rancher/k3s/data/current/bin:/var/lib/rancher/k3s/data/current/bin/aux
LC_ALL=C
export PATH LC_ALL
set +e
user=$(id -u)

has() { command -v "$1" >/dev/null; }
installed() { has "$1" || { echo "$1 is not installed"; return 127; }; }

# Others cannot tell a folder that is closed to them from an empty one.
as_root() { [ "$user" = 0 ] || { echo "only root can read it"; return 1; }; }

list() { for path; do [ ! -e "$path" ] || echo "$path"; done; }

# over PROGRAM FILE... runs awk on those of the files that exist.
over() {
	program=$1
	shift
	for path; do
		shift
		[ ! -f "$path" ] || set -- "$@" "$path"
	done
	[ $# = 0 ] || awk "$program" "$@"
}

# The backends are called by name, since k3s's plain iptables-save rewrites its own links at first use.
save_iptables() {
	if has xtables-nft-multi; then
		xtables-nft-multi iptables-save -c
	else
		installed iptables-save && iptables-save -c
	fi
}

save_legacy_iptables() {
	tables=
	[ ! -e /proc/net/ip_tables_names ] || { as_root && read -r tables </proc/net/ip_tables_names || [ "$user" = 0 ]; } || return
	# With no second backend, save_iptables has shown these tables.
	if [ -n "$tables" ] && has xtables-nft-multi; then
		installed xtables-legacy-multi && xtables-legacy-multi iptables-save -c
	fi
}

show_offloads() {
	for path in /sys/class/net/*; do
		case ${path##*/} in
		lo | veth* | cali* | lxc* | bonding_masters) ;;
		*) ethtool -k "${path##*/}" || return ;;
		esac
	done
}

list_daemons() {
	for path in /proc/[0-9]*/comm; do
		{ read -r program <"$path"; } 2>/dev/null || continue
		case $program in
		NetworkManager | systemd-network | connmand | dhcpcd | dhclient | udhcpc | wickedd | firewalld | nm-cloud-setup | systemd-resolve) echo "$program" ;;
		esac
	done
}

# There is no --since: together with it, --lines gives the oldest lines before systemd 254.
show_journal() {
	if has journalctl; then
		journal=$(journalctl --no-pager --quiet --output short-iso --lines 20000 \
			--unit 'k3s*' --unit 'rke2*' --unit kubelet --unit containerd --unit rancher-system-agent) || return
	elif [ -f /var/log/k3s.log ] || [ -f /var/log/k3s-agent.log ]; then
		journal=$(for path in /var/log/k3s.log /var/log/k3s-agent.log; do [ ! -f "$path" ] || tail -n 20000 "$path"; done) || return
	else
		installed journalctl
		return
	fi
	printf '%s\n' "$journal" | mask_log
}

as_sysctl='FILENAME !~ /\/(veth|cali|lxc)/ {
	count = split(substr(FILENAME, 11), part, "/")
	name = part[1]
	for (i = 2; i <= count; i++) { gsub(/\./, "/", part[i]); name = name "." part[i] }
	print name " = " $0
}'

# Some plugins keep credentials in their files, so only names leave the node.
cni_names='FNR == 1 { print "file " FILENAME }
{
	while (match($0, /"(name|type|cniVersion)"[ \t]*:[ \t]*"[A-Za-z0-9._-]*"/)) {
		split(substr($0, RSTART, RLENGTH), part, "\"")
		print part[2], part[4]
		$0 = substr($0, RSTART + RLENGTH)
	}
}'

resolver_lines='FNR == 1 { print "file " FILENAME }
/^[ \t]*(nameserver|search|domain|options)[ \t]/'

# A file may hold a key after its certificate.
first_certificate='FNR == 1 { inside = 0; done = 0; text = "" }
/^-----END CERTIFICATE/ && inside { print FILENAME, text; inside = 0; done = 1 }
inside { text = text $1 }
/^-----BEGIN CERTIFICATE/ && !done { inside = 1 }'

# Only the values of known harmless keys leave the node.
masked_values='
BEGIN {
	harmless = "^(cluster-(cidr|dns|domain|init)|service-(cidr|node-port-range|cluster-ip-range)|flannel-[a-z0-9-]+|cni|disable[a-z-]*|" \
		"node-(name|ip|external-ip|cidr-mask-size[a-z0-9-]*)|allocate-node-cidrs|max-pods|advertise-(address|port)|bind-address|server|" \
		"tls-san|https-listen-port|resolv-conf|data-dir|egress-selector-mode|proxy-mode|prefer-bundled-bin|snapshotter|with-node-id)$"
}
function plain(text) {
	sub(/[ \t]+#.*/, "", text)
	gsub(/^[][ \t"\047]+|[][ \t\r"\047]+$/, "", text)
	return text
}
function shown(name, value) {
	return name ~ harmless && value ~ /^[]A-Za-z0-9 ,.:_\/"\047[-]*$/ ? value : "********"
}
function item(value, name) {
	value = plain(value)
	if (key !~ /-arg$/) return shown(key, value)
	sub(/^--/, "", value)
	if (!match(value, /^[a-z0-9-]+=/)) return "********"
	name = substr(value, 1, RLENGTH - 1)
	return name "=" shown(name, substr(value, RLENGTH + 1))
}'

# Lines that are neither a key nor an item are left out.
masked_config=$masked_values'
# Rancher writes its drop-in as JSON. depth is 1 in the outer object, and 2 in the list or object of one of its keys.
function json_token(token) {
	if (token == "{" || token == "[") {
		if (++depth == 2 && key != "") print key (token == "[" ? ":" : ": ********")
		if (depth == 2 && token == "{") key = ""
	} else if (token == "}" || token == "]") {
		depth--
	} else if (token == ":" || token == ",") {
		if (depth == 1) in_value = token == ":"
	} else if (depth == 1 && !in_value) {
		key = token ~ /^"[a-z][a-z0-9-]*\+?"$/ ? token : ""
		gsub(/["+]/, "", key)
	} else if (key != "" && token != "null") {
		if (depth == 1) print key ": " item(token)
		if (depth == 2) print "  - " item(token)
	}
}
FNR == 1 { key = ""; format = ""; depth = 0; in_value = 0; print "# " FILENAME }
format == "" && !/^[ \t\r]*(#|---|$)/ { format = /^[ \t]*[{]/ ? "json" : "yaml" }
format == "json" {
	while (match($0, /^[ \t]*("([^"\\]|\\.)*"|[][{}:,]|true|false|null|-?[0-9][0-9.]*)/)) {
		token = substr($0, 1, RLENGTH)
		$0 = substr($0, RLENGTH + 1)
		sub(/^[ \t]+/, "", token)
		json_token(token)
	}
	if (/^[ \t\r]*(#|$)/) next
	print "line " FNR " of " FILENAME " is not JSON"
	exit 1
}
/^"?[a-z][a-z0-9-]*\+?"?:([ \t\r]|$)/ {
	key = $0
	sub(/\+?"?:.*/, "", key)
	sub(/^"/, "", key)
	value = substr($0, index($0, ":") + 1)
	if (value ~ /^[ \t]*\[/) {
		print key ":"
		count = split(value, part, ",")
		for (i = 1; i <= count; i++) if (plain(part[i]) != "") print "  - " item(part[i])
	} else if (plain(value) == "") {
		print key ":"
	} else {
		print key ": " item(value)
	}
	next
}
/^[^ \t#-]/ { key = "" }
key != "" && sub(/^[ \t]*-[ \t]+/, "") { print "  - " item($0) }'
