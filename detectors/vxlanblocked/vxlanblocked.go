// Package vxlanblocked finds nodes that drop flannel's VXLAN packets.
package vxlanblocked

import (
	_ "embed"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/need"
	"github.com/k3repro/k3repro/internal/analysis/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

// New gives the vxlan-blocked detector.
func New() detector.Detector {
	rulesOrTraffic := need.Any(
		need.OnHosts("the nodes' firewall rules", func(host *evidence.Host) bool { return host.Firewall != nil }),
		detector.Need{{Name: "traffic that passes between nodes", Read: ruledOut}},
	)
	return rule.Detector{
		ID:        "vxlan-blocked",
		Summary:   "A node's firewall drops flannel's VXLAN packets, so pods cannot reach pods on other nodes.",
		Doc:       doc,
		Scenarios: []string{"vxlan-blocked"},
		Checks: []rule.Check{
			{Reasons: []detector.Reason{"firewall-rule"}, From: rulesOrTraffic, Context: facts.PluginSigns, Find: ofRules},
			{
				Reasons: []detector.Reason{dropLogged, refusalCaptured, portDenied, tcpOnly, portNotOpened, noAnswer, overlayTestFails},
				Context: slices.Concat(messageSigns, silenceSigns), Find: ofMessages,
			},
		},
		Undecided: doubtOfRules,
	}.Build()
}

// usesVXLAN holds unless the evidence shows otherwise.
func usesVXLAN(ev *evidence.Evidence) bool {
	backend := facts.Backend(ev)
	isAlone := facts.Complete(ev, evidence.NodeList) && len(ev.Nodes) == 1
	return facts.PluginOf(ev) != facts.OtherPlugin && (backend == "" || backend == "vxlan") && !isAlone
}
