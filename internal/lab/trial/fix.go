package trial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/steps"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// try takes the fix through its stages: applied, judged, durable and rollback.
func (j *judge) try(ctx context.Context, soak time.Duration) error {
	j.outcome.Waived = j.fix.Waive
	err := j.judgeFix(ctx, soak)
	if len(j.fix.Rollback) == 0 || endsTheTrial(ctx, err) {
		return err
	}
	return errors.Join(err, j.stage(ctx, result.RolledBack, j.judgeRollback))
}

func endsTheTrial(ctx context.Context, err error) bool {
	_, isMachine := errors.AsType[cluster.MachineError](err)
	return isMachine || errors.Is(err, steps.ErrNotTried) || ctx.Err() != nil
}

func (j *judge) judgeFix(ctx context.Context, soak time.Duration) error {
	var costSoFar func() *result.Cost
	stepErr := j.stage(ctx, result.Applied, func(ctx context.Context) (string, error) {
		return say.Count(len(j.fix.Steps), "step"), j.subject.apply(ctx, j.fix.Steps, func() {
			j.subject.pin(ctx)
			j.crashesBefore = j.subject.crashes(ctx)
			j.before = takeBaseline(ctx, j.subject)
			costSoFar = j.subject.measure(j.before)
		})
	})
	if costSoFar == nil || endsTheTrial(ctx, stepErr) {
		return stepErr
	}
	p := phase{goal: allWorks, evidence: afterEvidence, soak: soak}
	if stepErr != nil {
		p.goal, p.soak = noHarm, 0
	}

	// If the fix must be durable, its verdict is compared with the expected one only after the restarts.
	durableFollows := func() bool { return j.durable && j.outcome.Verdict == scenario.Fixed }
	err := j.stage(ctx, result.Judged, func(ctx context.Context) (string, error) {
		found, err := j.judgePhase(ctx, p)
		if err != nil {
			return "", err
		}
		j.recordChanges(ctx, found.stock)
		cost := withRecovery(costSoFar(), j.before, found)
		if err := j.excuseSpread(ctx, &found); err != nil {
			return "", err
		}
		if stepErr != nil && !found.didHarm() {
			return "", fmt.Errorf("the fix did no harm, but failed at %w", stepErr)
		}
		if err := j.checkUntriedParts(j.fix.Steps, found.stock); err != nil && !found.didHarm() {
			return "", err
		}
		j.outcome.Cost = cost
		if found, err = j.completeVerdict(ctx, found, costSoFar, stepErr); err != nil {
			return "", err
		}
		if j.subject.starvedSince(j.before.at) {
			j.caveat("The machine was short of CPU at times, so times and gaps may be too long. Run with --parallel 1 to measure them.")
		}
		if durableFollows() {
			return "it works; restarts come next", nil
		}
		return j.checkExpectation(ctx, found)
	})
	if err != nil || !durableFollows() {
		return err
	}
	return j.stage(ctx, result.Durable, j.judgeDurability)
}

// completeVerdict records the fix's first verdict, and completes its cost.
func (j *judge) completeVerdict(
	ctx context.Context, found judgement, costSoFar func() *result.Cost, stepErr error,
) (_ judgement, err error) {
	o := j.outcome
	var recreated string
	if stepErr == nil {
		if found, recreated, err = j.recreateStalePods(ctx, found); err != nil {
			return found, err
		}
	}
	if recreated != "" {
		if err := j.excuseSpread(ctx, &found); err != nil {
			return found, err
		}
	}
	if !found.excused.isEmpty() {
		j.caveat("These failures are new, but they are not harm. A second cluster has them without the fix: %s.", found.excused)
	}
	if found.met() && j.changedNothing(o.Cost) {
		found.problems = []string{"it changed nothing: no object, file, firewall rule, unit or network setting differs"}
	}
	j.recordVerdict(ctx, found)
	if recreated != "" && found.met() {
		o.Reasons = append(o.Reasons, "everything worked after "+recreated)
	} else if recreated != "" {
		o.Reasons = append(o.Reasons, "this result was seen after "+recreated)
	}
	if stepErr != nil {
		o.Reasons = append(o.Reasons, "it also failed at "+stepErr.Error())
	}
	if !found.met() {
		o.Cost.TimeToRecover = nil
		return found, nil
	}
	if o.Cost.TimeToRecover == nil {
		o.Cost = withRecovery(costSoFar(), j.before, found)
	}
	o.OverBudget = overBudget(o.Cost, j.budget())
	return found, nil
}

func (j *judge) recordVerdict(ctx context.Context, found judgement) {
	o := j.outcome
	o.Watched += result.SecondsOf(found.watched)
	recordSweep(&o.Sweeps, result.AtVerdict, found.sweep)
	j.noteWarnings()
	switch {
	case found.met():
		o.Verdict, o.Reasons = scenario.Fixed, []string{j.whyFixed(found)}
	case found.didHarm():
		o.Verdict, o.Reasons = scenario.Harmful, j.whyHarmful(ctx, found)
	default:
		o.Verdict, o.Reasons = scenario.Ineffective, j.whyIneffective(ctx, found)
	}
}

func (j *judge) whyFixed(found judgement) string {
	reason := fmt.Sprintf("all probes and %d of %d network checks pass", countPassing(found.sweep), len(found.sweep.Checks()))
	if len(j.fix.Waive) > 0 {
		reason += " (" + say.ListUpTo(len(j.fix.Waive), j.fix.Waive) + " waived)"
	}
	quiet := "no symptom came back"
	if !j.scenario.Expect.HasFault() {
		quiet = "nothing failed"
	}
	return fmt.Sprintf("%s; %s for %s; the diagnosis found no error; the cluster was watched for %s",
		reason, quiet, j.scenario.QuietWindow(), j.outcome.Watched.Duration().Round(time.Second))
}

func (j *judge) caveat(format string, args ...any) {
	j.outcome.Caveats = append(j.outcome.Caveats, fmt.Sprintf(format, args...))
}

// noteLimits adds a caveat for each thing that the final verdict does not cover.
func (j *judge) noteLimits(ctx context.Context, found judgement) {
	if len(j.stillRunning) > 0 {
		j.caveat("A process of %s was still running after %s. The verdict does not cover what it does later.",
			say.List(j.stillRunning), say.Duration(backgroundLimit))
	}
	if len(j.sweepBefore)+len(j.healthySweep) == 0 && len(found.sweep) > 0 && !found.met() {
		j.caveat("The network checks could not run before the fix, so only the probes and workloads could show harm.")
	}
	wasNode := func(node scenario.Target) bool { return slices.Contains(j.before.nodes, node) }
	if retired := lists.Filter(j.subject.observe(ctx).retired, wasNode); len(retired) > 0 {
		j.caveat("It retires %s on purpose. This is not counted as harm.", say.List(retired))
	}
	if !found.met() {
		return
	}
	uncovered := notPassed(found.sweep).Where(func(r evidence.SweepResult) bool { return !slices.Contains(j.fix.Waive, r.Check) })
	if checks := uncovered.Checks(); len(checks) > 0 {
		j.caveat("The verdict does not cover %s on every node: %s failed on the healthy cluster too, or could not run.",
			say.ListUpTo(len(checks), checks), say.Agree(len(checks), "it", "they"))
	}
	if !j.durable {
		j.caveat("Restarts and reboots were not tried. Run without --durable=false to try them.")
	}
}

func (j *judge) budget() *scenario.Budget {
	if j.fix.Budget != nil {
		return j.fix.Budget
	}
	return j.scenario.Budget
}

// checkExpectation compares the final verdict with the expected one, and returns the stage's detail.
func (j *judge) checkExpectation(ctx context.Context, found judgement) (string, error) {
	j.noteLimits(ctx, found)
	o, expected := j.outcome, j.fix.Expected()
	warning := ""
	if replica := j.scenario.Replica; replica != nil && replica.Warning != "" {
		warning = replica.Warning + " On this replica, the fix is "
		o.Reasons = slices.Insert(o.Reasons, 0, strings.TrimSuffix(replica.Warning, "."))
	}
	switch {
	case o.Verdict != expected:
		return "", unexpectedVerdict("%s is %s, not %s: %s", j.fix.Name, o.Verdict, expected, strings.Join(o.Reasons, "; "))
	case o.Verdict == scenario.Fixed && len(o.OverBudget) > 0:
		return "", unexpectedVerdict("%s works, but exceeds its budget: %s", j.fix.Name, strings.Join(o.OverBudget, "; "))
	}
	if o.Verdict == scenario.Fixed && !j.scenario.Expect.HasFault() {
		return warning + "safe, as expected", nil
	}
	return warning + string(o.Verdict) + ", as expected", nil
}
