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

// judgeRollback holds the cluster to what it could do before the fix. The cost counts from the rollback's own first step.
func (j *judge) judgeRollback(ctx context.Context) (string, error) {
	outcome := &result.Rollback{Expected: j.fix.ExpectedOfRollback()}
	j.outcome.Rollback = outcome
	err := j.rollBack(ctx, outcome)
	switch {
	case err != nil:
		outcome.Reasons = []string{err.Error()}
		return "", err
	case outcome.Verdict != outcome.Expected:
		return "", unmet{result.UnexpectedVerdict, fmt.Errorf("the rollback of %s is %s, not %s: %s",
			j.fix.Name, outcome.Verdict, outcome.Expected, strings.Join(outcome.Reasons, "; "))}
	}
	return string(outcome.Verdict) + ", as expected", nil
}

func (j *judge) rollBack(ctx context.Context, outcome *result.Rollback) error {
	// It has had neither the fix nor the setup, so the rollback's steps could fail on it.
	if err := j.subject.dismissNewcomer(ctx); err != nil {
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
		return fmt.Errorf("all that worked before the fix works, but the rollback failed at %w", stepErr)
	}
	recordSweep(&j.outcome.Sweeps, result.AfterRollback, found.sweep)
	if len(j.sweepBefore) == 0 {
		j.caveat("No sweep could run before the fix, so the rollback is held only to the probes and workloads.")
	}
	outcome.Cost = withRecovery(costSoFar(), start, found)
	if found.met() {
		outcome.Verdict, outcome.Reasons = scenario.Restored, []string{"all that worked before the fix works again"}
		return nil
	}
	outcome.Verdict, outcome.Reasons = scenario.NotRestored, found.problems
	if stepErr != nil {
		outcome.Reasons = append(outcome.Reasons, "it failed at "+stepErr.Error())
	}
	outcome.Reasons = append(outcome.Reasons, slices.Sorted(maps.Values(j.subject.crashes(ctx)))...)
	return nil
}
