package vxlanblocked

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/evidence"
)

type direction string

const (
	inbound  direction = "inbound"
	outbound direction = "outbound"
)

// packet is the first VXLAN packet between a node and a peer. Fields that are unknown are zero.
type packet struct {
	direction direction
	port      int
	own, peer netip.Addr
	device    string
}

// certainty is whether a rule matches. Rules have matches that are not modelled, so it has three values.
type certainty int

const (
	never certainty = iota
	maybe
	always
)

func known(matches bool) certainty {
	if matches {
		return always
	}
	return never
}

// block is what stops a packet: a rule, or else its chain's policy.
type block struct {
	chain *evidence.Chain
	rule  *evidence.Rule
	// certain means that no rule could have let the packet through first.
	certain bool
}

func (b block) namesPort() bool { return b.rule != nil && len(b.rule.Ports) > 0 }

func (b block) counted() bool { return b.rule != nil && b.rule.Packets != nil && *b.rule.Packets > 0 }

// hooks are the built-in chains that a packet passes, in order.
var hooks = map[direction][][2]string{
	inbound:  {{"raw", "PREROUTING"}, {"mangle", "PREROUTING"}, {"mangle", "INPUT"}, {"filter", "INPUT"}},
	outbound: {{"raw", "OUTPUT"}, {"mangle", "OUTPUT"}, {"filter", "OUTPUT"}, {"mangle", "POSTROUTING"}},
}

// firewall indexes chains by table and name.
type firewall map[[2]string]*evidence.Chain

func indexFirewall(saved *evidence.Firewall) firewall {
	chains := firewall{}
	for i := range saved.Chains {
		chain := &saved.Chains[i]
		// A rule pasted alone has no table.
		table := chain.Table
		if table == "" {
			table = "filter"
		}
		chains[[2]string{table, chain.Name}] = chain
	}
	return chains
}

// blocks follows a packet through the rules, and gives what would stop it.
func (f firewall) blocks(p packet) (block, bool) {
	for _, hook := range hooks[p.direction] {
		chain := f[hook]
		if chain == nil {
			continue
		}
		w := walk{firewall: f, table: hook[0], packet: p, visited: map[*evidence.Chain]certainty{}}
		if w.through(chain, always) != never && chain.Policy == "DROP" && w.found == nil && len(chain.Rules) > 0 {
			w.found = &block{chain: chain, certain: !w.mayAccept}
		}
		if w.found != nil {
			return *w.found, true
		}
	}
	return block{}, false
}

// walk is one packet's way through one table.
type walk struct {
	firewall  firewall
	table     string
	packet    packet
	visited   map[*evidence.Chain]certainty
	mayAccept bool
	found     *block
}

// through gives the certainty that the packet comes out of a chain, given that it went in.
func (w *walk) through(chain *evidence.Chain, entered certainty) certainty {
	// This also ends loops, which the kernel refuses but a paste may hold.
	if w.visited[chain] >= entered {
		return always
	}
	w.visited[chain] = entered
	here, mayReturn := entered, false
	for i := range chain.Rules {
		rule := &chain.Rules[i]
		match := w.packet.matches(rule)
		ends := false
		switch {
		case match == never:
		case rule.Target == "ACCEPT":
			w.mayAccept, ends = true, match == always
		case rule.Target == "DROP" || rule.Target == "REJECT":
			w.blame(chain, rule, min(here, match))
			ends = match == always
		case rule.Target == "RETURN":
			if match == always {
				return always
			}
			here, mayReturn = maybe, true
		default:
			ends = w.jump(rule.Target, min(here, match)) == never && match == always
		}
		if ends && mayReturn {
			return maybe
		} else if ends {
			return never
		}
	}
	return always
}

// passive targets let a packet go on to the next rule.
var passive = []string{"", "LOG", "NFLOG", "MARK", "CONNMARK", "CT", "NOTRACK", "TRACE", "TCPMSS", "CHECKSUM", "DSCP", "TOS"}

func (w *walk) jump(target string, entered certainty) certainty {
	if chain := w.firewall[[2]string{w.table, target}]; chain != nil {
		return w.through(chain, entered)
	}
	// A chain that an excerpt leaves out might accept the packet, though Kubernetes' own do not.
	if !slices.Contains(passive, target) && !strings.HasPrefix(target, "KUBE-") {
		w.mayAccept = true
	}
	return always
}

// blame keeps the first rule that surely stops the packet, or that might and names its port.
func (w *walk) blame(chain *evidence.Chain, rule *evidence.Rule, reached certainty) {
	b := block{chain: chain, rule: rule, certain: reached == always && !w.mayAccept}
	if (reached == always || b.namesPort()) && (w.found == nil || b.certain && !w.found.certain) {
		w.found = &b
	}
}

func (p packet) matches(rule *evidence.Rule) certainty {
	from, to, device := p.peer, p.own, rule.In
	if p.direction == outbound {
		from, to, device = p.own, p.peer, rule.Out
	}
	match := min(
		known(slices.Contains([]string{"", "all", "udp", "17"}, strings.ToLower(rule.Protocol))),
		known(len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, func(r evidence.PortRange) bool { return r.First <= p.port && p.port <= r.Last })),
		// Each direction of VXLAN is a flow of its own, so none is ever established.
		known(len(rule.States) == 0 || slices.Contains(rule.States, "NEW")),
		matchesAddress(rule.From, from), matchesAddress(rule.To, to), p.matchesDevice(device),
	)
	if rule.OtherMatches {
		// The network policy controller accepts packets that it has marked, and it marks only pods'.
		if strings.Contains(rule.Quote.Text, "0x20000/0x20000") {
			return never
		}
		return min(match, maybe)
	}
	return match
}

func matchesAddress(network netip.Prefix, address netip.Addr) certainty {
	switch {
	case !network.IsValid() || network.Bits() == 0:
		return always
	case address.IsValid():
		return known(network.Contains(address))
	case !network.Addr().IsGlobalUnicast():
		return never
	}
	return maybe
}

func (p packet) matchesDevice(pattern string) certainty {
	prefix, wildcard := strings.CutSuffix(pattern, "+")
	switch {
	case prefix == "":
		return always
	case p.device != "":
		return known(p.device == pattern || wildcard && strings.HasPrefix(p.device, prefix))
	case pattern == "lo" || facts.IsPodDevice(prefix) || strings.HasPrefix(prefix, "docker") || strings.HasPrefix(prefix, "virbr"):
		return never
	}
	return maybe
}
