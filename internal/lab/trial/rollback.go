package trial

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// judgeRollback checks that everything that worked before the fix works after the rollback. Its cost is measured from the
// rollback's first step.
func (j *judge) judgeRollback(ctx context.Context) (string, error) {
	outcome := &result.Rollback{Expected: j.fix.ExpectedOfRollback()}
	j.outcome.Rollback = outcome
	err := j.rollBack(ctx, outcome)
	switch {
	case err != nil:
		outcome.Reasons = []string{err.Error()}
		return "", err
	case outcome.Verdict != outcome.Expected:
		return "", unexpectedVerdict("the rollback of %s is %s, not %s: %s",
			j.fix.Name, outcome.Verdict, outcome.Expected, strings.Join(outcome.Reasons, "; "))
	}
	return string(outcome.Verdict) + ", as expected", nil
}

func (j *judge) rollBack(ctx context.Context, outcome *result.Rollback) error {
	// The new agent got neither the setup nor the fix, so the rollback's steps could fail on it.
	if err := j.subject.removeNewAgent(ctx); err != nil {
		return err
	}
	var start observation
	var costSoFar func() *result.Cost
	stepErr := j.subject.apply(ctx, j.fix.Rollback, func() {
		start = takeBaseline(ctx, j.subject)
		costSoFar = j.subject.measure(start)
	})
	if endsTheTrial(ctx, stepErr) {
		return stepErr
	}
	found, err := j.judgePhase(ctx, phase{goal: allRestored, evidence: rollbackEvidence})
	if err != nil {
		return err
	}
	if stepErr != nil && found.met() {
		return fmt.Errorf("everything that worked before the fix works, but the rollback failed at %w", stepErr)
	}
	if err := j.checkUntriedParts(j.fix.Rollback, found.stock); err != nil && found.met() {
		return err
	}
	recordSweep(&j.outcome.Sweeps, result.AfterRollback, found.sweep)
	if len(j.sweepBefore) == 0 {
		j.caveat("The network checks could not run before the fix, so only the probes and workloads were checked after the rollback.")
	}
	outcome.Cost = withRecovery(costSoFar(), start, found)
	if found.met() {
		outcome.Verdict, outcome.Reasons = scenario.Restored, []string{"everything that worked before the fix works again"}
		return nil
	}
	outcome.Verdict, outcome.Reasons = scenario.NotRestored, found.problems
	if stepErr != nil {
		outcome.Reasons = append(outcome.Reasons, "it failed at "+stepErr.Error())
	}
	outcome.Reasons = append(outcome.Reasons, slices.Sorted(maps.Values(j.subject.crashes(ctx)))...)
	return nil
}
