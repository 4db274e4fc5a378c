package network

import (
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// A symptom has this attribute and value if none of its failed attempts goes through the tunnel between nodes.
const tunnelAttribute, tunnelUnused = "tunnel", "unused"

func mayUseTunnel(f *rule.Facts, r evidence.SweepResult) bool {
	switch r.Check {
	case evidence.SweepEgress, evidence.SweepPodToAPI, evidence.SweepHostPort, evidence.SweepClientAddress:
		return false
	case evidence.SweepNodePort:
		return r.Part == evidence.SweepForwarded
	case evidence.SweepDNS:
		servers := addressesOfDNS(f).pods
		return len(servers) == 0 || slices.ContainsFunc(servers, func(server dnsPod) bool { return server.node != r.From })
	default:
		return rule.CrossesNodes(r)
	}
}

// isOnPath is false of a cause that the symptom's packets cannot have met.
func isOnPath(cause, symptom detector.Finding) bool {
	switch {
	case cause.Detector == vxlanBlocked, cause.Detector == checksumOffload:
		return symptom.Attributes[tunnelAttribute] != tunnelUnused
	case cause.Detector == forwardDropped && cause.Reason == firewallRule:
		// A rule that stopped the sweep's packets is an error.
		return cause.Severity == detector.Error || symptom.Severity != detector.Error
	case cause.Detector == apiAddressWrong:
		return symptom.Reason == "api" || symptom.Severity != detector.Error
	case cause.Reason == masqueradeMissing:
		return symptom.Reason == egress || symptom.Reason == outsideNamesOnlyFail.reason || symptom.Severity != detector.Error
	}
	return true
}
