package trial

import (
	"context"
	"errors"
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

// lostConditions are those that fail at every look of the confirmation.
func (w *watch) lostConditions(ctx context.Context) []condition {
	lost := w.conditions(noHarm, w.subject.look(ctx))
	_ = poll.Until(ctx, harmConfirmation, func() error {
		now := w.conditions(noHarm, w.subject.look(ctx))
		lost = slices.DeleteFunc(lost, func(earlier condition) bool {
			return earlier.failure == "" || !slices.ContainsFunc(now, func(c condition) bool { return c.name == earlier.name && c.failure != "" })
		})
		if len(lost) > 0 {
			return errors.New("still failing")
		}
		return nil
	}) // What is left in lost is the answer.
	return lost
}

func (w *watch) lostInSweep(ago int) sweepResults {
	return w.unmetIn(noHarm, w.sweepAgo(ago).results).with(evidence.SweepFailed)
}

func (w *watch) lostInBothSweeps() sweepResults {
	earlier := w.lostInSweep(1)
	return w.lostInSweep(0).where(func(r evidence.SweepResult) bool { return earlier.statusOf(r.SweepAttempt) != "" })
}
