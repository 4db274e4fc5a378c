package network

import (
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var rulesOrTraffic = need.Any(
	need.OnHosts("the nodes' firewall rules", func(host *evidence.Host) bool { return host.Firewall != nil }),
	detector.Need{{Name: "traffic that passes between nodes", Read: vxlanRuledOut}},
)

var vxlan = rule.Detector{
	ID:        "vxlan-blocked",
	Summary:   "A node's firewall drops flannel's VXLAN packets, so pods cannot reach pods on other nodes.",
	Scenarios: []string{"vxlan-blocked"},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"firewall-rule"}, From: rulesOrTraffic, Context: facts.PluginSigns, Find: vxlanInRules},
		{
			Reasons: []detector.Reason{vxlanDropLogged, refusalCaptured, portDenied, tcpOnly, portNotOpened, vxlanUnanswered, overlayTestFails},
			Context: slices.Concat(messageSigns, silenceSigns), Find: vxlanInMessages,
		},
	},
	Undecided: doubtOfRules,
}

// usesVXLAN holds unless the evidence shows otherwise.
func usesVXLAN(ev *evidence.Evidence) bool {
	backend := facts.Backend(ev)
	isAlone := facts.Complete(ev, evidence.NodeList) && len(ev.Nodes) == 1
	return facts.PluginOf(ev) != facts.OtherPlugin && (backend == "" || backend == "vxlan") && !isAlone
}

func crossesTunnel(r evidence.SweepResult) bool {
	return r.Check == evidence.SweepPodTraffic && r.From != r.To
}

// vxlanRuledOut reports whether the fault cannot be there, whatever the rules say, and names the nodes of which that is not known.
func vxlanRuledOut(ev *evidence.Evidence) (bool, []string) {
	if !usesVXLAN(ev) {
		return true, nil
	}
	_, untried := need.SweepCoverage(ev, crossesTunnel)
	return rule.NewFacts(ev).Tried(evidence.SweepPodTraffic).AcrossNodes().State() == rule.Gone, untried
}
