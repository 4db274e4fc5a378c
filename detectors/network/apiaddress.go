package network

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var apiAddress = rule.Detector{
	ID:        apiAddressWrong,
	Summary:   "The kubernetes Service or a kubeconfig points at an address that does not serve the API.",
	Scenarios: []string{"node-external-ip"},
	Rules:     []rule.Rule{externalAddressDialled, noKubeconfig},
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"external-ip-unreachable"}, From: need.Swept(evidence.SweepPodToAPI), Find: externalAddressInSweep,
		Effects: apiEffects,
	}, {
		Reasons: []detector.Reason{"endpoint-unanswered"}, Find: foreignEndpoint, Effects: apiEffects,
	}},
}

var apiEffects = []detector.ID{"server-unreachable", "kubelet-unreachable", dnsFailing, "agent-unreachable"}

// advertisedExternals returns the node-external-ip of each place that sets no advertise-address, and so makes it the API's address.
var advertisedExternals = rule.Once(func(f *rule.Facts) []evidence.Setting {
	return lists.Filter(f.Settings, func(s evidence.Setting) bool {
		node := f.Node(s.Node)
		isAgent := s.Origin == evidence.FromK3sAgent || node != nil && !node.Server
		advertisesOther := node != nil && slices.Contains(node.K3sArgs, "--advertise-address")
		return len(s.NodeExternalIPs) > 0 && !isAgent && !advertisesOther
	})
})

var advertiseInternal = []rule.Fix{{
	Summary:  "On every server, set advertise-address to its internal address, and restart it. Then restart the agents.",
	Commands: []rule.Command{rule.EditServerConfigs, rule.RestartServers, rule.Run("kubectl get endpoints kubernetes")},
	Caution: fmt.Sprintf("Every node must be able to reach that address. If some cannot, open TCP %d at the external address instead.",
		k3s.APIPort),
}, {
	Summary:     "Or, if nothing needs it, remove node-external-ip from the servers, and restart them.",
	RehearsedBy: "node-external-ip/remove-external-ip",
}}

const whyExternal = "A server advertises its node-external-ip unless advertise-address is set. Pods and agents then call that address."

var externalAddressDialled = rule.Rule{
	Reason: "external-ip-dialled",
	From:   need.Swept(evidence.SweepPodToAPI),
	Signs: []evidence.Sign{{
		ID: "api-dial-failed", Phrases: []string{":6443: connect: ", ":6443: i/o timeout", ":9345: connect: ", ":9345: i/o timeout"},
		Details: rule.Details(`dial tcp (?P<address>[\d.]+):(?:6443|9345): `, `(?P<refused>connection refused)`),
	}},
	// A server that is only down refuses connections at any address.
	Unless:  []string{"refused"},
	Context: []evidence.Sign{facts.NodeUp},
	When: func(f *rule.Facts, msg message.Message) bool {
		isCalled := func(s evidence.Setting) bool { return s.NodeExternalIPs[0].String() == msg.Fields["address"] }
		return persists(f, msg) && !wasTried(f, msg, evidence.SweepPodToAPI) && slices.ContainsFunc(advertisedExternals(f), isCalled)
	},
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says:     "{{nodes}} calls the API at {{.address}}, the server's node-external-ip, and gets no answer there.",
	Details:  []string{whyExternal},
	Effects:  apiEffects,
	Fixes:    advertiseInternal,
}

// externalAddressInSweep reports only if pods reach each other and no rule drops their packets. Otherwise the fault is a different one.
func externalAddressInSweep(f *rule.Facts) []detector.Finding {
	failed := f.Tried(evidence.SweepPodToAPI).Failed()
	servers := lists.Filter(advertisedExternals(f), func(s evidence.Setting) bool {
		node := f.Node(s.Node)
		return node != nil && !slices.Contains(node.InternalIPs, s.NodeExternalIPs[0])
	})
	othersWork := f.Tried(evidence.SweepPodTraffic, evidence.SweepNewService).WithinNodes().AllPassed()
	// If only one node were at fault, pods on other agents would still reach the API.
	ofAgents := f.Tried(evidence.SweepPodToAPI).Where(func(r evidence.SweepResult) bool {
		return f.Node(r.From) != nil && !f.Node(r.From).Server
	})
	if len(failed) == 0 || len(servers) == 0 || !othersWork || ofAgents.AnyPassed() || len(faultsOfHosts(f, droppingRule)) > 0 {
		return nil
	}
	first, nodes := servers[0], failed.Senders()
	for _, server := range servers {
		nodes = append(nodes, server.Node)
	}
	return []detector.Finding{{
		Severity: detector.Error,
		Message: fmt.Sprintf("the kubernetes Service leads to %s, the node-external-ip of server %s, which pods on %s cannot reach.",
			first.NodeExternalIPs[0], first.Node, say.Nodes(failed.Senders()...)),
		Details: []string{whyExternal},
		Objects: say.NodeRefs(nodes...),
		Evidence: append([]evidence.Quote{say.Quote(first.Source, "%s has node-external-ip %s", first.Node, first.NodeExternalIPs[0])},
			failed[:1].Quotes()...),
		Fixes: f.On(first.Node).Advise(advertiseInternal...),
	}}
}

// foreignEndpoint finds an endpoint of the kubernetes Service that is no node's address, and answers no node.
func foreignEndpoint(f *rule.Facts) []detector.Finding {
	foreign := f.Tried(evidence.SweepNodeToAPI).Where(func(r evidence.SweepResult) bool { return f.Node(r.To) == nil })
	if len(foreign) == 0 || foreign.AnyPassed() || f.Alarmed() {
		return nil
	}
	m := f.On(foreign.Senders()...)
	return []detector.Finding{{
		Severity: detector.Error,
		Message: fmt.Sprintf("the kubernetes Service leads to %s, which is not a node's address, and no node gets an answer from it.",
			foreign[0].To),
		Details: []string{"It is a server's advertise-address or node-external-ip."},
		Objects: say.NodeRefs(m.Nodes...), Evidence: foreign.Quotes(), Fixes: m.Advise(advertiseInternal[0]),
	}}
}

var noKubeconfig = rule.Rule{
	Reason: "no-kubeconfig",
	From:   need.Swept(evidence.SweepPodToAPI),
	Signs:  []evidence.Sign{{ID: "kubectl-without-config", Phrases: []string{"connection to the server localhost:8080 was refused"}}},
	When: func(f *rule.Facts, msg message.Message) bool {
		return logs.IsExcerpt(f, msg) && len(f.Nodes)+len(f.Pods) == 0
	},
	Passed: []rule.Ending{stopped},
	// It is info, since it says nothing of the cluster.
	Severity: detector.Info,
	Says:     "kubectl has no kubeconfig, so it calls localhost:8080, where no cluster listens.",
	Fixes: []rule.Fix{{
		Summary:  "Use the server's kubeconfig. An agent has none.",
		Commands: []rule.Command{rule.OnServers("sudo kubectl --kubeconfig {{distro.Kubeconfig}} get nodes")},
	}},
}
