package firewall

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/say"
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

// Verdict is an outcome with what decides it.
type Verdict struct {
	Outcome   Outcome
	Direction Direction
	// Chain and Rule drop the packet, or for Unknown are the likeliest to. Rule is nil for a chain's
	// policy, and Chain is nil if nothing is known to drop it. Base is where the kernel enters their table.
	Base, Chain *evidence.Chain
	Rule        *evidence.Rule
	// AllowList means that earlier rules allow some packets, and this packet may be one of them.
	AllowList bool
	// Limiter, if set, is an earlier rule that allows such packets only up to a rate, or by chance. The rest are dropped.
	Limiter *evidence.Rule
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
	return map[string]string{"table": table, "direction": string(v.Direction)}
}

// Counted reports whether what drops the packet is known to have dropped some.
func (v Verdict) Counted() bool {
	if v.Rule != nil {
		return isPositive(v.Rule.Packets)
	}
	return v.Chain != nil && isPositive(v.Chain.Packets)
}

// LimiterCounted reports whether there is a Limiter, and it is known to have allowed some packets.
func (v Verdict) LimiterCounted() bool { return v.Limiter != nil && isPositive(v.Limiter.Packets) }

func isPositive(counter *uint64) bool { return counter != nil && *counter > 0 }

// Idle reports whether the rule's counter was read, and is 0. iptables over nftables may never count for a policy.
func (v Verdict) Idle() bool { return v.Rule != nil && v.Rule.Packets != nil && *v.Rule.Packets == 0 }

// NamesPort reports whether the rule picks packets by their destination port.
func (v Verdict) NamesPort() bool {
	return v.Rule != nil && slices.ContainsFunc(Conditions(v.Rule), func(match evidence.Match) bool {
		byPort := slices.Contains(match.Fields, evidence.FieldDestinationPort) || slices.Contains(match.Fields, evidence.FieldEitherPort)
		return byPort && !match.Negated
	})
}

// suspicion ranks the rules that may drop a packet. Each test outweighs all the later ones.
func (v Verdict) suspicion() int {
	rank := 0
	for _, holds := range []bool{v.Chain != nil, v.NamesPort(), v.Counted(), v.Limiter != nil} {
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

// ExplainsFailure reports whether the verdict explains traffic that is known to fail. A rule whose counter is 0 does not.
// A rule that only may match does, if it has counted packets and is neither a network policy's rule nor the last rule of an allow list.
func (v Verdict) ExplainsFailure() bool {
	if v.Outcome == Dropped {
		return !v.Idle()
	}
	mayMatch := v.Outcome == Unknown && v.Chain != nil && !v.AllowList && !strings.HasPrefix(v.Chain.Name, "KUBE-")
	return mayMatch && v.Counted()
}

// Place describes where the packet is dropped: "chain INPUT of the filter table".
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
