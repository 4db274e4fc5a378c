package replicate

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// mostRealAgents keeps a replica within a small machine.
	mostRealAgents = 3
	labUplink      = "eth0"
)

// labMap translates the source's nodes, addresses and names for the lab.
type labMap struct {
	ev     *evidence.Evidence
	agents int
	// machines maps the names of the source's nodes to the lab's real machines.
	machines      map[string]scenario.Target
	nodeAddresses map[string]netip.Addr
	network       *network
	nodeRange     netip.Prefix

	names   *namemap.Map
	aliases map[namemap.Kind]map[string]string
	// namesSingleNodes means that some rule matches some nodes and not others.
	namesSingleNodes bool
}

// assignMachines gives real machines to the most wanted nodes. The machines are numbered in the order of the nodes' names, so
// agent-1 of a small cluster is agent-1 of its replica.
func assignMachines(ev *evidence.Evidence, faults []hostFault, mostServers, mostAgents int) *labMap {
	m := &labMap{ev: ev, machines: map[string]scenario.Target{}, names: &namemap.Map{}, aliases: map[namemap.Kind]map[string]string{}}
	wanted, onlyPeers := wantedNodes(ev, faults)
	isServer := map[string]bool{}
	for _, node := range liveNodes(ev) {
		wanted, isServer[node.Name] = append(wanted, node.Name), node.Server
	}
	var serverNames, agentNames []string
	hasAgent := slices.Contains(slices.Collect(maps.Values(isServer)), false)
	hasOnlyServers := !hasAgent || servers(ev) >= len(isServer)
	needsAgents := mostServers == 1 && hasOnlyServers
	for _, name := range lists.Unique(wanted) {
		// A server that gets no server machine can still be a peer, as an agent.
		canBeAgent := !isServer[name] || needsAgents || slices.Contains(onlyPeers, name)
		switch {
		case isServer[name] && len(serverNames) < mostServers:
			serverNames = append(serverNames, name)
		case canBeAgent && len(agentNames) < mostAgents:
			agentNames = append(agentNames, name)
		}
	}
	for i, name := range slices.Sorted(slices.Values(serverNames)) {
		m.machines[name] = scenario.NthServer(i)
	}
	for i, name := range slices.Sorted(slices.Values(agentNames)) {
		m.machines[name] = scenario.Agent(i)
	}
	m.agents = len(agentNames)
	return m
}

// wantedNodes lists the faulty nodes, each with a peer whose traffic with it fails, then other peers, then the nodes with a firewall.
// onlyPeers are the failing peers that have no fault of their own.
func wantedNodes(ev *evidence.Evidence, faults []hostFault) (wanted, onlyPeers []string) {
	var faulty, victims []string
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
	return append(wanted, byFirewallSize(ev)...), lists.Without(victims, faulty)
}

// liveNodes are the captured hosts if the evidence has several and no Nodes, as in archives from collect.
func liveNodes(ev *evidence.Evidence) []evidence.Node {
	hosts := lists.Filter(ev.Hosts, func(host evidence.Host) bool { return host.Node != "" && isCaptured(host) })
	if len(ev.Nodes) == 0 && len(hosts) > 1 {
		isServer := func(unit evidence.Unit) bool { return unit.Name == k3s.ServerUnit || unit.Name == "rke2-server" }
		return lists.Map(hosts, func(host evidence.Host) evidence.Node {
			return evidence.Node{Name: host.Node, Server: slices.ContainsFunc(host.Units, isServer)}
		})
	}
	return lists.Filter(ev.Nodes, func(node evidence.Node) bool { return node.Name != "" && !capacity.Dead(&node) })
}

// byFirewallSize names the live nodes that have rules of their own, those with most first.
func byFirewallSize(ev *evidence.Evidence) []string {
	sizes := map[string]int{}
	for _, host := range ev.Hosts {
		if size := countHostRules(&host); size > 0 {
			sizes[host.Node] = size
		}
	}
	names := lists.Map(liveNodes(ev), func(node evidence.Node) string { return node.Name })
	names = lists.Filter(names, func(name string) bool { return sizes[name] > 0 })
	slices.SortStableFunc(names, func(a, b string) int { return sizes[b] - sizes[a] })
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

func (m *labMap) hasMachine(node string) bool { return m.machines[node] != "" }

// useRanges sets the copied ranges, if any, and adds the names that any script may use to the map.
func (m *labMap) useRanges(copied *network) {
	m.network = cmp.Or(copied, defaultNetwork)
	m.readNodeAddresses()
	m.names.NodeAddresses = slices.SortedFunc(maps.Values(m.nodeAddresses), netip.Addr.Compare)
	m.chooseNodeRange()
	for _, name := range slices.Sorted(maps.Keys(m.machines)) {
		m.names.Add(namemap.Node, name, string(m.machines[name]))
		if address, isKnown := m.nodeAddresses[name]; isKnown {
			m.names.Add(namemap.Address, address.String(), addressOf(m.machines[name]))
		}
	}
	for i := range m.ev.Hosts {
		if host := &m.ev.Hosts[i]; m.hasMachine(host.Node) {
			m.names.Add(namemap.Device, m.uplinkOf(host), labUplink)
			if network := firewall.Links(m.ev, host)[0].Network; holdsAll(network, m.names.NodeAddresses) {
				m.names.Add(namemap.Network, network.String(), labNetwork)
			}
		}
	}
	for i, inLab := range m.network.ranges() {
		m.names.Add(namemap.Network, m.network.unmoved[i].String(), inLab.String())
	}
}

// holdsAll is false if there is no address.
func holdsAll(network netip.Prefix, addresses []netip.Addr) bool {
	return len(addresses) > 0 && len(lists.Filter(addresses, network.Contains)) == len(addresses)
}

// alias returns the same alias for a name each time. For a new name it calls format with the next number.
func (m *labMap) alias(kind namemap.Kind, name string, format func(int) string) string {
	if m.aliases[kind] == nil {
		m.aliases[kind] = map[string]string{}
	}
	if m.aliases[kind][name] == "" {
		m.aliases[kind][name] = format(len(m.aliases[kind]) + 1)
		m.names.Add(kind, name, m.aliases[kind][name])
	}
	return m.aliases[kind][name]
}

// knownName keeps the name of a chain, a table, a set or a zone if it is made of the vocabulary. Otherwise it returns its alias, if any.
func (m *labMap) knownName(source string) string {
	if namePattern.MatchString(source) && isSafeWord(source) && !twoNumbers.MatchString(source) {
		return source
	}
	return m.aliases[namemap.Firewall][source]
}

// name is like knownName, but invents an alias for a name that has none.
func (m *labMap) name(source string) string {
	if known := m.knownName(source); known != "" {
		return known
	}
	return m.alias(namemap.Firewall, source, func(n int) string { return fmt.Sprint("copied_", n) })
}

func (m *labMap) uplinkOf(host *evidence.Host) string {
	uplink := firewall.Links(m.ev, host)[0].Device
	for _, device := range host.Interfaces {
		uplink = cmp.Or(uplink, device.VXLANDevice)
	}
	if byDefault := lists.Find(host.Routes, func(r evidence.Route) bool { return r.Destination.Bits() == 0 }); byDefault != nil {
		uplink = cmp.Or(uplink, byDefault.Device)
	}
	return uplink
}
