package trial

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
)

// harmConfirmation keeps a stall of the machine at the deadline from being called harm.
const harmConfirmation = 5 * time.Second

// regressions are the probes and bystanders that worked just before the fix and do not now.
func (t *trial) regressions(ctx context.Context, before baseline) []probe.Name {
	results := t.monitor.Results()
	failing := slices.DeleteFunc(results.Failing(), func(name probe.Name) bool { return !before.probes[name].Passing })
	ctx, cancel := context.WithTimeout(ctx, workloadsLimit)
	defer cancel()
	for _, w := range t.workloads {
		if w.Bystander && results[probe.API].Passing && w.Check(ctx, t.cluster, t.monitor.View()) != nil {
			failing = append(failing, probe.Name(w.String()))
		}
	}
	return failing
}

// awaitNoHarm ends at the deadline, or once nothing has regressed for a whole quiet window.
func (t *trial) awaitNoHarm(ctx context.Context, before baseline, limit time.Duration) {
	lastHarm := time.Now()
	_ = poll.Until(ctx, limit, func() error {
		if len(t.regressions(ctx, before)) > 0 {
			lastHarm = time.Now()
		}
		if time.Since(lastHarm) < t.Plan.Scenario.QuietWindow() {
			return errors.New("harm may yet show")
		}
		return nil
	}) // The caller looks for harm either way.
}

// confirmHarm gives the regressions that last through the confirmation.
func (t *trial) confirmHarm(ctx context.Context, before baseline) []probe.Name {
	harmed := t.regressions(ctx, before)
	_ = poll.Until(ctx, harmConfirmation, func() error {
		still := t.regressions(ctx, before)
		harmed = slices.DeleteFunc(harmed, func(name probe.Name) bool { return !slices.Contains(still, name) })
		if len(harmed) > 0 {
			return errors.New("still failing")
		}
		return nil
	}) // What is left in harmed is the answer.
	return harmed
}
