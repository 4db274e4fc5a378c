package trial

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// harmConfirmation is how long a failure must go on after the deadline, so that a stall of the machine is not called harm.
const harmConfirmation = 5 * time.Second

// harm is what worked before the fix and keeps failing.
type harm struct {
	conditions []condition
	attempts   evidence.Attempts
}

func (h harm) isEmpty() bool { return len(h.conditions)+len(h.attempts) == 0 }

func (h harm) String() string {
	parts := describeAttempts(h.attempts)
	if len(h.conditions) > 0 {
		parts = slices.Insert(parts, 0, say.List(failures(h.conditions)))
	}
	return strings.Join(parts, "; ")
}

func (w *watch) confirmHarm(ctx context.Context) harm {
	failing := w.confirmedRegressions(ctx)
	if w.lastSweep().began.Before(w.deadline) {
		w.takeSweep(ctx)
	}
	// While the fault is there, a control may excuse part of the harm, so all of it must be known.
	isDecided := len(failing)+len(w.regressedTwice()) > 0 && !w.faultRemains()
	if !isDecided && w.hasUnconfirmedRegression() {
		w.takeSweep(ctx)
	}
	return harm{conditions: failing, attempts: w.regressedTwice()}
}

func (w *watch) faultRemains() bool {
	return w.scenario.Expect.HasFault() && !w.faultIsGone(w.lastSweep().results)
}

// hasUnconfirmedRegression reports whether an attempt regressed in only one of the last two sweeps, and has not passed since.
func (w *watch) hasUnconfirmedRegression() bool {
	return len(w.regressedInSweep(0)) > len(w.regressedTwice()) || slices.ContainsFunc(w.regressedInSweep(1), func(r evidence.SweepResult) bool {
		status := w.lastSweep().results.StatusOf(r.SweepAttempt)
		return status != evidence.SweepPassed && status != evidence.SweepFailed
	})
}

// regression is a condition that was true before the fix and fails now. It ends only after the condition has been true for a
// whole quiet window, because a crash loop also passes briefly.
type regression struct {
	condition
	lastSeen time.Time
}

func (w *watch) noteRegressions(seen observation) {
	for _, c := range w.conditions(noHarm, seen) {
		if c.failure != "" {
			w.regressions[c.name] = regression{c, seen.at}
		}
	}
	maps.DeleteFunc(w.regressions, func(_ string, l regression) bool { return seen.at.Sub(l.lastSeen) >= w.window })
}

// confirmedRegressions returns the current regressions that fail again after harmConfirmation.
func (w *watch) confirmedRegressions(ctx context.Context) (lost []condition) {
	confirmed := time.Now().Add(harmConfirmation)
	for open := slices.Sorted(maps.Keys(w.regressions)); len(open) > 0 && ctx.Err() == nil; poll.Pause(ctx, observePause) {
		w.observe(ctx)
		open = slices.DeleteFunc(open, func(name string) bool {
			l, isOpen := w.regressions[name]
			if l.lastSeen.After(confirmed) {
				lost = append(lost, l.condition)
				return true
			}
			return !isOpen
		})
	}
	return lost
}

// regressedInSweep returns the attempts that fail now and passed before the fix. An attempt that could not run before the fix
// is compared with the healthy cluster, unless the fault is still there and may explain the failure.
func (w *watch) regressedInSweep(ago int) evidence.Attempts {
	swept := w.sweepAgo(ago).results
	lost, required, faultIsGone := w.blockingAttempts(noHarm, swept), w.blockingAttempts(allWorks, swept), w.faultIsGone(swept)
	return swept.Failed().Where(func(r evidence.SweepResult) bool {
		before := w.sweepBefore.StatusOf(r.SweepAttempt)
		wasUntried := before == "" || before == evidence.SweepNotChecked
		passedWhenHealthy := required.StatusOf(r.SweepAttempt) != "" && hasPassed(w.healthySweep, r.SweepAttempt)
		brokeSinceHealthy := faultIsGone && wasUntried && passedWhenHealthy
		return lost.StatusOf(r.SweepAttempt) != "" || brokeSinceHealthy
	})
}

// faultIsGone reports whether the fault's symptoms have stopped, and no attempt that it broke still fails.
func (w *watch) faultIsGone(swept evidence.Attempts) bool {
	stillFailing := w.blockingAttempts(allWorks, swept).Failed().Where(func(r evidence.SweepResult) bool {
		return w.sweepBefore.StatusOf(r.SweepAttempt) == evidence.SweepFailed
	})
	return len(stillFailing) == 0 && time.Since(w.lastSymptom) >= w.window
}

// regressedTwice returns the attempts that regressed in the last sweep, and also the last time that they could run before it.
func (w *watch) regressedTwice() evidence.Attempts {
	return w.regressedInSweep(0).Where(func(r evidence.SweepResult) bool {
		for ago := 1; ago < len(w.sweeps); ago++ {
			if tried := w.sweepAgo(ago).results.With(evidence.SweepPassed, evidence.SweepFailed); tried.StatusOf(r.SweepAttempt) != "" {
				return w.regressedInSweep(ago).StatusOf(r.SweepAttempt) != ""
			}
		}
		return false
	})
}
