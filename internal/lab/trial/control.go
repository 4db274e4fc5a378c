package trial

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/report/progress"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
)

// control is the state of a second cluster, which has had the fault for as long as the first one, and has had no fix.
type control struct {
	seen  observation
	swept evidence.Attempts
}

// excuseSpread removes from the harm whatever also fails without the fix. Some faults take time to reach every node, so a
// failure that is new since the fix may still come from the fault.
func (j *judge) excuseSpread(ctx context.Context, found *judgement) error {
	if found.harm.isEmpty() || len(found.lost) > 0 || !found.faultRemains || j.newCauseIsFound() {
		return nil
	}
	unfixed, err := j.subject.runControl(ctx)
	if err != nil {
		j.caveat("The fault may have caused the new failures by itself. A second cluster, without the fix, could not show that: %v", err)
		return context.Cause(ctx)
	}
	failsAnyway, before := failures(j.conditions(noHarm, unfixed.seen)), found.harm
	found.harm = harm{
		failures: slices.DeleteFunc(slices.Clone(before.failures), func(failure string) bool { return slices.Contains(failsAnyway, failure) }),
		attempts: before.attempts.Where(func(r evidence.SweepResult) bool {
			return unfixed.swept.StatusOf(r.SweepAttempt) != evidence.SweepFailed
		}),
	}
	if found.harm.isEmpty() {
		j.caveat("More fails now than before the fix. This is not counted as harm, because a second cluster failed in the same way " +
			"without the fix: " + before.String())
	}
	return nil
}

// runControl keeps none of the second cluster's files.
func (t *trial) runControl(ctx context.Context) (unfixed control, err error) {
	faultAge := time.Since(t.brokenAt)
	poll.Announce(ctx, "a second cluster to show what the fault breaks without the fix")
	plan := t.Plan
	plan.Cluster.Keep, plan.Label, plan.Progress = false, "", progress.New(io.Discard, 0)
	defer plan.Progress.Close()
	if plan.OutDir, err = os.MkdirTemp("", "k3repro-control-"); err != nil {
		return unfixed, err
	}
	defer os.RemoveAll(plan.OutDir)
	ran := runWith(ctx, plan, func(second *trial, ctx context.Context) error {
		if err := second.reproduce(ctx); err != nil {
			return err
		}
		second.monitor.AddChecks(plan.Fix.Checks)
		second.endSweep(ctx)
		second.pin(ctx)
		poll.Pause(ctx, faultAge)
		return second.observeControl(ctx, &unfixed)
	})
	if ran.Scenario.Outcome != result.Passed {
		return unfixed, errors.New(ran.Scenario.Reason)
	}
	return unfixed, nil
}

// observeControl trusts only what it sees while the machine has enough CPU, because a false failure here would hide harm.
func (t *trial) observeControl(ctx context.Context, unfixed *control) error {
	return poll.Until(ctx, starvationLimit, func(ctx context.Context) error {
		began := time.Now()
		unfixed.swept, _ = t.sweep(ctx) // A sweep that cannot run excuses no attempt.
		unfixed.seen = t.observe(ctx)
		if t.starvedSince(began) {
			return errors.New("the machine is short of CPU")
		}
		return context.Cause(ctx)
	})
}
