// Package firewall follows a packet through a host's iptables and nft rules.
package firewall

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// Direction is the way that a packet takes through a host.
type Direction string

// The directions.
const (
	Inbound   Direction = "inbound"
	Outbound  Direction = "outbound"
	Forwarded Direction = "forwarded"
)

// hooks are the places where each direction meets chains, in order.
var hooks = map[Direction][]string{
	Inbound:   {"ingress", "prerouting", "input"},
	Outbound:  {"output", "postrouting", "egress"},
	Forwarded: {"ingress", "prerouting", "forward", "postrouting", "egress"},
}

// Packet is an IPv4 packet after any DNAT. A zero field is unknown: an unknown device is one of the
// host's uplinks, an unknown address is another machine's, and an unknown source port is ephemeral.
type Packet struct {
	Direction Direction
	In, Out   string
	From, To  netip.Addr
	// Service is the destination that the rules before DNAT see, if the packet was sent to a Service.
	Service netip.Addr
	// Protocol is tcp, udp or icmp.
	Protocol         string
	Port, SourcePort int
	Length           int
	// Established is false for the first packet of a connection.
	Established bool
	// UnknownToPolicies is set if the network policy controller has no rules for the packet's pod.
	UnknownToPolicies bool
}

// Rules are a host's rules, indexed for walking.
type Rules struct {
	byHook map[string][]*evidence.Chain
	chains map[chainID]*evidence.Chain
	sets   map[setID]*evidence.Set
	// whole means that the rules were captured, not pasted.
	whole bool
}

type chainID struct {
	backend     evidence.FirewallBackend
	table, name string
}

type setID struct{ table, name string }

// priorities are those of the iptables tables that can drop. nat cannot, and has most of a node's rules.
var priorities = map[string]int{"raw": -300, "mangle": -150, "filter": 0, "security": 50}

// Of indexes a host's rules. A host with none gives Unknown for every packet.
func Of(host *evidence.Host) *Rules {
	r := &Rules{
		byHook: map[string][]*evidence.Chain{}, chains: map[chainID]*evidence.Chain{}, sets: map[setID]*evidence.Set{},
		whole: slices.Contains(host.Captured, evidence.CaptureIPTables),
	}
	if host.Firewall == nil {
		return r
	}
	for i := range host.Firewall.Sets {
		set := &host.Firewall.Sets[i]
		r.sets[setID{set.Table, set.Name}] = set
	}
	for i := range host.Firewall.Chains {
		chain := &host.Firewall.Chains[i]
		r.chains[chainID{chain.Backend, tableOf(chain), chain.Name}] = chain
	}
	for i := range host.Firewall.Chains {
		chain := &host.Firewall.Chains[i]
		if hook, _ := Hook(chain); hook != "" && !r.MirrorsIPTables(chain) {
			r.byHook[hook] = append(r.byHook[hook], chain)
		}
	}
	for _, chains := range r.byHook {
		slices.SortStableFunc(chains, func(a, b *evidence.Chain) int {
			_, first := Hook(a)
			_, second := Hook(b)
			return cmp.Compare(first, second)
		})
	}
	return r
}

// tableOf allows for a rule that was pasted alone, with no table.
func tableOf(chain *evidence.Chain) string { return cmp.Or(chain.Table, "filter") }

// Hook says where the kernel calls a chain. It returns "" for a chain that only other chains call.
func Hook(chain *evidence.Chain) (hook string, priority int) {
	if chain.Backend == evidence.NFTables {
		return chain.Hook, chain.Priority
	}
	priority, canDrop := priorities[tableOf(chain)]
	if !canDrop || !slices.Contains([]string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}, chain.Name) {
		return "", 0
	}
	return strings.ToLower(chain.Name), priority
}

// MirrorsIPTables is true for nft's view of a chain that iptables-save shows too, and more fully.
func (r *Rules) MirrorsIPTables(chain *evidence.Chain) bool {
	table, isIPv4 := strings.CutPrefix(chain.Table, "ip ")
	return chain.Backend == evidence.NFTables && isIPv4 && r.chains[chainID{evidence.IPTables, table, chain.Name}] != nil
}

// Called returns the chain that a rule of another chain jumps to, or nil.
func (r *Rules) Called(from *evidence.Chain, rule *evidence.Rule) *evidence.Chain {
	return r.chains[chainID{from.Backend, tableOf(from), rule.Target}]
}

// Elements returns what a match in a chain compares with. It is false if that is not known.
func (r *Rules) Elements(chain *evidence.Chain, match evidence.Match) ([]evidence.Element, bool) {
	if match.Set == "" {
		return match.Elements, len(match.Fields) > 0
	}
	id := setID{name: match.Set}
	if chain.Backend == evidence.NFTables {
		id.table = chain.Table
	}
	set := r.sets[id]
	if set == nil || set.Unread {
		return nil, false
	}
	return set.Elements, true
}

func (p Packet) destinationAt(base *evidence.Chain) netip.Addr {
	const dnatPriority = -100
	hook, priority := Hook(base)
	isBeforeDNAT := hook == "ingress" || hook == "prerouting" && priority < dnatPriority
	if p.Service.IsValid() && isBeforeDNAT {
		return p.Service
	}
	return p.To
}

// Evaluate follows a packet through every base chain on its path. An accept ends only its own base
// chain, so the packet must get through all of them.
func (r *Rules) Evaluate(packet Packet) Verdict {
	w := walk{Rules: r, packet: packet, known: map[entry][]ending{}}
	verdict := Verdict{Outcome: Accepted, Direction: packet.Direction}
	if len(r.chains) == 0 && !r.whole {
		verdict.Outcome = Unknown
	}
	states := []state{{}}
	for _, hook := range hooks[packet.Direction] {
		for _, base := range r.byHook[hook] {
			// The cached results of chains are valid for one destination only.
			if to := packet.destinationAt(base); to != w.packet.To {
				w.packet.To, w.known = to, map[entry][]ending{}
			}
			var drops []ending
			states, drops = w.throughBase(base, states)
			if w.gaveUp {
				return Verdict{Outcome: Unknown, Direction: packet.Direction}
			}
			if len(states) == 0 {
				// The last drop is the certain one. Earlier ones only may match.
				return drops[len(drops)-1].verdict(Dropped, base, packet.Direction)
			}
			for _, drop := range drops {
				if suspect := drop.verdict(Unknown, base, packet.Direction); suspect.suspicion() > verdict.suspicion() {
					verdict = suspect
				}
			}
		}
	}
	return verdict
}
