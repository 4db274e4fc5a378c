package trial

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// goal is what a phase's steps should leave behind.
type goal int

const (
	// allWorks is a fix's goal.
	allWorks goal = iota
	// noHarm is all that is asked of a fix whose step failed.
	noHarm
	// allRestored is a rollback's goal. Unlike noHarm, it excuses nothing that the fix waived or retired.
	allRestored
)

// condition is one thing that should hold: a probe, a workload's replicas, a node's presence.
type condition struct {
	name string
	// failure is empty while it holds.
	failure string
	// pods are a workload's, which must all be undisturbed for the whole quiet window.
	pods map[types.UID]workload.Pod
}

// conditions gives what the goal asks of one look.
func (j *judge) conditions(g goal, seen observation) (all []condition) {
	for _, name := range seen.probes.Names() {
		c := condition{name: string(name)}
		if !seen.probes[name].Passing {
			c.failure = c.name
		}
		if g == allWorks || j.before.probes[name].Passing {
			all = append(all, c)
		}
	}
	for _, state := range seen.workloads {
		left := soundnessOf(j.healthy.workload(state.Name), j.before.workload(state.Name), j.before.at, j.scenario.QuietWindow())
		if g == allWorks || left.untouched {
			all = append(all, condition{name: state.Name, failure: state.Shortfall(state.Wanted), pods: state.Pods})
		} else if left.steady > 0 {
			all = append(all, condition{name: state.Name, failure: state.Shortfall(min(left.steady, state.Wanted))})
		}
	}
	for _, node := range j.before.nodes {
		wentOnPurpose := g != allRestored && slices.Contains(seen.retired, node)
		if !slices.Contains(seen.nodes, node) && !wentOnPurpose {
			all = append(all, condition{name: "node " + string(node), failure: fmt.Sprintf("%s is no longer a node", node)})
		}
	}
	return all
}

func failures(conditions []condition) (all []string) {
	for _, c := range conditions {
		if c.failure != "" {
			all = append(all, c.failure)
		}
	}
	return all
}

// unmetIn gives the attempts of a sweep that stand in the way of the goal.
func (j *judge) unmetIn(g goal, swept sweepResults) sweepResults {
	return swept.where(func(r evidence.SweepResult) bool {
		switch {
		case r.Status == evidence.SweepPassed:
			return false
		case g != allRestored && swept.isWaived(r, j.fix.Waive):
			return false
		case g == allWorks:
			return isOwed(r, j.healthySweep, j.sweepBefore)
		default:
			return j.sweepBefore.couldDo(r.SweepAttempt)
		}
	})
}
