// Package facts answers the questions about a cluster that several detectors ask.
package facts

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Live reports whether the evidence was taken from a running cluster.
func Live(ev *evidence.Evidence) bool { return !ev.CollectedAt.IsZero() }

// Complete reports whether absence from a list means something.
func Complete(ev *evidence.Evidence, list evidence.List) bool {
	return slices.Contains(ev.Complete, list)
}

// HasMessages reports whether anything was read that could show a sign.
func HasMessages(ev *evidence.Evidence) bool {
	return len(ev.Sightings) > 0 || len(ev.Events) > 0 || Complete(ev, evidence.EventList) || HasLogs(ev)
}

// HasLogs reports whether any text with times in it was read.
func HasLogs(ev *evidence.Evidence) bool {
	return slices.ContainsFunc(ev.Inputs, func(input evidence.Input) bool { return !input.Last.IsZero() })
}

// HasNodeLogs leaves pods' logs out, in which a node's own faults do not show.
func HasNodeLogs(ev *evidence.Evidence) bool {
	return slices.ContainsFunc(ev.Inputs, func(input evidence.Input) bool { return !input.Last.IsZero() && input.Pod.Name == "" })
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

// IsK3s reports whether the cluster is k3s, which is assumed unless the evidence shows otherwise.
func IsK3s(ev *evidence.Evidence) bool {
	other := slices.ContainsFunc(ev.Settings, func(s evidence.Setting) bool { return s.Origin == evidence.FromKubeadm }) ||
		slices.ContainsFunc(ev.Versions, func(v evidence.Version) bool { return v.Component == evidence.Kubeadm })
	for i := range ev.Nodes {
		node := &ev.Nodes[i]
		if len(node.K3sArgs) > 0 || strings.Contains(node.KubeletVersion, "k3s") {
			return true
		}
		other = other || node.KubeletVersion != ""
	}
	return !other && !slices.ContainsFunc(ev.Pods, IsFlannelPod)
}

// RestartFlannel gives the commands that make flannel start afresh on nodes.
// k3s runs flannel in its own process, and other clusters in a pod.
func RestartFlannel(ev *evidence.Evidence, names ...string) []string {
	names = say.Names(names)
	if !IsK3s(ev) {
		var commands []string
		for _, name := range orUnnamed(names) {
			commands = append(commands, "kubectl delete pod -A -l 'k8s-app in (flannel,canal)' --field-selector spec.nodeName="+say.Operands("NODE", name))
		}
		return commands
	}
	return Systemctl(ev, "restart", names...)
}

// Systemctl gives the commands that apply a verb to the service that runs the kubelet on nodes.
func Systemctl(ev *evidence.Evidence, verb string, names ...string) []string {
	if !IsK3s(ev) {
		return []string{say.On("sudo systemctl "+verb+" kubelet", names...)}
	}
	nodes := Nodes(ev)
	var servers, agents, unknown []string
	for _, name := range orUnnamed(say.Names(names)) {
		switch node := nodes[name]; {
		case node == nil:
			unknown = append(unknown, name)
		case node.Server:
			servers = append(servers, name)
		default:
			agents = append(agents, name)
		}
	}
	var commands []string
	if len(servers) > 0 {
		commands = append(commands, say.On("sudo systemctl "+verb+" k3s", servers...))
	}
	if len(agents) > 0 {
		commands = append(commands, say.On("sudo systemctl "+verb+" k3s-agent", agents...))
	}
	if len(unknown) > 0 {
		commands = append(commands, say.On("sudo systemctl "+verb+" k3s-agent", unknown...)+"; on a server the unit is k3s")
	}
	return commands
}

func orUnnamed(names []string) []string {
	if len(names) == 0 {
		return []string{""}
	}
	return names
}
