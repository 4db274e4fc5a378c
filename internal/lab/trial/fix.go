package trial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// baseline is the broken cluster just before a fix.
type baseline struct {
	taken  time.Time
	probes probe.Results
	view   probe.View
	starts map[*cluster.Machine]int
}

func (t *trial) takeBaseline(ctx context.Context) baseline {
	// Only a new answer counts: one from before the break would blame the fault on
	// the fix. A probe that has ever passed gets time to give one, or a stall
	// of the machine would hide harm.
	const patience = 8 * time.Second
	b := baseline{probes: probe.Results{}, starts: map[*cluster.Machine]int{}}
	asked := time.Now()
	_ = poll.Until(ctx, patience, func() (err error) {
		for name, r := range t.monitor.Results() {
			if !r.Confirmed.Before(asked) {
				b.probes[name] = r
			} else if !r.Confirmed.IsZero() {
				err = errors.New("an answer is awaited")
			}
		}
		return err
	}) // Those that gave none are failing.
	b.view = t.monitor.View()
	for i := range t.workloads {
		t.workloads[i].Pin(ctx, t.cluster, b.view)
	}
	for _, node := range t.cluster.Machines() {
		b.starts[node] = node.Starts()
	}
	b.taken = time.Now()
	return b
}

func (t *trial) tryFix(ctx context.Context) error {
	fix, outcome := t.Plan.Fix, &t.Result.Fix
	var before baseline
	apply := func() error {
		return t.stage(ctx, result.Applied, func(ctx context.Context) (string, error) {
			before = t.takeBaseline(ctx)
			return count(len(fix.Steps), "step"), t.stepRunner(false).Run(ctx, fix.Steps)
		})
	}
	var stepErr error
	if slices.ContainsFunc(fix.Steps, startsK3s) {
		stepErr = t.withBootTurn(ctx, apply)
	} else {
		stepErr = apply()
	}
	if _, isMachine := errors.AsType[cluster.MachineError](stepErr); isMachine || ctx.Err() != nil {
		return stepErr
	}

	// With --durable a fix that works is not yet known to be fixed, so its expectation waits.
	durableFollows := func() bool { return t.Durable && outcome.Verdict == scenario.Fixed }
	err := t.stage(ctx, result.Judged, func(ctx context.Context) (string, error) {
		j, err := t.judge(ctx, before, stepErr != nil)
		if err != nil {
			return "", err
		}
		if stepErr != nil && j.verdict != scenario.Harmful {
			return "", fmt.Errorf("the fix did no harm, but failed at %w", stepErr)
		}
		if stepErr != nil {
			j.reasons = append(j.reasons, "it also failed at "+stepErr.Error())
		}
		outcome.Verdict, outcome.Reasons, outcome.Cost = j.verdict, j.reasons, t.cost(before, j)
		t.starvedDuringFix = t.monitor.StarvedSince(before.taken)
		if j.verdict == scenario.Fixed {
			outcome.OverBudget = overBudget(outcome.Cost, t.budget())
		}
		if durableFollows() {
			return "it works, so far", nil
		}
		return t.meetExpectation()
	})
	if err != nil || !durableFollows() {
		return err
	}
	outcome.Verdict = ""
	return t.stage(ctx, result.Durable, func(ctx context.Context) (string, error) { return t.proveDurable(ctx, before) })
}

func startsK3s(step scenario.Step) bool {
	return step.RestartK3s != nil || step.Reboot != nil || step.AddAgent != nil || step.ReplaceNode != nil || step.Rebuild != nil
}

func (t *trial) budget() *scenario.Budget {
	if t.Plan.Fix.Budget != nil {
		return t.Plan.Fix.Budget
	}
	return t.Plan.Scenario.Budget
}

func (t *trial) meetExpectation() (string, error) {
	fix, expected := t.Result.Fix, t.Plan.Fix.Expected()
	switch {
	case fix.Verdict != expected:
		return "", unmet{result.UnexpectedVerdict, fmt.Errorf("%s is %s, not %s: %s", t.Plan.Fix.Name, fix.Verdict, expected, strings.Join(fix.Reasons, "; "))}
	case fix.Verdict == scenario.Fixed && len(fix.OverBudget) > 0:
		return "", unmet{result.UnexpectedVerdict, fmt.Errorf("%s works, but exceeds its budget: %s", t.Plan.Fix.Name, strings.Join(fix.OverBudget, "; "))}
	}
	return string(fix.Verdict) + ", as expected", nil
}

// proveDurable puts a fix that works through what time will bring.
func (t *trial) proveDurable(ctx context.Context, before baseline) (string, error) {
	trials := []scenario.Step{{RestartK3s: scenario.Targets{scenario.AllNodes}}}
	events := "k3s was restarted"
	// Every agent, since only the fix's author knows which one it left a loose end on.
	if agents, _ := t.cluster.Select(scenario.Targets{scenario.Agents}); len(agents) > 0 {
		trials = append(trials, scenario.Step{Reboot: scenario.Targets{scenario.Agents}})
		events += ", each agent was rebooted"
	}
	if t.Plan.Fix.MakesRoom {
		trials = append(trials, scenario.Step{AddAgent: &scenario.AddAgent{Name: "durable-newcomer"}})
		events += ", a new agent joined"
	}
	if err := t.withBootTurn(ctx, func() error { return t.stepRunner(false).Run(ctx, trials) }); err != nil {
		return "", err
	}
	j, err := t.judge(ctx, before, false)
	if err != nil {
		return "", err
	}
	outcome := &t.Result.Fix
	outcome.Verdict, outcome.Durable = j.verdict, new(j.verdict == scenario.Fixed)
	if *outcome.Durable {
		outcome.Reasons = append(outcome.Reasons, "it still held after "+events)
	} else {
		outcome.Reasons = append([]string{"it held only until " + events}, j.reasons...)
	}
	return t.meetExpectation()
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
