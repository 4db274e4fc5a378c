package trial

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/probe"
)

// leastSteady is how long all must work, even if the last symptom is long past.
// It is longer than an answer vouches for a probe, so each has answered more than once.
const leastSteady = 4 * time.Second

// recovery tells a cluster that has recovered from one that works for a moment.
type recovery struct {
	window time.Duration
	// disturbed is the last symptom or relapse, or else the end of the fix.
	disturbed   time.Time
	disturbance string
	// firstWorked is when all worked for the first time, which was before the fresh pods.
	firstWorked time.Time
	worksSince  time.Time
	passing     map[probe.Name]bool
	restarts    map[types.UID]int32
}

func newRecovery(began time.Time, window time.Duration) *recovery {
	return &recovery{window: window, disturbed: began, passing: map[probe.Name]bool{}}
}

// disturb starts the quiet window again.
func (r *recovery) disturb(now time.Time, what string) { r.disturbed, r.disturbance = now, what }

// observe takes one look. Whatever worked at the last look and fails now is a relapse.
func (r *recovery) observe(now time.Time, probes probe.Results, restarts map[types.UID]int32, allWorks bool) {
	for name, result := range probes {
		if r.passing[name] && !result.Passing {
			r.disturb(now, fmt.Sprintf("%s passed, and then failed again", name))
		}
		r.passing[name] = result.Passing
	}
	for pod, count := range restarts {
		if earlier, known := r.restarts[pod]; known && count > earlier {
			r.disturb(now, "a workload's container restarted")
		}
	}
	r.restarts = restarts

	switch {
	case !allWorks:
		r.worksSince = time.Time{}
	case r.worksSince.IsZero():
		r.worksSince = now
	}
	if allWorks && r.firstWorked.Before(r.disturbed) {
		r.firstWorked = now
	}
}

func (r *recovery) isQuiet(now time.Time) bool { return now.Sub(r.disturbed) >= r.window }

// isSteady is asked only while all works.
func (r *recovery) isSteady(now time.Time) bool {
	return r.isQuiet(now) && now.Sub(r.firstWorked) >= leastSteady
}

// recovered is when all began to work for good.
func (r *recovery) recovered() time.Time { return later(r.worksSince, r.disturbed) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
