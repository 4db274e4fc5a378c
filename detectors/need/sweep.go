package need

import (
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Swept is a need for the sweep's attempts at some checks. A node is missed if its attempts were not tried.
func Swept(checks ...evidence.SweepCheck) detector.Need {
	return InSweep("traffic tried by k3repro check", func(r evidence.SweepResult) bool { return slices.Contains(checks, r.Check) })
}

// InSweep is Swept for the attempts that a function picks.
func InSweep(name string, picks func(evidence.SweepResult) bool) detector.Need {
	read := func(ev *evidence.Evidence) (bool, []string) { return SweepCoverage(ev, picks) }
	return detector.Need{{Name: name, Command: detector.Sweep, PerNode: true, Signs: distro.Signs, Read: read}}
}

// SweepCoverage reports whether any of the picked attempts was tried, and names the nodes whose attempts were not.
// That includes a node that a selector left out of the sweep.
func SweepCoverage(ev *evidence.Evidence, picks func(evidence.SweepResult) bool) (anyTried bool, missedNodes []string) {
	senders, triedKinds := map[string]bool{}, map[attemptKind]bool{}
	// sent and received hold the ends of the attempts between two nodes that were tried.
	sent, received := map[end]bool{}, map[end]bool{}
	var untried []evidence.SweepResult
	for _, r := range ev.Sweep {
		switch {
		case !picks(r), r.Optional:
		case r.Status == evidence.SweepNotChecked:
			untried = append(untried, r)
		default:
			senders[r.From], triedKinds[kindOf(r)] = true, true
			if r.CrossesNodes() {
				sent[end{kindOf(r), r.From}], received[end{kindOf(r), r.To}] = true, true
			}
		}
	}
	for i := range ev.Nodes {
		if name := ev.Nodes[i].Name; !senders[name] {
			missedNodes = append(missedNodes, name)
		}
	}
	for _, r := range untried {
		// Both ends are missed, unless exactly one of them was tried with other nodes.
		kind := kindOf(r)
		hasSent, hasReceived := sent[end{kind, r.From}], received[end{kind, r.To}]
		switch {
		case slices.Contains(optionalKinds, kind) && !triedKinds[kind]:
		case r.To == "", !hasSent && hasReceived:
			missedNodes = append(missedNodes, r.From)
		case hasSent && !hasReceived:
			missedNodes = append(missedNodes, r.To)
		default:
			missedNodes = append(missedNodes, r.From, r.To)
		}
	}
	return len(senders) > 0, missedNodes
}

type end struct {
	kind attemptKind
	node string
}

type attemptKind struct {
	check evidence.SweepCheck
	part  evidence.SweepPart
}

func kindOf(r evidence.SweepResult) attemptKind { return attemptKind{r.Check, r.Part} }

// optionalKinds are tried only when a flag of `k3repro check` asks for them. Where none of a kind was tried, it does not apply.
// Evidence from earlier releases does not mark such attempts as Optional.
var optionalKinds = []attemptKind{
	{check: evidence.SweepEgress},
	{check: evidence.SweepDNS, part: evidence.SweepOutsideName},
	{check: evidence.SweepNodeToAPI},
	{check: evidence.SweepNodeToPod},
	{check: evidence.SweepUniqueAddresses, part: evidence.SweepReservations},
}
