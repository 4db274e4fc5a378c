package replicate

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	exhaustion    = "cidr-exhaustion"
	unassigned    = "podcidr-unassigned"
	headroom      = "cidr-headroom"
	subnetEnvLost = "missing-subnet-env"
	vxlanBlocked  = "vxlan-blocked"
	mtuMismatch   = "mtu-mismatch"
	kubeletCutOff = "kubelet-unreachable"

	masqueradeMissing = "masquerade-missing"
)

// rootCauses come errors first. A range that is nearly full, or that overlaps the service range, comes with
// the copy and is no fault to add. Traffic that is only suspected to fail does not count beside an error.
func rootCauses(diagnosis detector.Diagnosis) []detector.Finding {
	roots := slices.DeleteFunc(slices.Clone(diagnosis.Findings), func(f detector.Finding) bool {
		areDeadNodes := f.Detector == "node-not-ready" && f.Reason == "not-reporting"
		copied := f.Detector == headroom || areDeadNodes || f.Detector == "cidr-overlap" && f.Reason == "service-range"
		// A replica has a VPN's rule and not the VPN, so it shows only the findings beneath this one.
		isVPNsRule := f.Detector == "vpn-conflict" && f.Attributes["table"] != ""
		return !f.IsCause() || f.Severity == detector.Info || copied || isVPNsRule
	})
	hasCause := slices.ContainsFunc(roots, func(f detector.Finding) bool { return isError(f) && !f.Symptom })
	return slices.DeleteFunc(roots, func(f detector.Finding) bool { return hasCause && f.Symptom && !isError(f) })
}

func nodesOf(f detector.Finding) []string {
	var nodes []string
	for _, object := range f.Objects {
		if object.Kind == "Node" {
			nodes = append(nodes, object.Name)
		}
	}
	return nodes
}

func isError(f detector.Finding) bool { return f.Severity == detector.Error }

// chooseFault gives the way to make the most pressing fault that the lab can, or nil.
func (b *builder) chooseFault(causes []detector.Finding) func() error {
	for _, f := range causes {
		// A cluster that was seen whole and is not broken is copied as it is.
		if !isError(f) && facts.Live(b.ev) && f.Detector != exhaustion {
			continue
		}
		if len(hostFaults(b.ev, f)) > 0 {
			asPressing := slices.DeleteFunc(slices.Clone(causes), func(other detector.Finding) bool { return other.Severity != f.Severity })
			return func() error { return b.buildHostFaults(asPressing) }
		}
		if build := b.recipe(f); build != nil {
			b.made = append(b.made, f)
			return build
		}
	}
	return nil
}

// recipe is nil for a fault that the lab cannot make.
func (b *builder) recipe(f detector.Finding) func() error {
	mayBeExhaustion := slices.ContainsFunc(f.PossibleCauses, func(c detector.PossibleCause) bool { return c.Detector == exhaustion })
	switch {
	case f.Detector == unassigned && allocationOff(b.ev):
		return b.buildAllocationOff
	case f.Detector == exhaustion, f.Detector == unassigned && mayBeExhaustion:
		return func() error {
			if f.Detector != exhaustion || !isError(f) {
				b.differ("The source does not prove that its pod range is used up. The replica assumes so.")
			}
			if !showsCluster(b.ev) && b.options.Nodes == 0 {
				return b.buildFrom(fullRange, f)
			}
			return b.buildExhausted(f)
		}
	}
	if at := slices.IndexFunc(templates, func(t template) bool { return t.standsFor(f) }); at >= 0 {
		return func() error { return b.buildFrom(templates[at], f) }
	}
	return nil
}

func allocationOff(ev *evidence.Evidence) bool {
	allBare := !slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool { return !n.PodCIDRsSeen || len(n.PodCIDRs) > 0 })
	return capacity.RangesOf(ev).AllocationOff || allBare && len(ev.Nodes) > 1
}

// require makes the run stop unless the replica gives the same kind of finding as the source.
func (b *builder) require(f detector.Finding) {
	expect := &b.scenario.Expect
	wanted := scenario.ExpectedFinding{
		Cause: scenario.DetectorID(f.Detector), Reason: string(f.Reason), Table: f.Attributes["table"], Direction: f.Attributes["direction"],
	}
	if f.Reason != "" && !slices.Contains(expect.Findings, wanted) {
		expect.Findings = append(expect.Findings, wanted)
	}
}

// tolerate lets the replica show the source's other faults, since the state that it is given may cause them too.
func (b *builder) tolerate(diagnosis detector.Diagnosis) {
	expect := &b.scenario.Expect
	if !slices.ContainsFunc(b.made, func(f detector.Finding) bool { return len(hostFaults(b.ev, f)) > 0 }) {
		return
	}
	for _, f := range diagnosis.Findings {
		if id := scenario.DetectorID(f.Detector); f.Severity != detector.Info && !f.Symptom && !slices.Contains(expect.AllCauses(), id) {
			expect.Tolerate = appendNew(expect.Tolerate, id)
		}
	}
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
		return slices.ContainsFunc(b.made, func(made detector.Finding) bool { return made.ID == f.ID || made.Detector == f.Detector && !isError(f) })
	})
	for _, f := range left {
		b.differ("The source's %s %s is not added to the replica, so no verdict says whether a fix mends it.", f.Detector, f.Severity)
	}
	hasFailed := func(result evidence.SweepResult) bool { return result.Status == evidence.SweepFailed }
	switch {
	case len(left) > 0 && isError(left[0]):
		return fmt.Sprintf("The replica lacks the source's fault: the lab cannot make this %s fault.", left[0].Detector)
	case len(b.made) == 0 && len(left) > 0:
		return fmt.Sprintf("The replica is healthy, but the source may not be: its %s was only a warning, and is not made.", nameOf(left[0]))
	case len(b.made) == 0 && slices.ContainsFunc(b.ev.Sweep, hasFailed):
		return "The replica is healthy, but checks fail on the source, and no cause was found to copy."
	case len(b.made) > 0 && !isError(b.made[0]):
		return fmt.Sprintf("The source's %s was only a warning. The replica assumes that it is the fault.", nameOf(b.made[0]))
	case len(b.doubts) > 0:
		return b.doubts[0]
	case b.assumesCause:
		return fmt.Sprintf("The source shows %s but not its cause, so the replica's may be another.", nameOf(b.made[0]))
	}
	return ""
}
