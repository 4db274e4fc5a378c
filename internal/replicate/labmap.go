package replicate

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// mostRealAgents keeps a replica within a small machine.
	mostRealAgents = 3
	labUplink      = "eth0"
)

// labNetwork is the /24 of the lab's machines. iptables and nft drop its host bits.
var labNetwork = addressOf(scenario.Server) + "/24"

func addressOf(node scenario.Target) string { return fmt.Sprintf("{{address %s}}", node) }

// labMap turns the source's nodes, addresses and devices into the lab's.
type labMap struct {
	ev              *evidence.Evidence
	servers, agents int
	// seats are the real machines, by the name of the node that each stands for.
	seats map[string]scenario.Target
	// sourceRanges are the pod and service ranges, and ranges what they have become.
	sourceRanges, ranges []netip.Prefix
}

// seatNodes chooses the nodes that get a real machine: faulty ones, each with a peer that it fails, then any.
// They keep the order of their names, so that a small cluster's agent-1 is the replica's too.
func seatNodes(ev *evidence.Evidence, faults []hostFault) *labMap {
	defaults := []netip.Prefix{k3sPods, k3sServices}
	m := &labMap{ev: ev, servers: labServers(ev), seats: map[string]scenario.Target{}, sourceRanges: defaults, ranges: defaults}
	var wanted, faulty, victims []string
	for _, x := range faults {
		faulty = append(faulty, x.host.Node)
		peers := failingPeers(ev, x.host)
		if len(peers) == 0 {
			continue
		}
		if !slices.ContainsFunc(peers, func(peer string) bool { return slices.Contains(wanted, peer) }) {
			victims = append(victims, peers[0])
		}
		wanted = slices.Concat(wanted, []string{x.host.Node}, victims)
	}
	wanted = append(wanted, faulty...)
	for _, link := range firewall.Links(ev, faults[0].host) {
		if link.Peer != "" {
			wanted = append(wanted, link.Peer)
		}
	}
	isServer := map[string]bool{}
	for i := range ev.Nodes {
		if node := &ev.Nodes[i]; node.Name != "" && !capacity.Dead(node) {
			wanted, isServer[node.Name] = append(wanted, node.Name), node.Server
		}
	}
	var serverNames, agentNames []string
	hasAgents := servers(ev) < len(isServer)
	for _, name := range wanted {
		// A server for which the lab has no room can still be a peer.
		isPeer := slices.Contains(victims, name) && !slices.Contains(faulty, name) || !hasAgents && m.servers == 1
		switch {
		case slices.Contains(serverNames, name) || slices.Contains(agentNames, name):
		case isServer[name] && len(serverNames) < m.servers:
			serverNames = append(serverNames, name)
		case (!isServer[name] || isPeer) && len(agentNames) < mostRealAgents:
			agentNames = append(agentNames, name)
		}
	}
	for i, name := range slices.Sorted(slices.Values(serverNames)) {
		m.seats[name] = scenario.NthServer(i)
	}
	for i, name := range slices.Sorted(slices.Values(agentNames)) {
		m.seats[name] = scenario.Agent(i)
	}
	m.agents = len(agentNames)
	return m
}

func failingPeers(ev *evidence.Evidence, host *evidence.Host) []string {
	var peers []string
	for _, link := range firewall.Links(ev, host) {
		if link.Fails {
			peers = append(peers, link.Peer)
		}
	}
	return peers
}

func (m *labMap) isSeated(node string) bool { return m.seats[node] != "" }

// addresses gives what in the lab stands for ranges of the source: nothing for strangers, and false if that cannot be told.
func (m *labMap) addresses(values []evidence.Value) (mapped []string, ok bool) {
	var builder netipx.IPSetBuilder
	for _, value := range values {
		if value.First.Is4() {
			builder.AddRange(netipx.IPRangeFrom(value.First, value.Last))
		}
	}
	set, err := builder.IPSet()
	if err != nil {
		return nil, false
	}
	if everything := netip.PrefixFrom(netip.IPv4Unspecified(), 0); set.ContainsPrefix(everything) {
		return []string{everything.String()}, true
	}
	if loopback := netip.MustParsePrefix("127.0.0.0/8"); set.OverlapsPrefix(loopback) {
		mapped = append(mapped, loopback.String())
	}
	for i, source := range m.sourceRanges {
		// Which of the lab's nodes gets which part of the pod range is not known beforehand.
		if set.ContainsPrefix(source) {
			mapped = append(mapped, m.ranges[i].String())
		} else if set.OverlapsPrefix(source) {
			return nil, false
		}
	}
	return append(mapped, m.nodesIn(set)...), true
}

func (m *labMap) nodesIn(set *netipx.IPSet) []string {
	var seated []string
	holdsAll := len(m.ev.Nodes) > 1
	for i := range m.ev.Nodes {
		node := &m.ev.Nodes[i]
		holds := set.Contains(firewall.UnderlayAddress(node))
		if seat, isSeated := m.seats[node.Name]; holds && isSeated {
			seated = append(seated, addressOf(seat))
		}
		holdsAll = holdsAll && (holds || capacity.Dead(node))
	}
	if holdsAll {
		return []string{labNetwork}
	}
	slices.Sort(seated)
	return seated
}

// sharedDevices have the same name on any node.
var sharedDevices = []string{"lo", "cni0", "cni+", "flannel.1", "flannel-wg", "flannel+", "flannel.+", "veth+"}

// device gives the lab's name for a host's device or pattern of devices, or "" if it has none like it.
func (m *labMap) device(host *evidence.Host, name string) string {
	if slices.Contains(sharedDevices, name) {
		return name
	}
	uplink := m.uplink(host)
	if prefix, isPattern := strings.CutSuffix(name, "+"); name == uplink || isPattern && strings.HasPrefix(uplink, prefix) {
		return labUplink
	}
	return ""
}

func (m *labMap) uplink(host *evidence.Host) string {
	underTunnel, byDefault := "", ""
	for _, device := range host.Interfaces {
		underTunnel = cmp.Or(underTunnel, device.VXLANDevice)
	}
	if route := find(host.Routes, func(r evidence.Route) bool { return r.Destination.Bits() == 0 }); route != nil {
		byDefault = route.Device
	}
	return cmp.Or(firewall.Links(m.ev, host)[0].Device, underTunnel, byDefault)
}
