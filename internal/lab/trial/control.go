package trial

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report/progress"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
)

// controlTurn lets one control run at a time, because the scheduler has kept no room for its cluster.
var controlTurn = semaphore.NewWeighted(1)

// sample is one look at a control: a second cluster that has had the fault for as long as the first one, and no fix.
type sample struct {
	seen  observation
	swept evidence.Attempts
}

// excuseSpread removes from the harm whatever also fails without the fix. Some faults take time to reach every node, so a
// failure that is new since the fix may still come from the fault.
func (j *judge) excuseSpread(ctx context.Context, found *judgement) (err error) {
	hasSameCause := j.onlyTheFaultIsFound() || len(j.causeDetectors) == 0 && !j.newCauseIsFound()
	if found.harm.isEmpty() || len(found.lost) > 0 || !found.faultRemains || !hasSameCause {
		return nil
	}
	if j.control == nil {
		if j.control, err = j.subject.runControl(ctx); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			j.caveat("The new failures may come from the fault itself. The lab could not check this on a second cluster: %v", err)
			return nil
		}
	}
	all := found.harm
	found.harm = harm{
		conditions: lists.Filter(all.conditions, j.isBetterInControl),
		attempts: all.attempts.Where(func(r evidence.SweepResult) bool {
			return slices.ContainsFunc(j.control, func(s sample) bool { return s.swept.StatusOf(r.SweepAttempt) != evidence.SweepFailed })
		}),
	}
	if found.harm.isEmpty() {
		found.excused = all
	}
	return nil
}

// isBetterInControl reports whether a failing condition was true in a sample of the control, or had more ready pods there.
func (j *judge) isBetterInControl(failing condition) bool {
	return slices.ContainsFunc(j.control, func(s sample) bool {
		return !slices.ContainsFunc(j.conditions(noHarm, s.seen), func(c condition) bool {
			return c.name == failing.name && c.failure != "" && c.ready <= failing.ready
		})
	})
}

// runControl keeps none of the second cluster's files.
func (t *trial) runControl(ctx context.Context) (samples []sample, err error) {
	faultAge := time.Since(t.brokenAt)
	poll.Announce(ctx, "a second cluster to show what the fault breaks without the fix")
	if controlTurn.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer controlTurn.Release(1)
	plan := t.Plan
	plan.Cluster.Keep, plan.Label, plan.Progress = false, "", progress.New(io.Discard, 0)
	defer plan.Progress.Close()
	if plan.OutDir, err = os.MkdirTemp("", "k3repro-control-"); err != nil {
		return nil, err
	}
	defer os.RemoveAll(plan.OutDir)
	if err := os.Mkdir(filepath.Join(plan.OutDir, "logs"), 0o700); err != nil {
		return nil, err
	}
	ran := runWith(poll.WithListener(ctx, func(string) {}), plan, func(control *trial, ctx context.Context) (err error) {
		if err := control.reproduce(ctx); err != nil {
			return err
		}
		control.monitor.AddChecks(plan.Fix.Checks)
		control.endSweep(ctx)
		control.pin(ctx)
		poll.Pause(ctx, faultAge)
		samples, err = control.takeSamples(ctx)
		return err
	})
	if ran.Scenario.Outcome != result.Passed {
		return nil, errors.New(ran.Scenario.Reason)
	}
	return samples, nil
}

// takeSamples trusts only what it sees on a sound machine with enough CPU, because a false failure here would hide harm.
func (t *trial) takeSamples(ctx context.Context) (samples []sample, err error) {
	take := func(ctx context.Context) sample {
		swept, _ := t.sweep(ctx) // A sweep that cannot run excuses no attempt.
		return sample{seen: t.observe(ctx), swept: swept}
	}
	err = poll.Until(ctx, starvationLimit, func(ctx context.Context) error {
		began, first := time.Now(), take(ctx)
		poll.Pause(ctx, harmConfirmation)
		if samples = []sample{first, take(ctx)}; t.starvedSince(began) {
			return errors.New("the machine is short of CPU")
		}
		return context.Cause(ctx)
	})
	return samples, cmp.Or(err, t.cluster.CheckMachine(ctx))
}
