package network

import (
	"fmt"
	"maps"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var overlay = rule.Detector{
	ID:        overlayStateLost,
	Summary:   "A node lacks the device, route, neighbour or fdb entry for a peer, or nodes run different backends.",
	Scenarios: []string{"overlay-state-lost"},
	Causes:    []detector.ID{vpnConflict, hostNetworkManager, noDefaultRoute, cidrMismatch, staleCNIBridge},
	Rules:     []rule.Rule{peerIgnored, entryRefused},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"backends-differ"}, Find: differingBackends},
		{
			Reasons: []detector.Reason{"device", "route", "neighbour", "fdb"},
			From:    needRoutes, Context: facts.PluginSigns, Find: onEachHost(lostState),
		},
	},
}

var peerIgnored = rule.Rule{
	Reason: "peer-ignored",
	From:   need.FlannelLog,
	Signs: []evidence.Sign{{
		ID: "flannel-peer-ignored",
		Phrases: []string{
			"gnoring non-vxlan", "gnoring non-host-gw", "gnoring non-wireguard", "gnoring non-ipsec", "gnoring non-extension",
		},
		Details: rule.Details(`gnoring non-(?P<own>[\w-]+) .*type[=:] ?(?P<other>[\w-]+)`),
	}},
	Require: []string{"other"},
	// If the Nodes show their backends, differingBackends decides.
	When:     func(f *rule.Facts, _ message.Message) bool { return !f.HasAll(evidence.NodeList) },
	Passed:   []rule.Ending{rule.RanOn(settling, facts.FlannelUp)},
	Severity: detector.Warning,
	Says:     "flannel on {{nodes}} runs {{.own}} and ignores a peer that runs {{.other}}, so their pods cannot reach each other.",
	Said:     "flannel on {{nodes}} ignored a peer with another backend",
	Fixes:    []rule.Fix{matchBackends},
}

var entryRefused = rule.Rule{
	Reason: "entry-refused",
	From:   need.FlannelLog,
	Signs: []evidence.Sign{{
		ID: "flannel-entry-refused",
		Phrases: []string{
			"AddARP failed", "AddFDB failed", "failed to add vxlanRoute", "Error adding route to", "Error recovering route to",
			"failed to recreate vxlan",
		},
		// "invalid argument" is the sign of an overlap, and "file exists" leaves a route in place.
		Details: rule.Details(`(?P<why>network is (?:down|unreachable)|no such device|no buffer space available|no such process)`),
	}},
	Require: []string{"why"},
	Now: func(f *rule.Facts, msg message.Message) rule.State {
		if captured(f.Host(msg.Node), evidence.CaptureRoutes) {
			return rule.Gone
		}
		return untilPassing(evidence.SweepPodTraffic)(f, msg)
	},
	Passed:   []rule.Ending{rule.RanOn(settling, facts.FlannelUp)},
	Severity: detector.Warning,
	Says:     "flannel on {{nodes}} could not add its entries for a peer: {{.why}}.",
	Details: []string{
		"With host-gw, all nodes must share one layer 2 network. Otherwise the device was down or gone when flannel wrote to it.",
	},
	Fixes: []rule.Fix{restartFlannel},
}

var (
	restartFlannel = rule.Fix{
		Summary:  "Restart flannel on the node. It writes its entries only when it starts, and when a peer changes.",
		Commands: []rule.Command{rule.RestartFlannel, rule.OnNodes("ip route; ip neigh show dev flannel.1; bridge fdb show dev flannel.1")},
		Caution:  "Pods keep running. If the entries disappear again, look for a network manager or a script that restarts the network.",
	}
	matchBackends = rule.Fix{
		Summary: "Give every server the same backend, then restart flannel on each node that has another. " +
			"It reads the backend only at its start.",
		Commands: []rule.Command{rule.Run("kubectl describe nodes | grep -E '^Name:|backend-type'"), rule.RestartFlannel},
		Caution:  "The old backend's device and routes stay until the node is rebooted, and its pods keep their MTU.",
	}
)

// differingBackends blames the nodes that are not on the servers' backend or, if those differ too, on the commonest.
func differingBackends(f *rule.Facts) []detector.Finding {
	users, weight := map[string][]*evidence.Node{}, map[string]int{}
	for i := range f.Nodes {
		if node := &f.Nodes[i]; node.Name != "" && node.Flannel != nil && node.Flannel.Backend != "" && !capacity.Dead(node) {
			backend := node.Flannel.Backend
			users[backend], weight[backend] = append(users[backend], node), weight[backend]+1
			if node.Server {
				weight[backend] += len(f.Nodes)
			}
		}
	}
	if len(users) < 2 {
		return nil
	}
	backends := slices.Sorted(maps.Keys(users))
	slices.SortStableFunc(backends, func(a, b string) int { return weight[b] - weight[a] })
	usual, across := users[backends[0]][0], f.Tried(evidence.SweepPodTraffic).AcrossNodes().ByNode()
	var faults []*fault
	for _, backend := range backends[1:] {
		for _, node := range users[backend] {
			faults = append(faults, &fault{
				node: node.Name, failed: across[node.Name].Failed(), fixes: []rule.Fix{matchBackends},
				message: fmt.Sprintf("flannel runs %s on node %s and %s on node %s, so each ignores the other.",
					backend, node.Name, backends[0], usual.Name),
				quotes: []evidence.Quote{say.Quote(node.Source, "Node %s has backend-type %s", node.Name, backend)},
			})
		}
	}
	return report(f, faults)
}
