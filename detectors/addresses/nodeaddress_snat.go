package addresses

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/detectors/internal/agent"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// leftoverSNAT is a rule that gives pods' packets a source that their node does not have.
type leftoverSNAT struct {
	detector.Culprit
	snat *evidence.Rule
}

func findLeftoverSNAT(f *rule.Facts) []detector.Finding {
	// An address that is routed to the node works without being on a device, so only failing traffic makes this an error.
	found := detector.Finding{Severity: detector.Warning}
	lost := lostConnections(f)
	var worst leftoverSNAT
	var affected rule.Affected
	for i := range f.Hosts {
		host := &f.Hosts[i]
		// Only the whole of `ip addr` shows that an address is not the node's.
		if host.Firewall == nil || !host.AllInterfaces {
			continue
		}
		own, node := facts.Addresses(host), f.Node(host.Node)
		if node != nil {
			own = append(own, node.ExternalIPs...)
		}
		for _, l := range podSourceNAT(host, podNetworks(host, node, rangesOf(f))) {
			losesTraffic := slices.ContainsFunc(lost[host.Node], l.explains)
			unused := l.snat.Packets != nil && *l.snat.Packets == 0 && !losesTraffic
			if slices.Contains(own, l.snat.NATAddress) || unused {
				continue
			}
			worst = cmp.Or(worst, l)
			if losesTraffic && found.Severity != detector.Error {
				found.Severity, worst = detector.Error, l
			}
			affected.Add(l.Node, l.snat.Quote)
			found.Culprits = append(found.Culprits, l.Culprit)
		}
	}
	if len(affected.Nodes) == 0 {
		return nil
	}
	d, address, chain := f.Distro(), worst.snat.NATAddress, shellescape.Quote(worst.Rule.Chain)
	found.Message = fmt.Sprintf("an SNAT rule in the nat table's %s chain on %s rewrites pod traffic to come from %s, "+
		"which is not that node's address, so replies go elsewhere.", worst.Rule.Chain, say.Nodes(worst.Node), address)
	if owner := ownerOf(f, address); owner != "" {
		found.Details = []string{fmt.Sprintf("%s belongs to %s. The node may have been cloned from it.", address, owner)}
	}
	if count := len(affected.Nodes); count > 1 {
		found.Details = append(found.Details, fmt.Sprintf("There are %d such rules, on %s.", count, say.Nodes(affected.Nodes...)))
	}
	found.Fixes = []detector.Fix{{
		Summary: "Delete the rule, and remove it from whatever loads it at boot. Then restart the pods that failed.",
		Commands: []string{
			d.On("sudo iptables -t nat -L "+chain+" -n --line-numbers", worst.Node),
			d.On(fmt.Sprintf("sudo iptables -t nat -D %s %d", chain, worst.Rule.Position), worst.Node),
			d.On("sudo grep -rFw "+address.String()+" /etc", worst.Node),
		},
		Caution:     "Check the rule's number first: it changes whenever the chain does.",
		RehearsedBy: "cloned-node/remove-leftover",
	}}
	return f.Report(affected, found)
}

func podNetworks(host *evidence.Host, node *evidence.Node, ranges capacity.Ranges) []netip.Prefix {
	if node != nil && len(node.PodCIDRs) > 0 {
		return node.PodCIDRs
	}
	var networks []netip.Prefix
	for _, device := range host.Interfaces {
		if device.Name == k3s.PodBridge || device.Name == k3s.VXLANDevice {
			networks = append(networks, device.Addresses...)
		}
	}
	return append(networks, ranges.Pods()...)
}

// podSourceNAT returns the SNAT rules that packets from pods can reach from POSTROUTING.
func podSourceNAT(host *evidence.Host, pods []netip.Prefix) []leftoverSNAT {
	chains := map[string]*evidence.Chain{}
	for i := range host.Firewall.Chains {
		if chain := &host.Firewall.Chains[i]; chain.Table == "nat" || chain.Table == "" {
			chains[chain.Name] = chain
		}
	}
	var found []leftoverSNAT
	var follow func(name string)
	follow = func(name string) {
		chain := chains[name]
		// Docker's rules serve its embedded DNS.
		if chain == nil || strings.HasPrefix(name, "DOCKER") {
			return
		}
		delete(chains, name)
		for i := range chain.Rules {
			r := &chain.Rules[i]
			if r.From.IsValid() && !slices.ContainsFunc(pods, r.From.Overlaps) {
				continue
			}
			if r.Target == "SNAT" && r.NATAddress.IsGlobalUnicast() && len(pods) > 0 {
				culprit := detector.Culprit{Node: host.Node, Input: host.Input, Rule: detector.RuleIn(chain, r)}
				found = append(found, leftoverSNAT{culprit, r})
			}
			follow(r.Target)
		}
	}
	follow("POSTROUTING")
	return found
}

func ownerOf(f *rule.Facts, address netip.Addr) string {
	for i := range f.Hosts {
		if host := &f.Hosts[i]; host.Node != "" && slices.Contains(facts.Addresses(host), address) {
			return host.Node
		}
	}
	for _, node := range f.Nodes {
		if slices.Contains(node.InternalIPs, address) {
			return node.Name
		}
	}
	return ""
}

// lostConnection is a connection from a node's pods to a host's address that the sweep could not make.
type lostConnection struct {
	// to are the addresses that it may have gone to. It is empty if they are not known.
	to []netip.Addr
	// fromHostToo means that the node itself could not connect either.
	fromHostToo bool
}

// lostConnections are keyed by the node that they start on.
func lostConnections(f *rule.Facts) map[string][]lostConnection {
	lost := map[string][]lostConnection{}
	for _, a := range agent.Agents(f.Evidence) {
		// Rancher's agent has no readiness probe, so it is Ready each time that it waits for a silent server.
		isRetrying := a.Restarts > 0 && f.CollectedAt.Sub(a.RunningSince) < agent.Settled
		isStruggling := !a.Ready || isRetrying
		if a.HostNetwork || !isStruggling || !agent.Failed(a.OwnPath) {
			continue
		}
		connection := lostConnection{fromHostToo: agent.Failed(a.FromHost)}
		if server, err := netip.ParseAddrPort(a.OwnPath.Server); err == nil {
			connection.to = []netip.Addr{server.Addr()}
		}
		lost[a.Node] = append(lost[a.Node], connection)
	}

	var servers []netip.Addr
	for _, node := range f.Nodes {
		if node.Server {
			servers = append(servers, node.InternalIPs...)
		}
	}
	hostsWithoutAPI := f.Tried(evidence.SweepNodeToAPI).Failed().Senders()
	for _, node := range f.Tried(evidence.SweepPodToAPI).Failed().Senders() {
		lost[node] = append(lost[node], lostConnection{to: servers, fromHostToo: slices.Contains(hostsWithoutAPI, node)})
	}
	for _, node := range f.Tried(evidence.SweepEgress).Failed().Senders() {
		lost[node] = append(lost[node], lostConnection{})
	}
	return lost
}

// explains reports whether the rule can be why a connection was lost.
func (l leftoverSNAT) explains(connection lostConnection) bool {
	// A rule that names the pods as the source leaves the node's own connections alone.
	if connection.fromHostToo && l.snat.From.IsValid() {
		return false
	}
	isDestinationKnown := l.snat.To.IsValid() && len(connection.to) > 0
	return !isDestinationKnown || slices.ContainsFunc(connection.to, l.snat.To.Contains)
}
