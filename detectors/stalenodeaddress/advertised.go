package stalenodeaddress

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// These reach a paste through grep, without the Nodes that they belong to.
var (
	publicIPAnnotation = evidence.Sign{
		ID:      "public-ip-annotation",
		Phrases: []string{"flannel.alpha.coreos.com/public-ip"},
		Details: []*regexp.Regexp{regexp.MustCompile(`/public-ip"?[:=] ?"?(?P<address>[\d.]+\d)`)},
	}
	flannelNode = evidence.Sign{
		ID:      "flannel-node",
		Phrases: []string{"Kubernetes Subnet Manager - "},
		Details: []*regexp.Regexp{regexp.MustCompile(`Subnet Manager - (?P<node>[\w.-]*\w)`)},
	}
	forwardingEntry = evidence.Sign{
		ID:      "vxlan-forwarding-entry",
		Phrases: []string{" self permanent"},
		Details: []*regexp.Regexp{regexp.MustCompile(`(?P<mac>(?:[\da-f]{2}:){5}[\da-f]{2}) (?:dev flannel\.1 )?dst (?P<address>[\d.]+\d)`)},
	}
)

// ofAdvertised compares what a Node tells its peers with what its machine has.
func ofAdvertised(ev *evidence.Evidence) []detector.Finding {
	hosts := facts.Hosts(ev)
	f := detector.Finding{Severity: detector.Error}
	var names []string
	for i := range ev.Nodes {
		node := &ev.Nodes[i]
		host := hosts[node.Name]
		if host == nil || !host.AllInterfaces {
			continue
		}
		own := facts.Addresses(host)
		var where string
		var address netip.Addr
		if flannel := node.Flannel; flannel != nil && flannel.PublicIP.IsValid() && !slices.Contains(own, flannel.PublicIP) &&
			// Behind NAT, flannel is told to give out an address that is on no device.
			!slices.Contains(node.ExternalIPs, flannel.PublicIP) && (!flannel.PublicIPOverwrite.IsValid() || ownedByAnother(ev, node, flannel.PublicIP)) {
			where, address = "its flannel.alpha.coreos.com/public-ip annotation", flannel.PublicIP
		} else if len(node.InternalIPs) > 0 && !slices.ContainsFunc(node.InternalIPs, func(a netip.Addr) bool { return slices.Contains(own, a) }) {
			where, address = "its InternalIP", node.InternalIPs[0]
		} else {
			continue
		}
		if len(names) == 0 {
			f.Message = fmt.Sprintf("node %s gives out %s in %s, but none of its devices has that address.", node.Name, address, where)
		}
		names = append(names, node.Name)
		f.Evidence = append(f.Evidence, say.Quote(node.Source, "Node %s has %s as %s", node.Name, address, where))
	}
	if len(names) == 0 {
		return nil
	}
	fix := correctAddress(ev, names)
	fix.Commands = slices.Insert(fix.Commands, 2, "kubectl annotate node "+say.Operands("NODE", names...)+" flannel.alpha.coreos.com/public-ip-overwrite-  # if it holds the old address")
	f.Objects, f.Evidence, f.Fixes = say.NodeRefs(names...), clue.Few(f.Evidence), []detector.Fix{fix}
	return []detector.Finding{f}
}

func ownedByAnother(ev *evidence.Evidence, node *evidence.Node, address netip.Addr) bool {
	owner := ownerOf(ev, address)
	return owner != "" && owner != node.Name
}

// sharing is several nodes that give out one address.
type sharing struct {
	address netip.Addr
	what    string
	count   int
	nodes   []string
	quotes  []evidence.Quote
}

// ofShared finds nodes that all give out the address of a device that only they can reach.
func ofShared(ev *evidence.Evidence) []detector.Finding {
	s, found := sharedByNodes(ev, "flannel's public IP", func(node *evidence.Node) netip.Addr {
		if node.Flannel == nil {
			return netip.Addr{}
		}
		return node.Flannel.PublicIP
	})
	if !found {
		s, found = sharedByNodes(ev, "their InternalIP", func(node *evidence.Node) netip.Addr {
			if len(node.InternalIPs) == 0 {
				return netip.Addr{}
			}
			return node.InternalIPs[0]
		})
	}
	if !found && !facts.Complete(ev, evidence.NodeList) {
		s, found = sharedInText(ev)
	}
	if !found {
		return ofNATDevice(ev)
	}
	who := say.Nodes(s.nodes...)
	if len(say.Names(s.nodes)) < 2 {
		who = say.Count(s.count, "node")
	}
	f := detector.Finding{
		Severity: detector.Warning,
		Message:  fmt.Sprintf("%s give out the same address, %s, as %s, so traffic between them cannot arrive.", who, s.address, s.what),
		Objects:  say.NodeRefs(s.nodes...),
		Evidence: clue.Few(s.quotes),
		Fixes:    []detector.Fix{nameDevice(ev, s.nodes)},
	}
	if s.address == virtualBoxNAT {
		f.Details = []string{virtualBoxDetail}
	}
	return []detector.Finding{f}
}

func nameDevice(ev *evidence.Evidence, nodes []string) detector.Fix {
	return detector.Fix{
		Summary: "On each node, name the device that the other nodes can reach: node-ip and flannel-iface for k3s, or the kubelet's --node-ip and flannel's --iface.",
		Commands: slices.Concat([]string{say.On("ip -brief addr", nodes...)}, facts.Systemctl(ev, "restart", nodes...),
			[]string{"kubectl get nodes -o yaml | grep coreos.com/public-ip"}),
	}
}

func sharedByNodes(ev *evidence.Evidence, what string, addressOf func(*evidence.Node) netip.Addr) (sharing, bool) {
	holders := map[netip.Addr][]*evidence.Node{}
	for i := range ev.Nodes {
		// Nameless fragments may all be one node's.
		if node := &ev.Nodes[i]; addressOf(node).IsValid() && !capacity.Dead(node) && node.Name != "" {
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
				s.count, s.nodes = s.count+1, append(s.nodes, node.Name)
				s.quotes = append(s.quotes, say.Quote(node.Source, "Node %s has %s", node.Name, address))
			}
		}
		if s.count > 1 {
			return s, true
		}
	}
	return sharing{}, false
}

func sharedByDevices(ev *evidence.Evidence) (sharing, bool) {
	// One node's device, shown twice, keeps its subnet.
	subnets := map[netip.Addr]map[netip.Prefix]evidence.Quote{}
	for _, host := range ev.Hosts {
		for _, device := range host.Interfaces {
			local := device.VXLANLocal
			if device.Name != vxlanDevice || !local.IsValid() || len(device.Addresses) == 0 {
				continue
			}
			if subnets[local] == nil {
				subnets[local] = map[netip.Prefix]evidence.Quote{}
			}
			subnets[local][device.Addresses[0]] = say.Quote(device.Source, "%s, with %s, sends from %s", vxlanDevice, device.Addresses[0], local)
			if len(subnets[local]) > 1 {
				quotes := slices.SortedFunc(maps.Values(subnets[local]), func(a, b evidence.Quote) int { return strings.Compare(a.Text, b.Text) })
				return sharing{address: local, what: "flannel's public IP", count: len(quotes), quotes: quotes}, true
			}
		}
	}
	return sharing{}, false
}

// sharedInText counts nodes where only lines about them were pasted. One node
// may be shown twice, so this needs different MACs, different writers, or VirtualBox's address.
func sharedInText(ev *evidence.Evidence) (sharing, bool) {
	annotations := clue.With("address", clue.Find(ev, publicIPAnnotation))
	if addresses := clue.Values("address", annotations); len(addresses) == 1 && clue.Total(annotations) > 1 && len(facts.Nodes(ev)) != 1 {
		address, _ := netip.ParseAddr(addresses[0])
		// One node's MAC can change too, but seldom twice in one paste.
		if address == virtualBoxNAT || len(clue.Values("mac", clue.Find(ev, vtepAnnotation))) > 2 {
			return sharing{address: address, what: "flannel's public IP", count: clue.Total(annotations), quotes: clue.Quotes(annotations)}, true
		}
	}
	if s, found := sharedByDevices(ev); found {
		return s, true
	}
	if s, found := sharedByPods(ev); found {
		return s, true
	}
	// An entry for a peer at the address that every guest has is enough by itself.
	if entries, _ := clue.Split(clue.Find(ev, forwardingEntry), onNAT); len(entries) > 0 {
		return sharing{address: virtualBoxNAT, what: "flannel's public IP", count: len(clue.Values("mac", entries)) + 1, quotes: clue.Quotes(entries)}, true
	}
	clues, elsewhere := clue.Split(clue.With("address", clue.Find(ev, facts.FlannelAddress)), onNAT)
	nodes := clue.Nodes(clues)
	if len(nodes) < 2 && len(elsewhere) == 0 && clue.Total(clues) > 1 {
		nodes = clue.Values("node", clue.Find(ev, flannelNode))
	}
	if len(nodes) > 1 {
		return sharing{address: virtualBoxNAT, what: "flannel's public IP", count: len(nodes), nodes: nodes, quotes: clue.Quotes(clues)}, true
	}
	return sharing{}, false
}
