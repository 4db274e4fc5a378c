package trial

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// cpuSettleTime is how long the machine must have had enough CPU before a failing probe counts.
	cpuSettleTime   = 15 * time.Second
	starvationLimit = 3 * time.Minute
)

// judge tries one fix on a broken cluster, and writes what it finds into the outcome.
type judge struct {
	subject  subject
	scenario *scenario.Scenario
	fix      *scenario.Fix
	durable  bool
	// stage runs and records one stage of the trial.
	stage   func(context.Context, result.StageName, func(context.Context) (string, error)) error
	outcome *result.Fix

	// healthy and healthySweep are empty if the fault was there from the first boot.
	healthy, before           observation
	healthySweep, sweepBefore evidence.Attempts
	healthyStock, stockBefore stock.Stock
	// diagnosed is the latest diagnosis since the fix.
	diagnosedBefore, diagnosed diagnosis
	crashesBefore              map[string]string
	// changes are what the fix had changed at its first verdict.
	changes []stock.Difference
	// joined is set once the new agent has been told to join.
	joined bool
	// causeDetectors found an error before the fix. Each must still be able to run after it.
	causeDetectors []detector.ID
	// control is empty unless one has run.
	control []sample
	// stillRunning names the steps whose processes outlasted backgroundLimit.
	stillRunning []string
}

// phase says how the cluster is judged after some steps: the fix's, a restart's or the rollback's.
type phase struct {
	goal     goal
	evidence evidenceFile
	// soak is the minimum time to watch.
	soak time.Duration
}

type judgement struct {
	// problems say why the goal is not met.
	problems []string
	harm     harm
	// excused is set in place of harm if the fault does all of it without the fix too.
	excused harm
	// faultRemains is set if the fault's symptoms or failures are still there.
	faultRemains bool
	// lost lists what was destroyed. If it is not empty, the first problem describes it.
	lost  []stock.Difference
	stock stock.Stock
	// recovered is when the last failure ended. It is set only if the goal is met.
	recovered time.Time
	watched   time.Duration
	sweep     evidence.Attempts
}

func (j judgement) met() bool { return len(j.problems) == 0 }

func (j judgement) didHarm() bool { return !j.harm.isEmpty() || len(j.lost) > 0 }

// judgePhase judges a phase whose steps have run, by how the cluster behaves and by what it has lost.
func (j *judge) judgePhase(ctx context.Context, p phase) (judgement, error) {
	found, err := j.watchPhase(ctx, p)
	if err == nil {
		err = j.reviewStock(ctx, p.goal, &found)
	}
	return found, err
}

// watchPhase watches the cluster until the goal is met or the deadline passes. It delays a negative verdict while the machine
// is short of CPU.
func (j *judge) watchPhase(ctx context.Context, p phase) (judgement, error) {
	j.subject.observe(ctx) // Discard the symptoms that the steps themselves caused. They count as cost.
	w := &watch{judge: j, phase: p, recovery: newRecovery(time.Now(), j.scenario.QuietWindow()), regressions: map[string]regression{}}
	w.awaitBackground(ctx)
	if err := j.subject.checkTried(ctx); err != nil {
		return judgement{}, err
	}
	w.deadline = w.began.Add(j.scenario.RecoveryDeadline())
	giveUp := later(w.deadline, w.soakEnds()).Add(starvationLimit)
	for ; time.Now().Before(giveUp); w.deadline = time.Now().Add(cpuSettleTime) {
		problems, err := w.await(ctx)
		if err != nil {
			return judgement{}, err
		}
		if len(problems) == 0 {
			return judgement{recovered: w.recoveredAt(), watched: time.Since(w.began), sweep: w.lastSweep().results, stock: w.stock}, nil
		}
		found := judgement{problems: problems}
		// Harm is not confirmed while CPU is short: the result would be ignored, and the sweeps would add load.
		starved := j.subject.starvedSince(time.Now().Add(-cpuSettleTime))
		if !starved {
			found.harm = w.confirmHarm(ctx)
		}
		if err := errors.Join(context.Cause(ctx), j.subject.checkLab(ctx, j.before)); err != nil {
			return judgement{}, err
		}
		if !starved && !j.subject.starvedSince(time.Now().Add(-cpuSettleTime)) && !j.subject.starvedSince(w.lastSweep().began) {
			found.faultRemains = w.faultRemains()
			_, err := j.remainingErrors(ctx, p, w.lastSweep())
			found.watched, found.sweep = time.Since(w.began), w.lastSweep().results
			return found, err
		}
	}
	return judgement{}, cluster.MachineError{Cause: fmt.Errorf(
		"there is no verdict, because the machine was still short of CPU %s after the deadline; stop other programs, or lower --parallel",
		starvationLimit)}
}

// remainingErrors diagnoses the cluster, records the findings, and returns those that keep the goal from being met.
func (j *judge) remainingErrors(ctx context.Context, p phase, swept timedSweep) (problems []string, err error) {
	d, err := j.subject.diagnose(ctx, p.evidence, hideFailuresExcept(swept.results, j.blockingAttempts(allWorks, swept.results)))
	if errors.Is(err, errAPIUnread) {
		problems = append(problems, err.Error())
	} else if err != nil {
		return nil, err
	}
	if p.goal == allRestored {
		return nil, nil // A rollback may bring the fault back.
	}
	if j.diagnosed = d; !j.joined {
		j.outcome.Addresses = addressMaps(d.evidence)
	}
	j.outcome.Remaining = lists.Filter(d.Findings, func(f detector.Finding) bool { return f.Severity != detector.Info })
	if p.goal == noHarm {
		return nil, nil
	}
	for _, f := range d.Findings {
		if f.Severity == detector.Error {
			problems = append(problems, sentenceOf(f))
		}
	}
	for _, id := range j.causeDetectors {
		if reason := notChecked(d.Diagnosis, scenario.DetectorID(id)); reason != "" {
			problems = append(problems, reason)
		}
	}
	return problems, nil
}
