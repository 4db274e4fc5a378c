// Package hostfirewall finds the rule of a host that drops a packet, and writes the commands that allow the packet permanently.
package hostfirewall

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Firewall is one host's rules, with its links to other nodes.
type Firewall struct {
	Host  *evidence.Host
	Rules *firewall.Rules
	Links []firewall.Link
	facts *rule.Facts
}

var firewalls = rule.Once(func(*rule.Facts) map[*evidence.Host]*Firewall { return map[*evidence.Host]*Firewall{} })

// Of returns the firewall of one of the evidence's hosts.
func Of(f *rule.Facts, host *evidence.Host) *Firewall {
	known := firewalls(f)
	if known[host] == nil {
		known[host] = &Firewall{Host: host, Rules: firewall.Of(host), Links: firewall.Links(f.Evidence, host), facts: f}
	}
	return known[host]
}

// Drop is what a host's rules do with a packet. Its Outcome says whether they really drop it.
type Drop struct {
	*Firewall
	firewall.Verdict
	Packet firewall.Packet
}

// Follow takes a packet through the rules.
func (w *Firewall) Follow(packet firewall.Packet) Drop {
	return Drop{Firewall: w, Verdict: w.Rules.Evaluate(packet), Packet: packet}
}

// ForAnyPods returns a packet between two pods, and copies of it for other pods of the same two nodes.
// It has one address from each part of a node's subnet that the host's own rules name, since a rule may match only that part.
func (w *Firewall) ForAnyPods(packet firewall.Packet) []firewall.Packet {
	var packets []firewall.Packet
	receivers := w.namedNeighbours(packet.To)
	for _, packet.From = range w.namedNeighbours(packet.From) {
		for _, packet.To = range receivers {
			packets = append(packets, packet)
		}
	}
	return packets
}

// namedNeighbours returns a pod's address, and a few other addresses of its subnet that the host's own rules name.
func (w *Firewall) namedNeighbours(pod netip.Addr) []netip.Addr {
	const most = 8
	addresses, subnets := []netip.Addr{pod}, clusterOf(w.facts).subnets
	at := slices.IndexFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(pod) })
	if at < 0 {
		return addresses
	}
	for _, chain := range w.Host.Firewall.Chains {
		if facts.HasPrefix(chain.Name, "KUBE-", "CNI-") {
			continue
		}
		for _, r := range chain.Rules {
			for _, named := range []netip.Prefix{r.From, r.To} {
				isNew := subnets[at].Contains(named.Addr()) && !slices.ContainsFunc(addresses, named.Contains)
				if isNew && len(addresses) < most {
					addresses = append(addresses, named.Addr())
				}
			}
		}
	}
	return addresses
}

// On follows a packet of a node's link to a peer, or to any peer if that is "". It reports whether the packet is dropped.
func On(f *rule.Facts, node, peer string, packet func(firewall.Link) firewall.Packet) (Drop, bool) {
	host := f.Host(node)
	if host == nil {
		return Drop{}, false
	}
	wall := Of(f, host)
	at := slices.IndexFunc(wall.Links, func(link firewall.Link) bool { return peer == "" || link.Peer == peer })
	if at < 0 {
		return Drop{}, false
	}
	drop := wall.Follow(packet(wall.Links[at]))
	return drop, drop.Outcome == firewall.Dropped
}

// Between follows a new TCP connection between two nodes, into the receiver and out of the sender.
func Between(f *rule.Facts, from, to string, port int) (Drop, bool) {
	if drop, found := On(f, to, from, func(link firewall.Link) firewall.Packet { return link.TCP(firewall.Inbound, port) }); found {
		return drop, true
	}
	return On(f, from, to, func(link firewall.Link) firewall.Packet { return link.TCP(firewall.Outbound, port) })
}

// Culprit blames the rule or the policy that drops the packet.
func (d Drop) Culprit() detector.Culprit {
	return detector.Culprit{Node: d.Host.Node, Input: d.Host.Input, Rule: detector.RuleIn(d.Chain, d.Rule)}
}

// Explain adds the rule and a detail to a finding, in place of its possible causes.
func (d Drop) Explain(found *detector.Finding, detail string) {
	found.Details, found.Evidence = append(found.Details, detail), slices.Insert(found.Evidence, 0, d.Quote())
	found.Attributes, found.PossibleCauses = d.Attributes(), nil
}

func (d Drop) hasSameRule(other Drop) bool { return d.Chain == other.Chain && d.Rule == other.Rule }

// BlameForFailures adds to a finding the rules that stop failed connections between nodes, if there are any.
// The finding's first fix is the one for a rule that no known tool has loaded.
func BlameForFailures(f *rule.Facts, found *detector.Finding, failed evidence.Attempts, ports ...int) {
	var drops []Drop
	for _, attempt := range failed {
		for _, port := range ports {
			if drop, dropped := Between(f, attempt.From, attempt.To, port); dropped && !slices.ContainsFunc(drops, drop.hasSameRule) {
				drops = append(drops, drop)
			}
		}
	}
	if len(drops) == 0 {
		return
	}
	first := drops[0]
	first.Explain(found, fmt.Sprintf("Node %s drops %s TCP %d in %s.", first.Host.Node, first.Direction, first.Packet.Port, first.Place()))
	Blame(found, found.Fixes[0], drops...)
}
