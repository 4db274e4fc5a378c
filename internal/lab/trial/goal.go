package trial

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// goal is the state that the cluster must reach in a phase.
type goal int

const (
	// allWorks is a fix's goal.
	allWorks goal = iota
	// noHarm is the goal of a fix whose step failed: what worked before must still work.
	noHarm
	// allRestored is a rollback's goal. Unlike noHarm, it excuses nothing that the fix waived or retired.
	allRestored
)

// condition is one thing that must be true: a probe passes, a workload has its replicas, or a node is present.
type condition struct {
	name string
	// failure is empty while the condition is true.
	failure string
	// ready counts a workload's ready pods.
	ready int
	// pods are set for a workload. None may restart or stop being ready during the quiet window.
	pods map[types.UID]workload.Pod
}

// conditions evaluates the goal's conditions on one observation.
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
		left := workloadHealthOf(j.healthy.workload(state.Name), j.before.workload(state.Name), j.before.at, j.scenario.QuietWindow())
		if g == allWorks || left.untouched {
			all = append(all, condition{name: state.Name, failure: state.Shortfall(state.Wanted), ready: state.Ready(), pods: state.Pods})
		} else if left.steady > 0 {
			all = append(all, condition{name: state.Name, failure: state.Shortfall(min(left.steady, state.Wanted)), ready: state.Ready()})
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

// blockingAttempts returns the attempts of a sweep that keep the goal from being met.
func (j *judge) blockingAttempts(g goal, swept evidence.Attempts) evidence.Attempts {
	return swept.Where(func(r evidence.SweepResult) bool {
		switch {
		case r.Status == evidence.SweepPassed:
			return false
		case g != allRestored && isWaived(swept, r, j.fix.Waive):
			return false
		case g == allWorks:
			return mustPass(r, j.healthySweep, j.sweepBefore)
		default:
			return hasPassed(j.sweepBefore, r.SweepAttempt)
		}
	})
}
