// Package capture holds the one table of what is read from a node, the script that reads it, and the reader of its output.
package capture

import "github.com/k3repro/k3repro/pkg/evidence"

// row is one capture. Its commands may use the functions of the .sh files, and fail by their exit status.
type row struct {
	capture evidence.Capture
	// tool is the command that the output is read as.
	tool     string
	commands string
	// read is nil for output that users paste too, which the readers of text know.
	read func(*evidence.Host, []line)
	// mayBeElsewhere means that finding nothing proves nothing, since k3s's data folder can be moved.
	mayBeElsewhere bool
}

// table has the journal last, since it is large and the node's name must be known by then.
var table = []row{
	// BusyBox's ip has no -d.
	{capture: evidence.CaptureAddresses, tool: "ip addr", commands: `ip -d addr 2>/dev/null || ip addr`},
	{capture: evidence.CaptureRoutes, tool: "ip route", commands: `ip -4 route show table all`},
	{capture: evidence.CaptureRoutingRules, tool: "ip rule", commands: `ip -4 rule`},
	{capture: evidence.CaptureNeighbours, tool: "ip neigh", commands: `ip -4 neigh`},
	// The bridge on k3s's PATH is the CNI plugin.
	{capture: evidence.CaptureFDB, tool: "bridge fdb", commands: `if [ -x /sbin/bridge ]; then /sbin/bridge fdb; else ip -f bridge neigh; fi`},
	{capture: evidence.CaptureIPTables, tool: "iptables-save", commands: `save_iptables`},
	{capture: evidence.CaptureIPTablesLegacy, tool: "iptables-legacy-save", commands: `save_legacy_iptables`},
	{capture: evidence.CaptureNFTables, tool: "nft list ruleset", commands: `installed nft && nft list ruleset`},
	{capture: evidence.CaptureIPSets, tool: "ipset save", commands: `installed ipset && ipset save`},
	{capture: evidence.CaptureSysctls, tool: "sysctl", commands: `over "$as_sysctl" /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv4/ip_no_pmtu_disc \
		/proc/sys/net/ipv4/conf/*/forwarding /proc/sys/net/ipv4/conf/*/rp_filter /proc/sys/net/ipv6/conf/all/forwarding \
		/proc/sys/net/bridge/bridge-nf-call-iptables /proc/sys/net/netfilter/nf_conntrack_count /proc/sys/net/netfilter/nf_conntrack_max`},
	{capture: evidence.CaptureCounters, read: readCounters, commands: `cat /proc/net/snmp /proc/net/netstat`},
	{capture: evidence.CaptureOffloads, tool: "ethtool -k", commands: `installed ethtool && show_offloads`},
	{capture: evidence.CaptureKernel, read: readKernel, commands: `read -r release </proc/sys/kernel/osrelease && echo "$release"`},
	{capture: evidence.CaptureModules, read: readModules, mayBeElsewhere: true, commands: `list /sys/module/*`},
	{capture: evidence.CaptureDaemons, read: readDaemons, commands: `list_daemons`},
	{capture: evidence.CaptureSubnetEnv, tool: "cat", commands: `cat /run/flannel/subnet.env || [ ! -e /run/flannel/subnet.env ]`},
	{capture: evidence.CaptureReservations, tool: "find", commands: `as_root && list /var/lib/cni/networks/*/*`},
	{capture: evidence.CaptureCNIConfigs, read: readCNIConfigs, mayBeElsewhere: true, commands: `as_root && over "$cni_names" \
		/var/lib/rancher/*/agent/etc/cni/net.d/*.conf* /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/cni/net.d/*.json`},
	{capture: evidence.CaptureCNIPlugins, read: readCNIPlugins, mayBeElsewhere: true, commands: `as_root && list \
		/opt/cni/bin/* /var/lib/rancher/k3s/data/cni/* /var/lib/rancher/k3s/data/current/bin/*`},
	{capture: evidence.CaptureResolvers, read: readResolvers, commands: `over "$resolver_lines" \
		/etc/resolv.conf /run/systemd/resolve/resolv.conf /var/lib/rancher/*/agent/etc/resolv.conf`},
	{capture: evidence.CaptureConfig, read: readConfig, commands: `as_root && over "$masked_config" \
		/etc/rancher/k3s/config.yaml /etc/rancher/k3s/config.yaml.d/*.y*ml /etc/rancher/rke2/config.yaml /etc/rancher/rke2/config.yaml.d/*.y*ml`},
	{capture: evidence.CaptureUnits, read: readUnits, mayBeElsewhere: true, commands: `as_root && show_units`},
	{capture: evidence.CaptureManagers, read: readManagers, commands: `as_root && show_managers | mask_log`},
	{capture: evidence.CaptureCertificates, read: readCertificates, mayBeElsewhere: true, commands: `as_root && over "$first_certificate" \
		/var/lib/rancher/*/agent/*.crt /var/lib/rancher/*/server/tls/*.crt /var/lib/rancher/*/server/tls/etcd/*.crt /etc/kubernetes/pki/*.crt`},
	{capture: evidence.CaptureJournal, commands: `as_root && show_journal`},
}
