package replicate

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	exhaustion    = "cidr-exhaustion"
	unassigned    = "podcidr-unassigned"
	headroom      = "cidr-headroom"
	subnetEnvLost = "missing-subnet-env"
)

// fault is the finding that the replica reproduces. The zero value is none.
type fault struct {
	finding detector.Finding
	build   func() error
}

// rootCauses come errors first. A range that is nearly full, or that overlaps
// the service range, comes with the copy and is no fault to add.
func rootCauses(diagnosis detector.Diagnosis) []detector.Finding {
	return slices.DeleteFunc(diagnosis.Findings, func(f detector.Finding) bool {
		copied := f.Detector == headroom || f.Detector == "cidr-overlap" && strings.Contains(f.Message, "overlaps the service range")
		return f.CausedBy != "" || f.Severity == detector.Info || copied
	})
}

func (b *builder) chooseFault(causes []detector.Finding) fault {
	for _, f := range causes {
		// A cluster that was seen whole and is not broken is copied as it is.
		if f.Severity == detector.Warning && !b.ev.CollectedAt.IsZero() && f.Detector != exhaustion {
			continue
		}
		if build := b.recipe(f); build != nil {
			return fault{f, build}
		}
	}
	return fault{}
}

// recipe is nil for a fault that the lab cannot make.
func (b *builder) recipe(f detector.Finding) func() error {
	mayBeExhaustion := slices.ContainsFunc(f.PossibleCauses, func(c detector.PossibleCause) bool { return c.Detector == exhaustion })
	switch {
	case f.Detector == unassigned && allocationOff(b.ev):
		return b.buildAllocationOff
	case f.Detector == exhaustion, f.Detector == unassigned && mayBeExhaustion:
		return func() error {
			if f.Detector != exhaustion || f.Severity != detector.Error {
				b.differ("The source does not prove that its pod range is used up. The replica assumes so.")
			}
			if !showsCluster(b.ev) && b.options.Nodes == 0 {
				return b.buildFrom(exhaustion, f)
			}
			return b.buildExhausted(f)
		}
	case f.Detector == unassigned:
		return nil
	}
	if name := b.matchingScenario(f); name != "" {
		return func() error { return b.buildFrom(name, f) }
	}
	return nil
}

func allocationOff(ev *evidence.Evidence) bool {
	allBare := !slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool { return !n.PodCIDRsSeen || len(n.PodCIDRs) > 0 })
	return capacity.RangesOf(ev).AllocationOff || allBare && len(ev.Nodes) > 1
}

// matchingScenario is the first built-in scenario that the detector names and that expects it.
func (b *builder) matchingScenario(f detector.Finding) string {
	if f.Detector == "version-skew" && strings.Contains(f.Message+strings.Join(f.Details, " "), "CSI") {
		return "csinode-api-missing"
	}
	at := slices.IndexFunc(b.detectors, func(d detector.Detector) bool { return d.ID == f.Detector })
	for _, name := range b.detectors[at].Scenarios {
		s, err := b.loadBuiltIn(name)
		if err != nil {
			continue
		}
		for _, id := range append(s.Expect.Effects, s.Expect.Cause) {
			if string(id) == string(f.Detector) {
				return name
			}
		}
	}
	return ""
}

// noteOtherCauses returns an error that was diagnosed, if the replica has none.
func (b *builder) noteOtherCauses(causes []detector.Finding, chosen fault) (missing detector.ID) {
	noted := []detector.ID{chosen.finding.Detector}
	for _, f := range causes {
		if slices.Contains(noted, f.Detector) {
			continue
		}
		noted = append(noted, f.Detector)
		b.differ("The source's %s %s is not added to the replica, so no verdict says whether a fix mends it.", f.Detector, f.Severity)
		if missing == "" && f.Severity == detector.Error && chosen.finding.Severity != detector.Error {
			missing = f.Detector
		}
	}
	return missing
}
