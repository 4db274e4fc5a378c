package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Outcome is what becomes of a packet.
type Outcome string

// The outcomes.
const (
	Accepted Outcome = "accepted"
	Dropped  Outcome = "dropped"
	// Unknown depends on something that was not read or is not modelled.
	Unknown Outcome = "unknown"
)

// Direction is a path as findings word it.
type Direction string

// The directions.
const (
	Inbound   Direction = "inbound"
	Outbound  Direction = "outbound"
	Forwarded Direction = "forwarded"
)

// Verdict is an outcome with what decides it.
type Verdict struct {
	Outcome Outcome
	Path    Path
	// Chain and Rule drop the packet, or for Unknown are the likeliest to. Rule is nil for a chain's
	// policy, and Chain is nil if nothing is known to drop it. Base is where the kernel enters their table.
	Base, Chain *evidence.Chain
	Rule        *evidence.Rule
	// AllowList means that the rules make exceptions, and that the packet may be one of them.
	AllowList bool
}

// Direction words the verdict's path.
func (v Verdict) Direction() Direction {
	return map[Path]Direction{Input: Inbound, Output: Outbound, Forward: Forwarded}[v.Path]
}

// Table is the table that drops the packet: "raw", or for nft "inet filter".
func (v Verdict) Table() string {
	if v.Chain == nil {
		return ""
	}
	return tableOf(v.Chain)
}

// Attributes are for a finding. The names of nft's tables are the user's own, so all count as "nft".
func (v Verdict) Attributes() map[string]string {
	table := v.Table()
	if v.Chain != nil && v.Chain.Backend == evidence.NFTables {
		table = string(evidence.NFTables)
	}
	return map[string]string{"table": table, "direction": string(v.Direction())}
}

// Counted reports whether what drops the packet is known to have dropped some.
func (v Verdict) Counted() bool {
	var packets *uint64
	if v.Rule != nil {
		packets = v.Rule.Packets
	} else if v.Chain != nil {
		packets = v.Chain.Packets
	}
	return packets != nil && *packets > 0
}

// Idle reports whether the rule's counter was read, and is 0. iptables over nftables may never count for a policy.
func (v Verdict) Idle() bool { return v.Rule != nil && v.Rule.Packets != nil && *v.Rule.Packets == 0 }

// NamesPort reports whether the rule picks packets by their destination port.
func (v Verdict) NamesPort() bool {
	return v.Rule != nil && slices.ContainsFunc(Conditions(v.Rule), func(match evidence.Match) bool {
		byPort := slices.Contains(match.Fields, evidence.FieldDestinationPort) || slices.Contains(match.Fields, evidence.FieldEitherPort)
		return byPort && !match.Negated
	})
}

// suspicion ranks the rules that may drop a packet.
func (v Verdict) suspicion() int {
	rank := 0
	for _, holds := range []bool{v.Chain != nil, v.NamesPort(), v.Counted()} {
		if rank *= 2; holds {
			rank++
		}
	}
	return rank
}

// Quote shows the rule or the policy.
func (v Verdict) Quote() evidence.Quote {
	switch {
	case v.Rule != nil:
		return v.Rule.Quote
	case v.Chain != nil:
		return say.Quote(v.Chain.Source, "%s has policy DROP, and no rule accepts the packet", v.Chain.Name)
	}
	return evidence.Quote{}
}

// Culprit blames the rule or the policy, which must be known, on its host.
func (v Verdict) Culprit(host *evidence.Host) detector.Culprit {
	return detector.Culprit{Node: host.Node, Input: host.Input, Rule: detector.RuleIn(v.Chain, v.Rule)}
}

// Place words where the packet is dropped: "chain INPUT of the filter table".
func (v Verdict) Place() string {
	if v.Chain == nil {
		return ""
	}
	if v.Chain.Backend == evidence.NFTables {
		return fmt.Sprintf("chain %s of nft's table %s", v.Chain.Name, v.Table())
	}
	place := fmt.Sprintf("chain %s of the %s table", v.Chain.Name, v.Table())
	if v.Chain.Backend == evidence.IPTablesLegacy {
		place += " (iptables-legacy)"
	}
	return place
}

// Opening gives the command that lets such packets through the base chain, from or to a network of peers.
// A forwarded packet is let through between two addresses of that network, whatever its port.
func (v Verdict) Opening(packet Packet, peers netip.Prefix) string {
	if v.Base == nil {
		return ""
	}
	network, port := "NODE_NETWORK", strconv.Itoa(packet.Port)
	if peers.IsValid() {
		network = peers.String()
	} else if v.Path == Forward {
		network = "POD_NETWORK"
	}
	byPort := v.Path != Forward && packet.Port > 0
	var words []string
	add := func(when bool, more ...string) {
		if when {
			words = append(words, more...)
		}
	}
	if v.Base.Backend == evidence.NFTables {
		words = slices.Concat([]string{"sudo", "nft", "insert", "rule"}, strings.Fields(v.Table()), []string{v.Base.Name})
		add(v.Path != Output, "ip", "saddr", network)
		add(v.Path != Input, "ip", "daddr", network)
		add(byPort, packet.Protocol, "dport", port)
		return shellescape.QuoteCommand(append(words, "accept"))
	}
	words = []string{"sudo", "iptables", "-t", v.Table(), "-I", v.Base.Name}
	if v.Base.Backend == evidence.IPTablesLegacy {
		words[1] = "iptables-legacy"
	}
	add(byPort, "-p", packet.Protocol, "--dport", port)
	add(v.Path != Output, "-s", network)
	add(v.Path != Input, "-d", network)
	return shellescape.QuoteCommand(append(words, "-j", "ACCEPT"))
}

// OpeningForPods gives the commands that let all of the pod range's packets through the base chain.
func (v Verdict) OpeningForPods(pods netip.Prefix) []string {
	var commands []string
	// Opening matches the source on the way in, and the destination on the way out. Forwarding needs both.
	for _, side := range []Path{Input, Output} {
		if oneSided := v; v.Path == side || v.Path == Forward {
			oneSided.Path = side
			commands = append(commands, strings.Replace(oneSided.Opening(Packet{}, pods), "NODE_NETWORK", "POD_NETWORK", 1))
		}
	}
	return commands
}
