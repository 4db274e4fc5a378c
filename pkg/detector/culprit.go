package detector

import (
	"net/netip"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// Culprit is the state of one host that a finding blames. Exactly one of Rule, Device, Route and Sysctl is set.
type Culprit struct {
	// Node and Input are those of the evidence.Host.
	Node  string `json:"node,omitempty"`
	Input string `json:"input,omitempty"`

	Rule   *FirewallRule       `json:"rule,omitempty"`
	Device *evidence.Interface `json:"device,omitempty"`
	Route  *evidence.Route     `json:"route,omitempty"`
	Sysctl *evidence.HostValue `json:"sysctl,omitempty"`
}

// FirewallRule is the place of a rule, or of a chain's policy.
type FirewallRule struct {
	Backend evidence.FirewallBackend `json:"backend,omitempty"`
	Table   string                   `json:"table"`
	Chain   string                   `json:"chain"`
	// Position counts the chain's rules from 1. It is 0 for the chain's policy.
	Position int `json:"position,omitempty"`
	// Source is where the rule or the policy was read.
	Source evidence.Source `json:"source"`
}

// Opening is a kind of packet that a host's firewall must accept.
type Opening struct {
	Node string
	// Chain is the base chain in which the packet is dropped, and Rule drops it.
	Chain, Rule FirewallRule
	// Peers is the packet's source, or its destination if Outbound is set. It is zero if it is not known.
	Peers    netip.Prefix
	Outbound bool
	// Port is 0 if the packets of every protocol and port must pass.
	Protocol string
	Port     int
	// OfPods means that Peers is the pod range. Forwarded means that the packet only passes through the host.
	OfPods, Forwarded bool
	// Manager is set only in the openings of a Fix.
	Manager Manager
}

// Manager is the program that loaded a firewall rule, with what its commands need.
type Manager struct {
	Name evidence.ManagerName
	// Zone is the zone of firewalld to change, or "" for the default one. Services is added to it together with the pod range.
	Zone     string
	Services netip.Prefix
	// File holds the rules that are loaded at boot. Unread means that it is only the usual one.
	File   string
	Unread bool
}

// Host returns the culprit's host, or nil if the evidence lacks it.
func (c Culprit) Host(ev *evidence.Evidence) *evidence.Host {
	for i := range ev.Hosts {
		if host := &ev.Hosts[i]; host.Node == c.Node && host.Input == c.Input {
			return host
		}
	}
	return nil
}

// ChainOn returns the rule's chain, or nil if the host lacks it.
func (r FirewallRule) ChainOn(host *evidence.Host) *evidence.Chain {
	if host == nil || host.Firewall == nil {
		return nil
	}
	for i := range host.Firewall.Chains {
		if chain := &host.Firewall.Chains[i]; chain.Backend == r.Backend && chain.Table == r.Table && chain.Name == r.Chain {
			return chain
		}
	}
	return nil
}

// RuleIn returns the place of one of a chain's rules, or of its policy if the rule is nil.
func RuleIn(chain *evidence.Chain, rule *evidence.Rule) *FirewallRule {
	place := &FirewallRule{Backend: chain.Backend, Table: chain.Table, Chain: chain.Name, Source: chain.Source}
	for i := range chain.Rules {
		if &chain.Rules[i] == rule {
			place.Position, place.Source = i+1, rule.Quote.Source
		}
	}
	return place
}
