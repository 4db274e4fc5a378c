package addresses

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// role is what the cluster uses a network for. Later roles are more urgent.
type role int

const (
	serviceRange role = iota
	podRange
	nodeSubnet
)

func (r role) String() string {
	return [...]string{"the service range", "the pod range", "the pod subnet"}[r]
}

// network is a range of the cluster's, or one that its hosts are on or route to.
type network struct {
	prefix netip.Prefix
	quote  evidence.Quote
	role   role
	// assumed marks a default that is used because nothing states the range.
	assumed bool
	// The rest describe a network of the hosts.
	label, node, device string
	routed              bool
	// culprit is its device or route. It is zero for a node's address.
	culprit detector.Culprit
}

// ownNetworks finds overlaps in logarithmic time, since there is a subnet for every node.
type ownNetworks struct {
	ranges []network
	// subnets are sorted by address.
	subnets []network
}

func (o ownNetworks) overlapping(prefix netip.Prefix) (network, bool) {
	at, _ := slices.BinarySearchFunc(o.subnets, prefix.Masked().Addr(), func(n network, a netip.Addr) int {
		return n.prefix.Addr().Compare(a)
	})
	for _, n := range slices.Concat(o.subnets[max(0, at-1):min(len(o.subnets), at+1)], o.ranges) {
		if n.prefix.Overlaps(prefix) {
			return n, true
		}
	}
	return network{}, false
}

func clusterNetworks(f *rule.Facts) ownNetworks {
	ranges := rangesOf(f)
	var own ownNetworks
	seen := map[netip.Prefix]bool{}
	add := func(r role, prefix netip.Prefix, quote evidence.Quote) {
		if prefix = prefix.Masked(); !prefix.IsSingleIP() && isUsableNetwork(prefix) && !seen[prefix] {
			seen[prefix] = true
			if n := (network{prefix: prefix, role: r, quote: quote}); r == nodeSubnet {
				own.subnets = append(own.subnets, n)
			} else {
				own.ranges = append(own.ranges, n)
			}
		}
	}
	// Cloud plugins number pods from the nodes' own network, by design.
	plugin := facts.PluginOf(f.Evidence)
	mayBeFlannel := plugin == facts.UnknownPlugin && ranges.Origin != evidence.FromKubeProxy
	if plugin == facts.Flannel || mayBeFlannel {
		addPodNetworks(f, add)
	}
	for _, services := range ranges.Services {
		add(serviceRange, services, say.Quote(ranges.Source, "service range %s", services))
	}
	if plugin != facts.OtherPlugin && len(seen) == 0 {
		own.ranges = rancherDefaults(f)
	}
	slices.SortFunc(own.subnets, func(a, b network) int { return a.prefix.Addr().Compare(b.prefix.Addr()) })
	return own
}

func addPodNetworks(f *rule.Facts, add func(role, netip.Prefix, evidence.Quote)) {
	ranges := rangesOf(f)
	// assumeDefault takes the pod range to be a default one, if part of the pod network lies in it.
	assumeDefault := func(part netip.Prefix, quote evidence.Quote) bool {
		at := slices.IndexFunc(defaultRanges, part.Overlaps)
		if at >= 0 {
			quote.Text += ", so the pod range is assumed to be the default, " + defaultRanges[at].String()
			add(podRange, defaultRanges[at], quote)
		}
		return at >= 0
	}
	for _, pool := range ranges.Pools {
		add(podRange, pool.Range, quoteRange(ranges, pool.Range))
	}
	if store := f.FlannelStore; store != nil {
		add(podRange, store.Network, quoteNetwork(store))
	}
	for _, node := range f.Nodes {
		for _, subnet := range node.PodCIDRs {
			add(nodeSubnet, subnet, say.Quote(node.Source, "Node %s has podCIDR %s", node.Name, subnet))
		}
	}
	for _, pod := range f.Pods {
		// Tables do not say which pods use the host's network, but CoreDNS does not.
		if len(ranges.Pools) == 0 && strings.HasPrefix(pod.Name, "coredns-") && len(pod.IPs) > 0 && !pod.HostNetwork {
			assumeDefault(facts.Single(pod.IPs[0]), say.Quote(pod.Source, "%s has %s", pod.Name, pod.IPs[0]))
		}
	}
	for _, msg := range f.Find(flannelNetwork, routeRefused) {
		add(podRange, prefixIn(msg, "network"), msg.Quote)
		add(nodeSubnet, prefixIn(msg, "subnet"), msg.Quote)
	}
	for _, host := range f.Hosts {
		if env := host.SubnetEnv; env != nil {
			for _, prefix := range env.Networks {
				add(podRange, prefix, say.Quote(env.Source, "FLANNEL_NETWORK=%s", prefix))
			}
		}
		for _, n := range networksOf(host) {
			switch {
			case n.device != k3s.PodBridge && !strings.HasPrefix(n.device, "flannel"):
			case n.device == k3s.PodBridge || n.routed:
				add(nodeSubnet, n.prefix, n.quote)
			default:
				add(podRange, n.prefix, n.quote)
			}
			isFlannels := n.device == k3s.PodBridge || n.device == k3s.VXLANDevice
			unstated := len(ranges.Pools) == 0 && host.SubnetEnv == nil && isFlannels
			if unstated && !assumeDefault(n.prefix, n.quote) && n.prefix.IsSingleIP() && n.prefix.Addr().Is4() {
				add(podRange, netip.PrefixFrom(n.prefix.Addr(), nodeSubnetBits), n.quote)
			}
		}
	}
}

// rancherDefaults returns the ranges of a k3s or RKE2 cluster that shows no sign of others.
func rancherDefaults(f *rule.Facts) []network {
	d := f.Distro()
	movedDNS := slices.ContainsFunc(f.Pods, func(pod evidence.Pod) bool {
		return strings.Contains(pod.Name, "coredns-") && len(pod.IPs) > 0 && !rancherPods.Contains(pod.IPs[0])
	})
	if !d.IsRancher() || d.Assumed || movedDNS {
		return nil
	}
	assume := func(r role, prefix netip.Prefix) network {
		quote := say.Quote(evidence.Source{Name: d.Program + "'s defaults"}, "%s is %s", r, prefix)
		return network{role: r, prefix: prefix, quote: quote, assumed: true}
	}
	isMoved := func(s evidence.Service) bool {
		return len(s.ClusterIPs) > 0 && !rancherServices.Contains(s.ClusterIPs[0])
	}
	if slices.ContainsFunc(f.Services, isMoved) {
		return []network{assume(podRange, rancherPods)}
	}
	return []network{assume(podRange, rancherPods), assume(serviceRange, rancherServices)}
}

var rancherPods, rancherServices = k3s.PodRange(), k3s.ServiceRange()

var defaultRanges = []netip.Prefix{rancherPods, netip.MustParsePrefix("10.244.0.0/16")}

func isUsableNetwork(prefix netip.Prefix) bool {
	return prefix.Bits() > 0 && prefix.Addr().IsGlobalUnicast()
}

func networksOf(host evidence.Host) []network {
	var networks []network
	where := ""
	if host.Node != "" {
		where = " of " + host.Node
	}
	for _, device := range host.Interfaces {
		for _, address := range device.Addresses {
			networks = append(networks, network{
				prefix: address.Masked(), node: host.Node, device: device.Name,
				quote:   say.Quote(device.Source, "%s has %s", device.Name, address),
				label:   fmt.Sprintf("%s on %s%s", address.Masked(), device.Name, where),
				culprit: deviceOf(&host, &device),
			})
		}
	}
	for _, route := range host.Routes {
		n := network{
			prefix: route.Destination, node: host.Node, device: route.Device, routed: route.Via.IsValid(),
			quote:   say.Quote(route.Source, "%s dev %s", route.Destination, route.Device),
			label:   fmt.Sprintf("%s on %s%s", route.Destination, route.Device, where),
			culprit: detector.Culprit{Node: host.Node, Input: host.Input, Route: &route},
		}
		if n.routed {
			n.quote.Text = fmt.Sprintf("%s via %s dev %s", route.Destination, route.Via, route.Device)
			n.label = fmt.Sprintf("the route to %s via %s%s", route.Destination, route.Via, where)
		}
		networks = append(networks, n)
	}
	return slices.DeleteFunc(networks, func(n network) bool { return !isUsableNetwork(n.prefix) })
}

// hostNetworks returns the networks that are not the cluster's own.
func hostNetworks(f *rule.Facts, ours ownNetworks) []network {
	var networks []network
	for _, host := range f.Hosts {
		all := networksOf(host)
		view := viewOf(all)
		for _, n := range all {
			ordinary := n.device != "" && n.device != "lo" && !facts.IsPodDevice(n.device)
			if ordinary && !carriesPods(n, ours, view, host.Node != "") {
				networks = append(networks, n)
			}
		}
	}
	addAddress := func(address netip.Addr, node string, quote evidence.Quote) {
		label := fmt.Sprintf("%s, the address of %s", address, say.Nodes(node))
		networks = append(networks, network{prefix: facts.Single(address), node: node, label: label, quote: quote})
	}
	for _, node := range f.Nodes {
		for _, address := range node.InternalIPs {
			addAddress(address, node.Name, say.Quote(node.Source, "Node %s has InternalIP %s", node.Name, address))
		}
	}
	for _, msg := range f.Find(facts.FlannelAddress, kubeletAddress) {
		if address := addressIn(msg); address.IsValid() && !f.Live() {
			addAddress(address, msg.Node, msg.Quote)
		}
	}
	return networks
}

// hostView is what one input shows as a whole.
type hostView struct {
	hasPodDevice bool
	// uplinks are the networks that a node or a pod is attached to.
	uplinks map[netip.Prefix]bool
	// eth0Routes lead beyond eth0's own network, short of the default route.
	eth0Routes []netip.Prefix
}

func viewOf(networks []network) hostView {
	v := hostView{uplinks: map[netip.Prefix]bool{}}
	for _, n := range networks {
		switch {
		case facts.IsPodDevice(n.device):
			v.hasPodDevice = true
		case n.routed && n.device == "eth0":
			v.eth0Routes = append(v.eth0Routes, n.prefix)
		case !n.routed && !isDockerBridge(n.device) && n.prefix.Addr().Is4():
			v.uplinks[n.prefix] = true
		}
	}
	return v
}

const (
	// Node subnets are seldom larger than this.
	nodeSubnetBits = 24
	usualRangeBits = 16
	// docker0 is a /16 unless something has given it a subnet.
	dockerDefaultBits = 16
)

func isDockerBridge(device string) bool { return facts.HasPrefix(device, "docker", "br-") }

// narrowerThan reports whether one of the ranges is narrower than a route that overlaps it.
// If no range is known, it uses the usual size of one.
func (o ownNetworks) narrowerThan(route netip.Prefix) bool {
	if len(o.ranges) == 0 {
		return route.Bits() < usualRangeBits
	}
	return slices.ContainsFunc(o.ranges, func(r network) bool { return route.Bits() < r.prefix.Bits() && route.Overlaps(r.prefix) })
}

// carriesPods is true for a network on an ordinary device that is the pods' own.
func carriesPods(n network, ours ownNetworks, v hostView, fromNode bool) bool {
	own, found := ours.overlapping(n.prefix)
	if !found {
		return false
	}
	isNodeSubnet := own.role == nodeSubnet && n.prefix == own.prefix
	couldBeOne := own.role == podRange && n.prefix.Bits() > own.prefix.Bits() && n.prefix.Bits() >= nodeSubnetBits
	subnetSized, mayBeInPod := isNodeSubnet || couldBeOne, !fromNode && n.device == "eth0"
	switch {
	case n.routed:
		// host-gw routes each node's subnet to that node. A route to a wider network loses to the cluster's own.
		return subnetSized || ours.narrowerThan(n.prefix) || mayBeInPod || own.role == serviceRange || !v.hasPodDevice
	case n.device == "docker0":
		// In etcd mode, flannel gives docker0 the host's subnet.
		return own.role == podRange && n.prefix.Bits() > dockerDefaultBits && n.prefix.Bits() >= own.prefix.Bits()
	case facts.HasPrefix(n.device, "tailscale", "wg"):
		return subnetSized || n.prefix == own.prefix
	case mayBeInPod && (subnetSized || n.prefix.IsSingleIP()):
		// A paste may show a pod's eth0, alone or beside its node's devices.
		routesToRange := slices.ContainsFunc(v.eth0Routes, func(r netip.Prefix) bool {
			return r != n.prefix && capacity.Contains(r, n.prefix)
		})
		return !v.hasPodDevice || len(v.uplinks) > 1 || routesToRange
	}
	return false
}
