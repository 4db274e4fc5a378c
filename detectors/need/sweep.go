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
	crossed := crossings{sent: map[end]bool{}, received: map[end]bool{}}
	var untried []evidence.SweepResult
	for _, r := range ev.Sweep {
		switch {
		case !picks(r), r.Optional:
		case r.Status == evidence.SweepNotChecked:
			untried = append(untried, r)
		default:
			senders[r.From], triedKinds[kindOf(r)] = true, true
			crossed.add(r)
		}
	}
	for i := range ev.Nodes {
		if name := ev.Nodes[i].Name; !senders[name] {
			missedNodes = append(missedNodes, name)
		}
	}
	for _, r := range untried {
		if kind := kindOf(r); !kind.isOptional() || triedKinds[kind] {
			missedNodes = append(missedNodes, crossed.missedEnds(r)...)
		}
	}
	return len(senders) > 0, missedNodes
}

// crossings holds the ends of the attempts between two nodes that were tried.
type crossings struct{ sent, received map[end]bool }

type end struct {
	kind attemptKind
	node string
}

func (c crossings) add(r evidence.SweepResult) {
	if r.To != "" && r.To != r.From {
		c.sent[end{kindOf(r), r.From}], c.received[end{kindOf(r), r.To}] = true, true
	}
}

// missedEnds names both ends of an untried attempt, unless exactly one of them was tried with other nodes.
func (c crossings) missedEnds(r evidence.SweepResult) []string {
	sent, received := c.sent[end{kindOf(r), r.From}], c.received[end{kindOf(r), r.To}]
	switch {
	case r.To == "", !sent && received:
		return []string{r.From}
	case sent && !received:
		return []string{r.To}
	}
	return []string{r.From, r.To}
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

func (k attemptKind) isOptional() bool { return slices.Contains(optionalKinds, k) }
