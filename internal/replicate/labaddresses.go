package replicate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var (
	labNetwork = addressOf(scenario.NodeNetwork)

	// The lab's machines are in defaultNodeRange, or in rangeInTen if the source's nodes are in 10.0.0.0/8. A rule for all of
	// 10.0.0.0/8 then matches both nodes and pods, as it does on the source.
	defaultNodeRange = netip.MustParsePrefix("172.28.0.0/16")
	rangeInTen       = netip.MustParsePrefix("10.213.0.0/16")
	netTen           = netip.MustParsePrefix("10.0.0.0/8")

	// universalRanges are the ranges that mean the same on any machine.
	universalRanges = prefixes(
		"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32", "::/96", "fe80::/10", "ff00::/8",
	)
	// placeholders replace the addresses that the lab lacks. The range is reserved, so nothing answers there.
	placeholders = netip.MustParsePrefix("240.0.0.0/5")
)

func prefixes(texts ...string) []netip.Prefix { return lists.Map(texts, netip.MustParsePrefix) }

func addressOf(node scenario.Target) string { return fmt.Sprintf("{{address %s}}", node) }

func parseRange(text string) (netipx.IPRange, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netipx.IPRangeFrom(address, address), address.Zone() == ""
	}
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return netipx.RangeOfPrefix(prefix), true
	}
	span, err := netipx.ParseIPRange(text)
	return span, err == nil
}

func formatRange(span netipx.IPRange) string {
	if span.From() == span.To() {
		return span.From().String()
	}
	if prefix, isPrefix := span.Prefix(); isPrefix {
		return prefix.String()
	}
	return span.String()
}

func holds(span netipx.IPRange, prefix netip.Prefix) bool {
	return span.Contains(prefix.Addr()) && span.Contains(netipx.PrefixLastIP(prefix))
}

// addresses translates a comma-separated list of addresses, networks and ranges. It returns nil if one cannot be translated.
func (m *labMap) addresses(list string) []string {
	var all []string
	for text := range strings.SplitSeq(list, ",") {
		span, isRange := parseRange(text)
		if !isRange {
			return nil
		}
		words, isKnown := m.counterparts(span)
		if !isKnown {
			return nil
		}
		if len(words) == 0 {
			words = []string{m.placeholder(span)}
		}
		if len(words) == 1 && words[0] != formatRange(span) {
			m.names.Add(kindOfRange(span), formatRange(span), words[0])
		}
		all = lists.AppendNew(all, words...)
	}
	return all
}

func isUniversal(prefix netip.Prefix) bool {
	holdsIt := func(common netip.Prefix) bool { return capacity.Contains(common, prefix) }
	return prefix.Bits() == 0 || slices.ContainsFunc(universalRanges, holdsIt)
}

func kindOfRange(span netipx.IPRange) namemap.Kind {
	if span.From() == span.To() {
		return namemap.Address
	}
	return namemap.Network
}

// counterparts returns the lab's addresses for a range of the source. If the lab has none, words is empty and isKnown is true.
func (m *labMap) counterparts(span netipx.IPRange) (words []string, isKnown bool) {
	prefix, isPrefix := span.Prefix()
	if isUniversal(prefix) {
		return []string{formatRange(span)}, true
	}
	nodes := m.nodesIn(span)
	holdsAllNodes := slices.Equal(nodes, []string{labNetwork})
	ranges := m.network.ranges()
	for i, source := range m.network.unmoved {
		switch isForServices := i >= len(m.network.pools); {
		case holds(span, source):
			words = append(words, ranges[i].String())
		case !span.Overlaps(netipx.RangeOfPrefix(source)):
		case isForServices && isPrefix:
			return []string{formatRange(netipx.RangeOfPrefix(moves{{source, ranges[i]}}.apply(prefix)))}, true
		default:
			// It is not known in advance which node of the lab gets which part of the pod range.
			return nil, false
		}
	}
	// A private network is kept as it is if it matches the same things in the lab as on the source.
	allInBoth := holdsAllNodes && holds(span, m.nodeRange)
	noneInBoth := len(nodes) == 0 && !span.Overlaps(netipx.RangeOfPrefix(m.nodeRange))
	sameNodes, sameRanges := allInBoth || noneInBoth, len(words) > 0 && len(m.network.moves) == 0
	if sameNodes && sameRanges && isPrefix && !isPublic(prefix) {
		return []string{prefix.String()}, true
	}
	if len(nodes) > 0 && !holdsAllNodes {
		m.namesSingleNodes = true
	}
	return append(words, nodes...), true
}

func (m *labMap) nodesIn(span netipx.IPRange) []string {
	var inLab []string
	holdsEach := span.From() != span.To()
	for name, address := range m.nodeAddresses {
		if !span.Contains(address) {
			holdsEach = false
		} else if m.hasMachine(name) {
			inLab = append(inLab, addressOf(m.machines[name]))
		}
	}
	if holdsEach && len(inLab) > 0 {
		return []string{labNetwork}
	}
	slices.Sort(inLab)
	return inLab
}

// placeholder returns a separate placeholder for each address or network, because sets refuse overlapping elements.
func (m *labMap) placeholder(span netipx.IPRange) string {
	return m.alias(kindOfRange(span), formatRange(span), func(n int) string {
		switch {
		case span.From().Is6():
			return fmt.Sprintf("100::%x:%x", n>>16, n&0xffff)
		case span.From() == span.To():
			return fmt.Sprintf("240.%d.%d.%d", byte(n>>16), byte(n>>8), byte(n))
		}
		return fmt.Sprintf("%d.%d.%d.0/24", 241+(n>>16)%7, byte(n>>8), byte(n))
	})
}

// isOutsideLab reports whether a value of a rule or a set holds only addresses that the lab lacks.
func (m *labMap) isOutsideLab(value evidence.Value) bool {
	if !value.First.IsValid() {
		return false
	}
	words, isKnown := m.counterparts(netipx.IPRangeFrom(value.First, value.Last))
	return isKnown && len(words) == 0
}

// readNodeAddresses reads the addresses of the live nodes. An archive from collect has no Nodes, so it uses the hosts' uplinks.
func (m *labMap) readNodeAddresses() {
	m.nodeAddresses = map[string]netip.Addr{}
	for _, node := range m.ev.Nodes {
		isWanted := !capacity.Dead(&node) || m.hasMachine(node.Name)
		if address := firewall.UnderlayAddress(&node); isWanted && address.IsValid() {
			m.nodeAddresses[node.Name] = address
		}
	}
	if len(m.ev.Nodes) > 0 {
		return
	}
	for _, host := range m.ev.Hosts {
		if uplink := deviceNamed(&host, m.uplinkOf(&host)); uplink != nil {
			if address := lists.Find(uplink.Addresses, isIPv4); address != nil {
				m.nodeAddresses[host.Node] = address.Addr()
			}
		}
	}
}

// chooseNodeRange avoids the source's node addresses, which the machine that runs the lab may need to reach.
func (m *labMap) chooseNodeRange() {
	isElsewhere := func(address netip.Addr) bool { return !netTen.Contains(address) || rangeInTen.Contains(address) }
	addresses, isTaken := m.names.NodeAddresses, slices.ContainsFunc(m.network.ranges(), rangeInTen.Overlaps)
	m.nodeRange = rangeInTen
	if isTaken || len(addresses) == 0 || slices.ContainsFunc(addresses, isElsewhere) {
		m.nodeRange = defaultNodeRange
	}
}
