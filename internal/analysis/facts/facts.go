// Package facts answers the questions about a cluster that several detectors ask.
package facts

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Live reports whether the evidence was taken from a running cluster.
func Live(ev *evidence.Evidence) bool { return !ev.CollectedAt.IsZero() }

// Complete reports whether the evidence holds every object of a list.
func Complete(ev *evidence.Evidence, list evidence.List) bool {
	return slices.Contains(ev.Complete, list)
}

// SingleNode reports whether the cluster is known to have only one node.
func SingleNode(ev *evidence.Evidence) bool {
	return len(ev.Nodes) == 1 && Complete(ev, evidence.NodeList)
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
	for _, node := range ev.Nodes {
		if node.Name != "" {
			named++
		} else if len(node.PodCIDRs) > 0 {
			withPodCIDR++
		}
	}
	return cmp.Or(named, withPodCIDR)
}

// Addresses returns the addresses of a host's interfaces.
func Addresses(host *evidence.Host) []netip.Addr {
	var addresses []netip.Addr
	for _, device := range host.Interfaces {
		for _, address := range device.Addresses {
			addresses = append(addresses, address.Addr())
		}
	}
	return addresses
}

// Chains returns a host's firewall chains, or none if its rules were not read.
func Chains(host *evidence.Host) []evidence.Chain {
	if host.Firewall == nil {
		return nil
	}
	return host.Firewall.Chains
}

// IsServer is false for a node that is not known, and so is nil.
func IsServer(node *evidence.Node) bool { return node != nil && node.Server }

// FirstIPv4 returns the zero address if there is none.
func FirstIPv4(addresses []netip.Addr) netip.Addr {
	return cmp.Or(lists.Filter(addresses, netip.Addr.Is4)...)
}

// FirstIPv4Range returns the zero prefix if there is none.
func FirstIPv4Range(ranges []netip.Prefix) netip.Prefix {
	return cmp.Or(lists.Filter(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() })...)
}

// podDevices begin the names of the devices that network plugins and kube-proxy make.
var podDevices = []string{
	"flannel", "cni", "cbr", "veth", "cali", "tunl", "vxlan", "wireguard.cali", "cilium", "lxc", "weave", "datapath",
	"kube-", "nodelocaldns", "antrea", "ovn", "ovs", "genev", "tun-",
}

// IsPodDevice reports whether a device belongs to the cluster's own network.
func IsPodDevice(name string) bool { return HasPrefix(name, podDevices...) }

// HasPrefix reports whether a name begins with one of the prefixes.
func HasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// Single returns the prefix that holds only one address.
func Single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// The signs that several detectors read.
var (
	// FlannelUp is logged when flannel has a subnet and has written its subnet file.
	FlannelUp = evidence.Sign{ID: "flannel-up", Phrases: []string{
		"Wrote flannel subnet file to", "Wrote subnet file to", "Running flannel backend", "Subnet lease acquired", "Lease acquired: ",
		// The offline image's launcher runs flannel's library, and has words of its own.
		"The overlay is up on this host",
	}}

	// FlannelAddress is the address that flannel chose for its node.
	FlannelAddress = evidence.Sign{
		ID:      "flannel-address",
		Phrases: []string{"Using interface with name", "will be used by flannel", "as external interface"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`interface (?:with name )?(?P<device>\S+) (?:and|with ipv4) address (?P<address>[\d.]+\d)`),
			regexp.MustCompile(`Using (?P<address>[\d.]+) as external interface`),
		},
	}

	// Started is the first line of k3s, RKE2 or a kubelet.
	Started = evidence.Sign{ID: "node-started", Phrases: []string{"Starting k3s", "Starting rke2", "Started kubelet"}}

	// NodeUp is logged only after a node has joined and its kubelet runs.
	NodeUp = evidence.Sign{ID: "node-up", Phrases: []string{
		"Successfully registered node", "Node was previously registered", "was previously registered",
	}}

	// NodeListRefused is what a k3s agent older than 1.32 gets from a newer server. Its flannel then never starts.
	NodeListRefused = evidence.Sign{ID: "node-list-refused", Phrases: []string{"cannot read all nodes"}}
)

// AgentRefused is the detail of a tunnel's handshake that Rancher answered with a refusal.
// It sets "unknown" if Rancher has no record for the token, and otherwise "denied".
const AgentRefused = `Response status: 4.*(?P<unknown>(?:cluster|management\.cattle\.io.{0,80}) not found)|` +
	`response 400: (?P<unknown>cluster not found)|(?P<denied>(?:status:|response) 40[13]|failed authentication)`
