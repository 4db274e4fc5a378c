package trial

import (
	"context"
	"errors"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/workload"
)

// answerTimeout is how long a probe may be silent before it counts as broken. With a shorter time, a stall of the machine would
// hide harm.
const answerTimeout = 8 * time.Second

// maxAnswerAge is how old an answer may be and still count as new. The sweep or watch before each baseline takes longer than
// this.
const maxAnswerAge = 600 * time.Millisecond

// takeBaseline observes the cluster, and counts a probe as passing only if it gives a new answer. An answer from before the
// break would blame the fault on the fix.
func takeBaseline(ctx context.Context, s subject) observation {
	asked := time.Now().Add(-maxAnswerAge)
	answered := probe.Results{}
	var seen observation
	_ = poll.Until(ctx, answerTimeout, func(context.Context) (err error) {
		seen = s.observe(ctx) // The poll's deadline would cut the look at the symptoms short.
		for name, r := range seen.probes {
			if r.Unstable {
				continue
			}
			if !r.Confirmed.Before(asked) {
				answered[name] = r
			} else if time.Since(r.Confirmed) < answerTimeout {
				err = errors.New("a probe has not answered yet")
			}
		}
		return err
	}) // A probe that gave no answer counts as failing.
	seen.probes = answered
	return seen
}

// workloadHealth says how much of a workload still worked while the fault was there.
type workloadHealth struct {
	// steady counts the pods that had been ready for a long time. A pod in a crash loop is ready only briefly.
	steady int
	// untouched means that the workload had all its replicas, and the same pods as on the healthy cluster.
	untouched bool
}

func workloadHealthOf(healthy, before workload.State, at time.Time, window time.Duration) (s workloadHealth) {
	survivors := 0
	for id, pod := range before.Pods {
		survived := pod.Ready && healthy.Pods[id].Ready
		if survived {
			survivors++
		}
		unchanged := survived && healthy.Pods[id] == pod
		readyForLong := pod.Ready && at.Sub(pod.Since) >= window
		if unchanged || readyForLong {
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
