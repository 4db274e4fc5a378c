package trial

import (
	"context"
	"errors"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/workload"
)

// answerPatience is how long a probe may be silent before it is taken for broken. Less, and a stall of the machine would hide harm.
const answerPatience = 8 * time.Second

// lastRound is how old an answer may be and still count as new. A sweep or a watch comes before each baseline, and takes longer.
const lastRound = 600 * time.Millisecond

// takeBaseline is a look in which a probe passes only by a new answer: one from before the break would blame the fault on the fix.
func takeBaseline(ctx context.Context, s subject) observation {
	asked := time.Now().Add(-lastRound)
	answered := probe.Results{}
	var seen observation
	_ = poll.Until(ctx, answerPatience, func(context.Context) (err error) {
		seen = s.look(ctx) // A look that was cut short would take the workloads for broken.
		for name, r := range seen.probes {
			if r.Shaky {
				continue
			}
			if !r.Confirmed.Before(asked) {
				answered[name] = r
			} else if time.Since(r.Confirmed) < answerPatience {
				err = errors.New("an answer is awaited")
			}
		}
		return err
	}) // Those that gave none are failing.
	seen.probes = answered
	return seen
}

// soundness is how much of a workload the fault had left.
type soundness struct {
	// steady counts the pods that were ready for long. A crash loop is ready for a moment in each turn.
	steady int
	// untouched means that it had all its replicas, and the very pods that ran when the cluster was healthy.
	untouched bool
}

func soundnessOf(healthy, before workload.State, at time.Time, window time.Duration) (s soundness) {
	survivors := 0
	for id, pod := range before.Pods {
		survived := pod.Ready && healthy.Pods[id].Ready
		if survived {
			survivors++
		}
		if survived && healthy.Pods[id] == pod || pod.Ready && at.Sub(pod.Since) >= window {
			s.steady++
		}
	}
	s.untouched = survivors > 0 && survivors == healthy.Ready() && before.Shortfall(before.Wanted) == ""
	return s
}

func (o observation) workload(name string) workload.State {
	for _, state := range o.workloads {
		if state.Name == name {
			return state
		}
	}
	return workload.State{}
}
