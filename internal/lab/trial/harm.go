package trial

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// harmConfirmation keeps a stall of the machine at the deadline from being called harm.
const harmConfirmation = 5 * time.Second

// confirmHarm gives what worked before the fix and keeps failing.
func (w *watch) confirmHarm(ctx context.Context) (harm []string) {
	if lost := w.lostConditions(ctx); len(lost) > 0 {
		harm = append(harm, say.List(failures(lost)))
	}
	if w.lastSweep().began.Before(w.deadline) {
		w.takeSweep(ctx)
	}
	if len(harm) == 0 && len(w.lostInSweep(0)) > 0 && len(w.lostInBothSweeps()) == 0 {
		w.takeSweep(ctx)
	}
	return append(harm, w.lostInBothSweeps().describe()...)
}

// lapse is a time in which something that worked before the fix fails. A pass
// that is shorter than the quiet window does not end it: a crash loop has those.
type lapse struct {
	condition
	lastSeen time.Time
}

func (w *watch) noteLapses(seen observation) {
	for _, c := range w.conditions(noHarm, seen) {
		if c.failure != "" {
			w.lapses[c.name] = lapse{c, seen.at}
		}
	}
	maps.DeleteFunc(w.lapses, func(_ string, l lapse) bool { return seen.at.Sub(l.lastSeen) >= w.window })
}

// lostConditions are those whose lapse is open now, and outlasts the confirmation.
func (w *watch) lostConditions(ctx context.Context) (lost []condition) {
	confirmed := time.Now().Add(harmConfirmation)
	for open := slices.Sorted(maps.Keys(w.lapses)); len(open) > 0 && ctx.Err() == nil; poll.Pause(ctx, lookPause) {
		w.observe(ctx)
		open = slices.DeleteFunc(open, func(name string) bool {
			l, goesOn := w.lapses[name]
			if l.lastSeen.After(confirmed) {
				lost = append(lost, l.condition)
				return true
			}
			return !goesOn
		})
	}
	return lost
}

// lostInSweep gives the attempts that fail, and passed before the fix. One that could not be tried then is held to the
// healthy cluster, unless the fault is still there and may be why it fails.
func (w *watch) lostInSweep(ago int) sweepResults {
	swept := w.sweepAgo(ago).results
	lost, owed, faultIsGone := w.unmetIn(noHarm, swept), w.unmetIn(allWorks, swept), w.faultIsGone(swept)
	return swept.with(evidence.SweepFailed).where(func(r evidence.SweepResult) bool {
		before := w.sweepBefore.statusOf(r.SweepAttempt)
		wasUntried := before == "" || before == evidence.SweepNotChecked
		passedWhenHealthy := owed.statusOf(r.SweepAttempt) != "" && w.healthySweep.couldDo(r.SweepAttempt)
		return lost.statusOf(r.SweepAttempt) != "" || faultIsGone && wasUntried && passedWhenHealthy
	})
}

// faultIsGone reports whether its symptoms have stopped, and none of the attempts that it broke still fails.
func (w *watch) faultIsGone(swept sweepResults) bool {
	stillFailing := w.unmetIn(allWorks, swept).with(evidence.SweepFailed).where(func(r evidence.SweepResult) bool {
		return w.sweepBefore.statusOf(r.SweepAttempt) == evidence.SweepFailed
	})
	return len(stillFailing) == 0 && time.Since(w.lastSymptom) >= w.window
}

func (w *watch) lostInBothSweeps() sweepResults {
	earlier := w.lostInSweep(1)
	return w.lostInSweep(0).where(func(r evidence.SweepResult) bool { return earlier.statusOf(r.SweepAttempt) != "" })
}
