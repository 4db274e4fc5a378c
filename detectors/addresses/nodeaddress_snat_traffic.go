package addresses

import (
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/internal/agent"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/evidence"
)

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
	for i := range f.Nodes {
		if f.Nodes[i].Server {
			servers = append(servers, f.Nodes[i].InternalIPs...)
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
	if connection.fromHostToo && l.rule.From.IsValid() {
		return false
	}
	isDestinationKnown := l.rule.To.IsValid() && len(connection.to) > 0
	return !isDestinationKnown || slices.ContainsFunc(connection.to, l.rule.To.Contains)
}
