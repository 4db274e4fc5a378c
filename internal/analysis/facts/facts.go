// Package facts answers the questions about a cluster that several detectors ask.
package facts

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// Live reports whether the evidence was taken from a running cluster.
func Live(ev *evidence.Evidence) bool { return !ev.CollectedAt.IsZero() }

// Complete reports whether absence from a list means something.
func Complete(ev *evidence.Evidence, list evidence.List) bool {
	return slices.Contains(ev.Complete, list)
}

// Nodes indexes the nodes by name.
func Nodes(ev *evidence.Evidence) map[string]*evidence.Node {
	nodes := make(map[string]*evidence.Node, len(ev.Nodes))
	for i := range ev.Nodes {
		if node := &ev.Nodes[i]; node.Name != "" {
			nodes[node.Name] = node
		}
	}
	return nodes
}

// Hosts indexes the hosts of known origin by node name.
func Hosts(ev *evidence.Evidence) map[string]*evidence.Host {
	hosts := make(map[string]*evidence.Host, len(ev.Hosts))
	for i := range ev.Hosts {
		if host := &ev.Hosts[i]; host.Node != "" {
			hosts[host.Node] = host
		}
	}
	return hosts
}

// CountNodes does not count twice a node that a paste shows both by name and as a fragment.
func CountNodes(ev *evidence.Evidence) int {
	named, withPodCIDR := 0, 0
	for i := range ev.Nodes {
		if node := &ev.Nodes[i]; node.Name != "" {
			named++
		} else if len(node.PodCIDRs) > 0 {
			withPodCIDR++
		}
	}
	if named > 0 {
		return named
	}
	return withPodCIDR
}

// Addresses gives the addresses of a host's interfaces.
func Addresses(host *evidence.Host) []netip.Addr {
	var addresses []netip.Addr
	for _, device := range host.Interfaces {
		for _, address := range device.Addresses {
			addresses = append(addresses, address.Addr())
		}
	}
	return addresses
}

// podDevices begin the names of the devices that network plugins and kube-proxy make.
var podDevices = []string{
	"flannel", "cni", "cbr", "veth", "cali", "tunl", "vxlan", "wireguard.cali", "cilium", "lxc", "weave", "datapath",
	"kube-", "nodelocaldns", "antrea", "ovn", "ovs", "genev", "tun-",
}

// IsPodDevice reports whether a device belongs to the cluster's own network.
func IsPodDevice(name string) bool {
	return slices.ContainsFunc(podDevices, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
