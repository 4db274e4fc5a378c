package replicate

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var (
	labNetwork = addressOf(scenario.NodeNetwork)

	// The lab's machines are in defaultNodeRange. They move to rangeInTen where the source's are in 10.0.0.0/8,
	// so that a rule for all of that network holds both the nodes and the pods, as it does on the source.
	defaultNodeRange = netip.MustParsePrefix("172.28.0.0/16")
	rangeInTen       = netip.MustParsePrefix("10.213.0.0/16")
	netTen           = netip.MustParsePrefix("10.0.0.0/8")

	// sameEverywhere are the ranges that mean the same on any machine.
	sameEverywhere = prefixes("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32", "::/96", "fe80::/10", "ff00::/8")
	// strangers is reserved, so nothing answers there. It stands for all that the lab lacks.
	strangers = netip.MustParsePrefix("240.0.0.0/5")
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func addressOf(node scenario.Target) string { return fmt.Sprintf("{{address %s}}", node) }

// parseSpan reads an address, a network or a range.
func parseSpan(text string) (netipx.IPRange, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netipx.IPRangeFrom(address, address), address.Zone() == ""
	}
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return netipx.RangeOfPrefix(prefix), true
	}
	span, err := netipx.ParseIPRange(text)
	return span, err == nil
}

func spell(span netipx.IPRange) string {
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

// addresses gives what stands in the lab for a list of the source's addresses, or nil if that cannot be told.
func (m *labMap) addresses(list string) []string {
	var all []string
	for text := range strings.SplitSeq(list, ",") {
		span, isSpan := parseSpan(text)
		if !isSpan {
			return nil
		}
		words, isKnown := m.counterparts(span)
		if !isKnown {
			return nil
		}
		if len(words) == 0 {
			words = []string{m.stranger(span)}
		}
		if len(words) == 1 && words[0] != spell(span) {
			m.names.Add(kindOfSpan(span), spell(span), words[0])
		}
		all = appendNew(all, words...)
	}
	return all
}

func kindOfSpan(span netipx.IPRange) namemap.Kind {
	if span.From() == span.To() {
		return namemap.Address
	}
	return namemap.Network
}

// counterparts gives nothing for addresses that the lab lacks.
func (m *labMap) counterparts(span netipx.IPRange) (words []string, isKnown bool) {
	prefix, isPrefix := span.Prefix()
	isCommon := slices.ContainsFunc(sameEverywhere, func(common netip.Prefix) bool { return capacity.Contains(common, prefix) })
	if isPrefix && (prefix.Bits() == 0 || isCommon) {
		return []string{spell(span)}, true
	}
	nodes := m.nodesIn(span)
	holdsAllNodes := slices.Equal(nodes, []string{labNetwork})
	for i, source := range m.sourceRanges {
		switch {
		case holds(span, source):
			words = append(words, m.ranges[i].String())
		case !span.Overlaps(netipx.RangeOfPrefix(source)):
		case i >= m.podRanges && isPrefix:
			return []string{spell(netipx.RangeOfPrefix(moves{{source, m.ranges[i]}}.apply(prefix)))}, true
		default:
			// Which of the lab's nodes gets which part of the pod range is not known beforehand.
			return nil, false
		}
	}
	sameNodes := holdsAllNodes && holds(span, m.nodeRange) || len(nodes) == 0 && !span.Overlaps(netipx.RangeOfPrefix(m.nodeRange))
	if len(words) > 0 && sameNodes && isPrefix && !isPublic(prefix) && slices.Equal(m.sourceRanges, m.ranges) {
		return []string{prefix.String()}, true
	}
	m.namesSingleNodes = m.namesSingleNodes || len(nodes) > 0 && !holdsAllNodes
	return append(words, nodes...), true
}

func (m *labMap) nodesIn(span netipx.IPRange) []string {
	var seated []string
	holdsAll := span.From() != span.To()
	for name, address := range m.nodeAddresses {
		isIn := span.Contains(address)
		if seat, isSeated := m.seats[name]; isIn && isSeated {
			seated = append(seated, addressOf(seat))
		}
		holdsAll = holdsAll && isIn
	}
	if holdsAll && len(seated) > 0 {
		return []string{labNetwork}
	}
	slices.Sort(seated)
	return seated
}

// stranger gives each address or network that the lab lacks its own stand-in. No two overlap, which sets would refuse.
func (m *labMap) stranger(span netipx.IPRange) string {
	return m.alias(kindOfSpan(span), spell(span), func(n int) string {
		switch {
		case span.From().Is6():
			return fmt.Sprintf("100::%x:%x", n>>16, n&0xffff)
		case span.From() == span.To():
			return fmt.Sprintf("240.%d.%d.%d", byte(n>>16), byte(n>>8), byte(n))
		}
		return fmt.Sprintf("%d.%d.%d.0/24", 241+n>>16%7, byte(n>>8), byte(n))
	})
}

// isStranger reports whether a value of a rule or a set holds only addresses that the lab lacks.
func (m *labMap) isStranger(value evidence.Value) bool {
	if !value.First.IsValid() {
		return false
	}
	words, isKnown := m.counterparts(netipx.IPRangeFrom(value.First, value.Last))
	return isKnown && len(words) == 0
}

// readNodeAddresses reads those of the live nodes. Archives of collect show no Nodes, and then the hosts' uplinks stand for them.
func (m *labMap) readNodeAddresses() {
	m.nodeAddresses = map[string]netip.Addr{}
	for i := range m.ev.Nodes {
		if node := &m.ev.Nodes[i]; firewall.UnderlayAddress(node).IsValid() && (!capacity.Dead(node) || m.isSeated(node.Name)) {
			m.nodeAddresses[node.Name] = firewall.UnderlayAddress(node)
		}
	}
	if len(m.ev.Nodes) > 0 {
		return
	}
	for i := range m.ev.Hosts {
		host := &m.ev.Hosts[i]
		name := m.uplinkOf(host)
		if uplink := find(host.Interfaces, func(device evidence.Interface) bool { return device.Name == name }); uplink != nil {
			if address := find(uplink.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() }); address != nil {
				m.nodeAddresses[host.Node] = address.Addr()
			}
		}
	}
}

// chooseNodeRange keeps clear of the source's own nodes, which the machine that runs the lab may need to reach.
func (m *labMap) chooseNodeRange() {
	isElsewhere := func(address netip.Addr) bool { return !netTen.Contains(address) || rangeInTen.Contains(address) }
	addresses := slices.Collect(maps.Values(m.nodeAddresses))
	m.nodeRange = rangeInTen
	if len(addresses) == 0 || slices.ContainsFunc(addresses, isElsewhere) || slices.ContainsFunc(m.ranges, rangeInTen.Overlaps) {
		m.nodeRange = defaultNodeRange
	}
}
