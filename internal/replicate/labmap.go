package replicate

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// mostRealAgents keeps a replica within a small machine.
	mostRealAgents = 3
	labUplink      = "eth0"
)

// labMap turns the source's nodes, addresses and devices into the lab's.
type labMap struct {
	ev              *evidence.Evidence
	servers, agents int
	// seats are the real machines, by the name of the node that each stands for.
	seats         map[string]scenario.Target
	nodeAddresses map[string]netip.Addr
	// sourceRanges are the pod and service ranges, and ranges what they have become.
	sourceRanges, ranges []netip.Prefix
	// podRanges counts the first of those, which are for pods.
	podRanges int
	nodeRange netip.Prefix

	names   *namemap.Map
	aliases map[namemap.Kind]map[string]string
	// namesSingleNodes means that a rule holds some nodes and not others.
	namesSingleNodes bool
}

// seatNodes chooses the nodes that get a real machine: faulty ones, each with a peer that it fails, then those with a firewall.
// They keep the order of their names, so that a small cluster's agent-1 is the replica's too.
func seatNodes(ev *evidence.Evidence, faults []hostFault, serverSeats, agentSeats int) *labMap {
	defaults := []netip.Prefix{k3sPods, k3sServices}
	m := &labMap{
		ev: ev, servers: serverSeats, seats: map[string]scenario.Target{}, sourceRanges: defaults, ranges: defaults, podRanges: 1,
		names: &namemap.Map{}, aliases: map[namemap.Kind]map[string]string{},
	}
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
	if len(faults) > 0 {
		for _, link := range firewall.Links(ev, faults[0].host) {
			if link.Peer != "" {
				wanted = append(wanted, link.Peer)
			}
		}
	}
	wanted = append(wanted, byFirewallSize(ev)...)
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
		case (!isServer[name] || isPeer) && len(agentNames) < agentSeats:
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

// byFirewallSize names the live nodes that have rules of their own, those with most first.
func byFirewallSize(ev *evidence.Evidence) []string {
	sizes := map[string]int{}
	for i := range ev.Hosts {
		if size := ownRules(&ev.Hosts[i]); size > 0 {
			sizes[ev.Hosts[i].Node] = size
		}
	}
	var names []string
	for i := range ev.Nodes {
		if node := &ev.Nodes[i]; sizes[node.Name] > 0 && node.Name != "" && !capacity.Dead(node) {
			names = append(names, node.Name)
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(sizes[b], sizes[a]) })
	return names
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

// useRanges takes the ranges that were copied, if any were, and enters the names that any script may use.
func (m *labMap) useRanges(copied *network) {
	if copied != nil {
		m.sourceRanges, m.ranges, m.podRanges = copied.unmoved, copied.ranges(), len(copied.pools)
	}
	m.readNodeAddresses()
	m.chooseNodeRange()
	for _, name := range slices.Sorted(maps.Keys(m.seats)) {
		m.names.Add(namemap.Node, name, string(m.seats[name]))
		if address, isKnown := m.nodeAddresses[name]; isKnown {
			m.names.Add(namemap.Address, address.String(), addressOf(m.seats[name]))
		}
	}
	for i := range m.ev.Hosts {
		if host := &m.ev.Hosts[i]; m.isSeated(host.Node) {
			m.names.Add(namemap.Device, m.uplinkOf(host), labUplink)
			if network := firewall.Links(m.ev, host)[0].Network; network.IsValid() {
				m.names.Add(namemap.Network, network.String(), labNetwork)
			}
		}
	}
	for i, source := range m.sourceRanges {
		m.names.Add(namemap.Network, source.String(), m.ranges[i].String())
	}
}

// alias gives a name the same stand-in each time. spell is given a new number.
func (m *labMap) alias(kind namemap.Kind, name string, spell func(int) string) string {
	if m.aliases[kind] == nil {
		m.aliases[kind] = map[string]string{}
	}
	if m.aliases[kind][name] == "" {
		m.aliases[kind][name] = spell(len(m.aliases[kind]) + 1)
		m.names.Add(kind, name, m.aliases[kind][name])
	}
	return m.aliases[kind][name]
}

// name keeps the name of a chain, a table, a set or a zone only if it is made of the vocabulary.
func (m *labMap) name(source string) string {
	if namePattern.MatchString(source) && isPlain(source) {
		return source
	}
	return m.alias(namemap.Firewall, source, func(n int) string { return fmt.Sprint("copied_", n) })
}

func (m *labMap) uplinkOf(host *evidence.Host) string {
	underTunnel, byDefault := "", ""
	for _, device := range host.Interfaces {
		underTunnel = cmp.Or(underTunnel, device.VXLANDevice)
	}
	if route := find(host.Routes, func(r evidence.Route) bool { return r.Destination.Bits() == 0 }); route != nil {
		byDefault = route.Device
	}
	return cmp.Or(firewall.Links(m.ev, host)[0].Device, underTunnel, byDefault)
}
