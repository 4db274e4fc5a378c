package trial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// calmNeeded is how long probes must have had the CPU that they need before their failing counts.
	calmNeeded      = 15 * time.Second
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
	healthySweep, sweepBefore sweepResults
	healthyStock, stockBefore stock.Stock
	// diagnosed is the latest diagnosis since the fix.
	diagnosedBefore, diagnosed diagnosis
	crashesBefore              map[string]string
	// changes are the fix's, as its first verdict found them.
	changes []stock.Difference
	// joined is set once the newcomer has been asked to join.
	joined bool
	// accusers are the detectors that found an error before the fix. Each must be able to look again.
	accusers []detector.ID
	// daemons are the steps that outlasted backgroundLimit.
	daemons []string
}

// phase says how the cluster is judged after some steps: the fix's, a restart's or the rollback's.
type phase struct {
	goal     goal
	evidence evidenceFile
	// soak is the least time to watch.
	soak time.Duration
}

type judgement struct {
	// problems stand in the way of the goal. Without any, it is met.
	problems []string
	// harm worked before the fix, and keeps failing.
	harm []string
	// lost was destroyed. The first of the problems then says so.
	lost  []stock.Difference
	stock stock.Stock
	// recovered is when all began to work for good. It is set only if the goal is met.
	recovered time.Time
	watched   time.Duration
	sweep     sweepResults
}

func (j judgement) met() bool { return len(j.problems) == 0 }

func (j judgement) didHarm() bool { return len(j.harm)+len(j.lost) > 0 }

// judgePhase judges a phase whose steps have run, by how the cluster behaves and by what it has lost.
func (j *judge) judgePhase(ctx context.Context, p phase) (judgement, error) {
	found, err := j.watchPhase(ctx, p)
	if err == nil {
		err = j.reviewStock(ctx, p.goal, &found)
	}
	return found, err
}

// watchPhase delays a negative verdict while the machine is short of CPU.
func (j *judge) watchPhase(ctx context.Context, p phase) (judgement, error) {
	j.subject.look(ctx) // The symptoms that the steps themselves stirred up are their cost, not a recurrence.
	w := &watch{judge: j, phase: p, recovery: newRecovery(time.Now(), j.scenario.QuietWindow()), lapses: map[string]lapse{}}
	w.awaitBackground(ctx)
	if err := j.subject.checkTried(ctx); err != nil {
		return judgement{}, err
	}
	w.deadline = w.began.Add(j.scenario.RecoveryDeadline())
	giveUp := later(w.deadline, w.soakEnds()).Add(starvationLimit)
	for ; time.Now().Before(giveUp); w.deadline = time.Now().Add(calmNeeded) {
		problems, err := w.await(ctx)
		if err != nil {
			return judgement{}, err
		}
		if len(problems) == 0 {
			return judgement{recovered: w.recoveredAt(), watched: time.Since(w.began), sweep: w.lastSweep().results, stock: w.stock}, nil
		}
		var harm []string
		// A confirmation would not count, and its sweeps would add to the load.
		starved := j.subject.starvedSince(time.Now().Add(-calmNeeded))
		if !starved {
			harm = w.confirmHarm(ctx)
		}
		if err := errors.Join(context.Cause(ctx), j.subject.checkLab(ctx, j.before)); err != nil {
			return judgement{}, err
		}
		if !starved && !j.subject.starvedSince(time.Now().Add(-calmNeeded)) && !j.subject.starvedSince(w.lastSweep().began) {
			_, err := j.remainingErrors(ctx, p, w.lastSweep())
			return judgement{problems: problems, harm: harm, watched: time.Since(w.began), sweep: w.lastSweep().results}, err
		}
	}
	return judgement{}, cluster.MachineError{Cause: fmt.Errorf(
		"the probes were still starved of CPU %s after the deadline, so there is no verdict; free the machine, or lower --parallel", starvationLimit)}
}

// remainingErrors diagnoses the cluster, records what is found, and says what stands in the way of the goal.
func (j *judge) remainingErrors(ctx context.Context, p phase, swept timedSweep) (problems []string, err error) {
	d, err := j.subject.diagnose(ctx, p.evidence, swept.results.blaming(j.unmetIn(allWorks, swept.results)))
	if errors.Is(err, errAPIUnread) {
		problems = append(problems, err.Error())
	} else if err != nil {
		return nil, err
	}
	if p.goal == allRestored {
		return nil, nil // The fault may well be back.
	}
	if j.diagnosed = d; !j.joined {
		j.outcome.Addresses = addressMaps(d.evidence)
	}
	j.outcome.Remaining = slices.DeleteFunc(slices.Clone(d.Findings), func(f detector.Finding) bool { return f.Severity == detector.Info })
	if p.goal == noHarm {
		return nil, nil
	}
	for _, f := range d.Findings {
		if f.Severity == detector.Error {
			problems = append(problems, sentenceOf(f))
		}
	}
	for _, id := range j.accusers {
		if reason := notChecked(d.Diagnosis, scenario.DetectorID(id)); reason != "" {
			problems = append(problems, reason)
		}
	}
	return problems, nil
}
