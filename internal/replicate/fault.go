package replicate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	exhaustion    = "cidr-exhaustion"
	unassigned    = "podcidr-unassigned"
	headroom      = "cidr-headroom"
	subnetEnvLost = "missing-subnet-env"
	versionSkew   = "version-skew"
	vxlanBlocked  = "vxlan-blocked"
	mtuMismatch   = "mtu-mismatch"
	kubeletCutOff = "kubelet-unreachable"

	masqueradeMissing = "masquerade-missing"
)

// rootCauses returns the faults that a replica should have, errors first. Beside an error with a known cause, it leaves out
// symptoms that are only warnings.
func rootCauses(diagnosis detector.Diagnosis) []detector.Finding {
	roots := lists.Filter(diagnosis.Findings, func(f detector.Finding) bool {
		// These come with the copied nodes and ranges, so there is no fault to add.
		areDeadNodes := f.Detector == "node-not-ready" && f.Reason == "not-reporting"
		overlapsServices := f.Detector == "cidr-overlap" && f.Reason == "service-range"
		copied := f.Detector == headroom || areDeadNodes || overlapsServices
		// A replica has the VPN's rule but not the VPN, so it gives only the findings about that rule.
		isVPNRule := f.Detector == "vpn-conflict" && blamesDrop(f)
		return f.IsCause() && f.Severity != detector.Info && !copied && !isVPNRule
	})
	hasCause := slices.ContainsFunc(roots, func(f detector.Finding) bool { return isError(f) && !f.Symptom })
	return slices.DeleteFunc(roots, func(f detector.Finding) bool { return hasCause && f.Symptom && !isError(f) })
}

// blamesDrop reports whether a finding blames a firewall rule that drops packets, and not one that rewrites them.
func blamesDrop(f detector.Finding) bool { return f.Attributes["table"] != "" }

func isError(f detector.Finding) bool { return f.Severity == detector.Error }

// build reproduces the most severe fault that the lab can. If there is none, it copies the cluster without a fault.
func (b *builder) build(causes []detector.Finding, diagnosis detector.Diagnosis) error {
	for _, f := range causes {
		// A running cluster that has only warnings is copied without a fault.
		if !isError(f) && facts.Live(b.ev) && f.Detector != exhaustion {
			continue
		}
		mayBeExhaustion := slices.ContainsFunc(f.PossibleCauses, func(c detector.PossibleCause) bool { return c.Detector == exhaustion })
		switch t := builtInFor(f); {
		case len(hostFaults(b.ev, f)) > 0:
			asSevere := lists.Filter(causes, func(other detector.Finding) bool { return other.Severity == f.Severity })
			return b.buildHostFaults(asSevere, diagnosis)
		case f.Detector == unassigned && allocationOff(b.ev):
			return b.buildAllocationOff(f)
		case f.Detector == exhaustion, f.Detector == unassigned && mayBeExhaustion:
			return b.buildExhausted(f)
		case t != nil:
			return b.buildFrom(*t, f)
		}
	}
	switch {
	case showsCluster(b.ev):
		return b.buildRehearsal()
	case len(causes) > 0:
		return fmt.Errorf("no scenario reproduces %s, and the input shows no nodes or ranges to copy", causes[0].Detector)
	}
	return errors.New("the input shows no fault, nodes or ranges to copy; give a cluster, or the output of kubectl get nodes -o json")
}

func lacksSubnet(node evidence.Node) bool { return node.PodCIDRsSeen && len(node.PodCIDRs) == 0 }

func allocationOff(ev *evidence.Evidence) bool {
	allLackSubnets := len(ev.Nodes) > 1 && countFunc(ev.Nodes, lacksSubnet) == len(ev.Nodes)
	return capacity.RangesOf(ev).AllocationOff || allLackSubnets
}

// require makes the run stop unless the replica gives the same kind of finding as the source.
func (b *builder) require(f detector.Finding) {
	expect := &b.scenario.Expect
	wanted := scenario.ExpectedFinding{
		Cause: scenario.DetectorID(f.Detector), Reason: string(f.Reason),
		Table: f.Attributes["table"], Direction: f.Attributes["direction"],
	}
	if f.Reason != "" {
		expect.Findings = lists.AppendNew(expect.Findings, wanted)
	}
}

func (b *builder) reproduces(f detector.Finding) bool {
	return slices.ContainsFunc(b.reproduced, func(other detector.Finding) bool { return other.ID == f.ID })
}

func nameOf(f detector.Finding) string {
	if f.Reason == "" {
		return string(f.Detector)
	}
	return fmt.Sprintf("%s (%s)", f.Detector, f.Reason)
}

// warning says why a verdict on the replica may not hold for the source. It also notes the faults that were left out.
func (b *builder) warning(causes []detector.Finding) string {
	left := slices.DeleteFunc(slices.Clone(causes), func(f detector.Finding) bool {
		if isError(f) {
			return b.reproduces(f)
		}
		return slices.ContainsFunc(b.reproduced, func(other detector.Finding) bool { return other.Detector == f.Detector })
	})
	for _, f := range left {
		b.differ("The source's %s %s is not added to the replica, so no verdict says whether a fix repairs it.", f.Detector, f.Severity)
	}
	switch {
	case len(left) > 0 && isError(left[0]):
		return fmt.Sprintf("The replica lacks the source's fault: the lab cannot make this %s fault.", left[0].Detector)
	case len(b.reproduced) == 0 && len(left) > 0:
		return fmt.Sprintf("The replica is healthy, but the source may not be: its %s was only a warning, and is not made.",
			nameOf(left[0]))
	case len(b.reproduced) == 0 && evidence.Attempts(b.ev.Sweep).AnyFailed():
		return "The replica is healthy, but checks fail on the source, and no cause was found to copy."
	case len(b.reproduced) > 0 && !isError(b.reproduced[0]):
		return fmt.Sprintf("The source's %s was only a warning. The replica assumes that it is the fault.", nameOf(b.reproduced[0]))
	case b.replica.Warning != "":
		return b.replica.Warning
	case b.assumesCause:
		return fmt.Sprintf("The source shows %s but not its cause, so the replica may have another cause.", nameOf(b.reproduced[0]))
	}
	return ""
}
