package addresses

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// People paste these lines from grep, without the Nodes that they belong to.
var (
	publicIPAnnotation = evidence.Sign{
		ID:      "public-ip-annotation",
		Phrases: []string{"flannel.alpha.coreos.com/public-ip"},
		Details: rule.Details(`/public-ip"?[:=] ?"?(?P<address>[\d.]+\d)`),
	}
	flannelNode = evidence.Sign{
		ID:      "flannel-node",
		Phrases: []string{"Kubernetes Subnet Manager - "},
		Details: rule.Details(`Subnet Manager - (?P<node>[\w.-]*\w)`),
	}
	forwardingEntry = evidence.Sign{
		ID:      "vxlan-forwarding-entry",
		Phrases: []string{" self permanent"},
		Details: rule.Details(`(?P<mac>(?:[\da-f]{2}:){5}[\da-f]{2}) (?:dev flannel\.1 )?dst (?P<address>[\d.]+\d)`),
	}
)

// findForeignAddress compares the addresses that a Node advertises with those of its machine.
func findForeignAddress(f *rule.Facts) []detector.Finding {
	found := detector.Finding{Severity: detector.Error}
	var affected rule.Affected
	for i := range f.Nodes {
		node := &f.Nodes[i]
		if address, where := foreignAddress(f, node); where != "" {
			found.Message = cmp.Or(found.Message,
				fmt.Sprintf("node %s advertises %s in %s, but none of its devices has that address.", node.Name, address, where))
			affected.Add(node.Name, say.Quote(node.Source, "Node %s has %s as %s", node.Name, address, where))
		}
	}
	return f.Report(affected, found, correctAddress(
		rule.Run("kubectl annotate node {{nodes}} flannel.alpha.coreos.com/public-ip-overwrite-  # if it holds the old address"),
	))
}

// foreignAddress returns an address that a Node advertises and its machine lacks, and where it does so.
func foreignAddress(f *rule.Facts, node *evidence.Node) (address netip.Addr, where string) {
	host := f.Host(node.Name)
	if host == nil || !host.AllInterfaces {
		return address, ""
	}
	addresses := facts.Addresses(host)
	isOwn := func(a netip.Addr) bool { return slices.Contains(addresses, a) }
	if flannel := node.Flannel; flannel != nil && flannel.PublicIP.IsValid() && !isOwn(flannel.PublicIP) {
		// Behind NAT, flannel is told to advertise an address that is on no device.
		owner := ownerOf(f, flannel.PublicIP)
		overwritten := flannel.PublicIPOverwrite.IsValid() && (owner == "" || owner == node.Name)
		if !overwritten && !slices.Contains(node.ExternalIPs, flannel.PublicIP) {
			return flannel.PublicIP, "its flannel.alpha.coreos.com/public-ip annotation"
		}
	}
	if len(node.InternalIPs) > 0 && !slices.ContainsFunc(node.InternalIPs, isOwn) {
		return node.InternalIPs[0], "its InternalIP"
	}
	return address, ""
}

const asPublicIP, asInternalIP = "flannel's public IP", "their InternalIP"

// sharing is several nodes that advertise one address.
type sharing struct {
	address netip.Addr
	what    string
	count   int
	rule.Affected
}

// findSharedAddress finds nodes that all advertise the address of a device that only they can reach.
func findSharedAddress(f *rule.Facts) []detector.Finding {
	s := cmp.Or(sharedByNodes(f, asPublicIP, publicIP), sharedByNodes(f, asInternalIP, internalIP))
	if s == nil && !f.HasAll(evidence.NodeList) {
		s = cmp.Or(sharedByAnnotations(f), sharedByDevices(f), sharedByPods(f), sharedByMessages(f))
	}
	if s == nil {
		return findFlannelOnNAT(f)
	}
	who := say.Nodes(s.Nodes...)
	if len(say.Names(s.Nodes)) < 2 {
		who = say.Count(s.count, "node")
	}
	return f.Report(s.Affected, detector.Finding{
		Severity: detector.Warning,
		Message:  fmt.Sprintf("%s advertise the same address, %s, as %s, so traffic between them cannot arrive.", who, s.address, s.what),
		Details:  explainNAT(s.address),
	}, nameDevice)
}

func publicIP(node *evidence.Node) netip.Addr {
	return cmp.Or(node.Flannel, &evidence.FlannelNode{}).PublicIP
}

func internalIP(node *evidence.Node) netip.Addr { return cmp.Or(node.InternalIPs...) }

var nameDevice = rule.Fix{
	Summary: "On each node, name the device that the other nodes can reach: " +
		"{{if distro.IsK3s}}node-ip and flannel-iface in {{distro.Config}}{{else}}the kubelet's node-ip and flannel's iface{{end}}. " +
		distro.DualStackNodeIP,
	Commands: []rule.Command{
		rule.OnNodes("ip -brief addr"), rule.Restart, rule.Run("kubectl get nodes -o yaml | grep coreos.com/public-ip"),
	},
}

func sharedByNodes(f *rule.Facts, what string, addressOf func(*evidence.Node) netip.Addr) *sharing {
	holders := map[netip.Addr][]*evidence.Node{}
	for i := range f.Nodes {
		// Nameless fragments may all be one node's.
		if node := &f.Nodes[i]; addressOf(node).IsValid() && !capacity.Dead(node) && node.Name != "" {
			holders[addressOf(node)] = append(holders[addressOf(node)], node)
		}
	}
	for _, address := range slices.SortedFunc(maps.Keys(holders), netip.Addr.Compare) {
		nodes := holders[address]
		newest := slices.MaxFunc(nodes, func(a, b *evidence.Node) int { return a.Created.Compare(b.Created) })
		s := sharing{address: address, what: what}
		for _, node := range nodes {
			// A machine that has just gone looks Ready for a minute, and its successor may have its address.
			if node == newest || node.LastHeartbeat.IsZero() || node.LastHeartbeat.After(newest.Created) {
				s.Add(node.Name, say.Quote(node.Source, "Node %s has %s", node.Name, address))
			}
		}
		if s.count = len(s.Nodes); s.count > 1 {
			return &s
		}
	}
	return nil
}

func sharedByDevices(f *rule.Facts) *sharing {
	quote := func(device *evidence.Interface) evidence.Quote {
		return say.Quote(device.Source, "flannel.1, with %s, sends from %s", device.Addresses[0], device.VXLANLocal)
	}
	byLocal := map[netip.Addr]*evidence.Interface{}
	for _, vtep := range vxlanDevices(f) {
		device, local := vtep.Device, vtep.Device.VXLANLocal
		if !local.IsValid() || len(device.Addresses) == 0 {
			continue
		}
		// One node's device, shown twice, keeps its subnet.
		if other := byLocal[local]; other != nil && other.Addresses[0] != device.Addresses[0] {
			quotes := []evidence.Quote{quote(other), quote(device)}
			slices.SortFunc(quotes, func(a, b evidence.Quote) int { return strings.Compare(a.Text, b.Text) })
			return &sharing{local, asPublicIP, len(quotes), rule.Affected{Quotes: quotes}}
		}
		byLocal[local] = device
	}
	return nil
}

// sharedByAnnotations counts nodes where only lines about them were pasted.
// One node may be shown twice, so this needs different MACs, or the address of a hypervisor's NAT.
func sharedByAnnotations(f *rule.Facts) *sharing {
	// One node's MAC can change too, but seldom twice in one paste.
	const macsOfOneNode = 2
	lines := f.Find(publicIPAnnotation).With("address")
	isRepeated := len(lines.Values("address")) == 1 && lines.Total() > 1 && len(f.NodesByName()) != 1
	if isRepeated && (onNAT(lines[0]) || len(f.Find(vtepAnnotation).Values("mac")) > macsOfOneNode) {
		return sharedIn(lines, lines.Total())
	}
	return nil
}

func sharedByMessages(f *rule.Facts) *sharing {
	// An fdb entry that points at the NAT address is proof by itself.
	if entries := f.Find(forwardingEntry).Where(onNAT); len(entries) > 0 {
		return sharedIn(entries, len(entries.Values("mac"))+1)
	}
	messages, elsewhere := f.Find(facts.FlannelAddress).With("address").Split(onNAT)
	nodes := messages.Nodes()
	if len(nodes) < 2 && len(elsewhere) == 0 && messages.Total() > 1 {
		nodes = f.Find(flannelNode).Values("node")
	}
	if len(nodes) < 2 {
		return nil
	}
	return sharedIn(messages, len(nodes), nodes...)
}

func sharedIn(messages message.List, count int, nodes ...string) *sharing {
	return &sharing{addressIn(messages[0]), asPublicIP, count, rule.Affected{Nodes: nodes, Quotes: messages.Quotes()}}
}

// sharedByPods reads a wide table, in which a pod on the host's network shows its node's address.
func sharedByPods(f *rule.Facts) *sharing {
	s := sharing{what: asInternalIP}
	for _, pod := range f.Pods {
		onHost := facts.IsFlannelPod(pod) || strings.HasPrefix(pod.Name, "kube-proxy-")
		if onHost && len(pod.IPs) > 0 && isNAT(pod.IPs[0]) {
			s.address = pod.IPs[0]
			s.Add(pod.Node, say.Quote(pod.Source, "%s on %s has %s", pod.Name, pod.Node, s.address))
		}
	}
	if s.count = len(say.Names(s.Nodes)); s.count < 2 {
		return nil
	}
	return &s
}

// natGuests are the addresses that a hypervisor's NAT gives to every one of its guests.
var natGuests = map[netip.Addr]string{
	netip.MustParseAddr("10.0.2.15"):    "VirtualBox, Vagrant and QEMU user-network",
	netip.MustParseAddr("192.168.5.15"): "Lima",
}

func isNAT(address netip.Addr) bool { return natGuests[address] != "" }

func onNAT(msg message.Message) bool { return isNAT(addressIn(msg)) }

func explainNAT(address netip.Addr) []string {
	if !isNAT(address) {
		return nil
	}
	return []string{fmt.Sprintf("Every %s guest has this address, on the device of its default route, "+
		"which Kubernetes and flannel use by default.", natGuests[address])}
}

// serverOnNAT finds a node that looks for its server at the NAT address, and so connects to itself.
var serverOnNAT = rule.Rule{
	Reason: "server-on-nat", From: need.NodeLog,
	Signs: []evidence.Sign{{
		ID: "server-on-nat", Phrases: natDials(),
		Details: rule.Details(
			`dial tcp (?P<address>[\d.]+):(?:6443|9345): (?:connect: |getsockopt: )?connection refused`,
			`(?P<joining>connect to proxy|Remotedialer|dialer response|cluster-info|\[discovery\]|failed to get CA certs|/cacerts)`,
		),
	}},
	// A lone server's own clients are refused at that address too, whenever it is down.
	Require:  []string{"address", "joining"},
	When:     func(f *rule.Facts, msg message.Message) bool { return onNAT(msg) && !isServer(f, msg) },
	Context:  []evidence.Sign{serverStarted},
	Passed:   []rule.Ending{rule.After(tunnelUp)},
	Severity: detector.Warning,
	Says: "{{nodes}} looks for its server at {{.address}}, which is also its own address, " +
		"so the server probably advertises its NAT device.",
	Said:    "{{nodes}} looked for its server at the address of a NAT device",
	Effects: []detector.ID{"server-unreachable", "kubelet-unreachable"},
	Amend:   func(m rule.Match, found *detector.Finding) { found.Details = explainNAT(addressIn(m.Messages[0])) },
	Fixes: []rule.Fix{
		{
			Summary: "On the server, set node-ip and advertise-address to an address that the other nodes can reach, and restart it. " +
				distro.DualStackNodeIP,
			Commands: []rule.Command{rule.EditServerConfigs, rule.RestartServers, rule.Run("kubectl get endpoints kubernetes")},
			If:       rule.IfRancher,
		},
		{
			Summary: "Set the control plane up again with kubeadm init --apiserver-advertise-address, " +
				"giving an address that the other nodes can reach.",
			Caution: "kubeadm reset deletes the cluster.",
			If:      rule.IfKubeadm,
		},
	},
}

// findServerOnNAT finds the same fault in the list of nodes, where the others are on a network that the server has left out.
func findServerOnNAT(f *rule.Facts) (findings []detector.Finding) {
	for i := range f.Nodes {
		server := &f.Nodes[i]
		address := internalIP(server)
		if !server.Server || !isNAT(address) || len(server.ExternalIPs) > 0 || len(f.Nodes) == 1 {
			continue
		}
		sameNetwork := lists.Filter(f.Nodes, func(node evidence.Node) bool {
			return len(node.InternalIPs) == 0 || slices.ContainsFunc(node.InternalIPs, netip.PrefixFrom(address, 24).Contains)
		})
		if len(sameNetwork) <= 1 {
			var affected rule.Affected
			affected.Add(server.Name, say.Quote(server.Source, "its InternalIP is %s", address))
			findings = append(findings, f.Report(affected, detector.Finding{
				Severity: detector.Warning,
				Message: fmt.Sprintf("the server %s advertises %s, which the other nodes cannot reach from their network.",
					server.Name, address),
				Details: explainNAT(address),
			}, serverOnNAT.Fixes...)...)
		}
	}
	return findings
}

var (
	tunnelUp = evidence.Sign{ID: "tunnel-to-server-up", Phrases: []string{
		"Remotedialer connected to proxy", "This node has joined the cluster",
	}}
	serverStarted = evidence.Sign{ID: "server-started", Phrases: []string{"Running kube-apiserver"}}
)

func isServer(f *rule.Facts, msg message.Message) bool {
	if node := f.Node(msg.Node); node != nil {
		return node.Server
	}
	return msg.Node != "" && f.Find(serverStarted).Any(func(start message.Message) bool { return start.Node == msg.Node })
}

func natDials() []string {
	var phrases []string
	for address := range natGuests {
		phrases = append(phrases, fmt.Sprintf("dial tcp %s:%d", address, k3s.APIPort), fmt.Sprintf("dial tcp %s:9345", address))
	}
	return say.Names(phrases)
}

// A flannel that exits advertises no address at all.
var flannelFailed = evidence.Sign{ID: "flannel-failed", Phrases: []string{
	"Error registering network", "failed to register network", "Failed to create SubnetManager",
}}

// findFlannelOnNAT finds flannel on a NAT device when the evidence shows only one node's choice.
// That choice is right for a single node, and for a node whose InternalIP is that address.
func findFlannelOnNAT(f *rule.Facts) []detector.Finding {
	hasAddresses := slices.ContainsFunc(f.Nodes, func(n evidence.Node) bool { return len(n.InternalIPs) > 0 })
	onPurpose := slices.ContainsFunc(f.Nodes, func(n evidence.Node) bool { return slices.ContainsFunc(n.InternalIPs, isNAT) })
	if !hasAddresses || onPurpose || facts.SingleNode(f.Evidence) || f.Live() || f.Seen(flannelFailed) {
		return nil
	}
	all := f.Find(facts.FlannelAddress).With("address")
	choices := all.Where(func(msg message.Message) bool {
		corrects := func(later message.Message) bool {
			return later.Node == msg.Node && !onNAT(later) && later.Follows(msg)
		}
		return onNAT(msg) && !slices.ContainsFunc(all, corrects)
	})
	for i := range f.Nodes {
		if node := &f.Nodes[i]; isNAT(publicIP(node)) {
			msg := message.Observation(node.Name, say.Quote(node.Source, "flannel's public IP is %s", publicIP(node)))
			msg.Fields = map[string]string{"address": publicIP(node).String()}
			choices = append(choices, msg)
		}
	}
	if len(choices) == 0 {
		return nil
	}
	nodes, address := choices.Nodes(), addressIn(choices[0])
	return f.Report(rule.Affected{Nodes: nodes, Quotes: choices.Quotes()}, detector.Finding{
		Reason:   "nat-device",
		Severity: detector.Warning,
		Message: fmt.Sprintf(
			"flannel on %s advertises %s, though the cluster's nodes are on another network, so their traffic cannot arrive.",
			say.Nodes(nodes...), address),
		Details: explainNAT(address),
	}, nameDevice)
}
