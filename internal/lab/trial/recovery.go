package trial

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/workload"
)

// leastSteady is how long all must work, even if the last symptom is long past.
// It is longer than an answer vouches for a probe, so each has answered more than once.
const leastSteady = 4 * time.Second

// recovery tells a cluster that has recovered from one that works for a moment.
type recovery struct {
	window time.Duration
	// began is the end of the steps, with all that they left running.
	began time.Time
	// disturbed is the last symptom or relapse.
	disturbed   time.Time
	disturbance string
	// worksSince is zero while something fails.
	worksSince time.Time
	held       map[string]bool
	pods       map[types.UID]workload.Pod
}

func newRecovery(began time.Time, window time.Duration) *recovery {
	return &recovery{window: window, began: began, held: map[string]bool{}, pods: map[types.UID]workload.Pod{}}
}

// disturb starts the quiet window again.
func (r *recovery) disturb(now time.Time, what string) { r.disturbed, r.disturbance = now, what }

// observe takes one look. Whatever held at the last look and fails now is a relapse.
func (r *recovery) observe(now time.Time, conditions []condition) {
	for _, c := range conditions {
		switch {
		case c.failure == "":
		case r.held[c.name]:
			r.disturb(now, c.name+" worked, and then failed again")
		case c.pods != nil:
			r.disturbed = now // A workload must be ready for the whole window.
		}
		r.held[c.name] = c.failure == ""
		// This shows a lapse that fell between two looks.
		for id, pod := range c.pods {
			if earlier, known := r.pods[id]; known && earlier.Restarts != pod.Restarts {
				r.disturb(now, "a container of "+c.name+" restarted")
			} else if earlier.Ready && earlier != pod {
				r.disturb(now, "a pod of "+c.name+" lost its readiness")
			}
			r.pods[id] = pod
		}
	}
	if len(failures(conditions)) > 0 {
		r.worksSince = time.Time{}
	} else if r.worksSince.IsZero() {
		r.worksSince = now
	}
}

// quietSince is when the present quiet window began. What was seen at one look may have lasted until the next.
func (r *recovery) quietSince() time.Time { return later(r.began, r.disturbed.Add(lookPause)) }

func (r *recovery) isQuiet(now time.Time) bool { return now.Sub(r.quietSince()) >= r.window }

func (r *recovery) isSteady(now time.Time) bool {
	return r.isQuiet(now) && !r.worksSince.IsZero() && now.Sub(r.worksSince) >= leastSteady
}

// recovered is when all began to work for good.
func (r *recovery) recovered() time.Time { return later(r.worksSince, r.disturbed) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
