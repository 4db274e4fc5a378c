// Package trial takes one cluster through the stages, with at most one fix.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/snapshot"
	"github.com/k3repro/k3repro/internal/lab/steps"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/lab/symptom"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/internal/report/progress"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	bootDeadline      = 5 * time.Minute
	healthyDeadline   = 120 * time.Second
	symptomsDeadline  = 90 * time.Second
	diagnosisDeadline = 90 * time.Second
)

// Deadlines returns the time limits that apply to a scenario.
func Deadlines(s *scenario.Scenario) result.Deadlines {
	return result.Deadlines{
		Healthy:     result.SecondsOf(healthyDeadline),
		Symptoms:    result.SecondsOf(symptomsLimit(s)),
		Diagnosis:   result.SecondsOf(diagnosisLimit(s)),
		Recovery:    result.SecondsOf(s.RecoveryDeadline()),
		QuietWindow: result.SecondsOf(s.QuietWindow()),
	}
}

// A slow fault needs several of its periods to show.
func symptomsLimit(s *scenario.Scenario) time.Duration  { return max(symptomsDeadline, 6*s.Period) }
func diagnosisLimit(s *scenario.Scenario) time.Duration { return max(diagnosisDeadline, 12*s.Period) }

// Plan is one trial.
type Plan struct {
	Scenario *scenario.Scenario
	// Fix is nil for a trial that ends with the diagnosis.
	Fix       *scenario.Fix
	Cluster   cluster.Options
	Detectors []detector.Detector
	Durable   bool
	// Soak is the minimum time for which a fix is watched.
	Soak time.Duration
	// Label names the trial in progress lines, and is its folder within OutDir.
	Label    string
	OutDir   string
	Progress *progress.Printer
}

// Result is the result of the scenario on one cluster, with at most one fix.
type Result struct {
	Scenario result.Scenario
	Fix      result.Fix
	// Output has an entry for each step of the fix, and RollbackOutput for each of its rollback.
	Output, RollbackOutput [][]result.Output
}

// expectationError means that the cluster did not behave as the scenario or the fix expects.
type expectationError struct {
	outcome result.Outcome
	reason  error
}

func (e expectationError) Error() string { return e.reason.Error() }

func unexpectedVerdict(format string, args ...any) error {
	return expectationError{result.UnexpectedVerdict, fmt.Errorf(format, args...)}
}

type trial struct {
	Plan
	Result
	cluster   *cluster.Cluster
	monitor   *probe.Monitor
	collector *snapshot.Collector
	symptoms  *symptom.Watcher
	sweeper   sweeper
	workloads []workload.Workload
	// jobs are the commands of the fix and its rollback.
	jobs    steps.Jobs
	history steps.History
	record  steps.Record
	// These are nil until a fix begins.
	rulesBeforeFix     firewalls
	hostPortsBeforeFix hostPorts
	// deadHostPorts names the nodes on which the standing pod's hostPort failed before the fix, while a new pod's worked.
	deadHostPorts []string
	// taints are those that the sweep tolerates, by node. healthyTaints are those from before the break.
	taints, healthyTaints map[string][]corev1.Taint
	// healthy and healthySweep are empty if the fault was there from the first boot.
	healthy      observation
	healthySweep evidence.Attempts
	// brokenAt is when the fault's symptoms were all seen.
	brokenAt time.Time
	// brokenSweep is the last one before the fix.
	brokenSweep timedSweep
	// earlyEvidence was collected while that sweep confirmed its failures. Only the first diagnosis uses it.
	earlyEvidence *collected
	// The stocks are taken only for a fix.
	healthyStock, stockBefore stock.Stock
	diagnosedBefore           diagnosis
	// changedVersion is set if a node runs another version after the fix.
	changedVersion bool
	lifetime       context.Context //nolint:containedctx // Watches outlast the step that starts them.
}

// Run runs a trial, and then deletes or keeps its cluster. Any error is recorded in the result.
func Run(ctx context.Context, plan Plan) Result { return runWith(ctx, plan, (*trial).stages) }

func runWith(ctx context.Context, plan Plan, stages func(*trial, context.Context) error) Result {
	lifetime, end := context.WithCancel(ctx)
	t := &trial{
		Plan: plan, cluster: cluster.New(plan.Cluster), history: steps.NewHistory(plan.Scenario.Cluster),
		lifetime: lifetime, sweeper: sweeper{lifetime: lifetime}, taints: map[string][]corev1.Taint{},
	}
	err := catchPanic(func() error { return stages(t, ctx) })
	t.conclude(ctx, err)
	if err := catchPanic(func() error { return t.finish(ctx) }); err != nil {
		t.fail(result.Error, fmt.Errorf("cannot finish: %w", err))
		t.Result.Scenario.MachineFailure = true
	}
	end()
	t.sweeper.discard()
	t.sweeper.background.Wait()
	t.Result.Fix.Stages = t.Result.Scenario.Stages
	t.Result.Fix.Outcome = t.Result.Scenario.Outcome
	return t.Result
}

// catchPanic turns a panic, perhaps in a user's detector, into an error, so that the cluster is still removed.
func catchPanic(do func() error) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("panic: %v\n%s", recovered, debug.Stack())
		}
	}()
	return do()
}

// takeBootTurn waits until enough cores are free to boot a node. Too many boots at once make probes time out, and inflate the
// cost of a fix. release may be called more than once.
func (t *trial) takeBootTurn(ctx context.Context) (release func(), err error) {
	turns := t.Cluster.Engine.Boots
	poll.Announce(ctx, "other clusters to boot")
	if turns.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	return sync.OnceFunc(func() { turns.Release(1) }), nil
}

// reproduce runs the stages healthy and broken.
func (t *trial) reproduce(ctx context.Context) error {
	release, err := t.takeBootTurn(ctx)
	if err != nil {
		return err
	}
	err = t.stage(ctx, result.Healthy, func(ctx context.Context) (string, error) { return t.proveHealthy(ctx, release) })
	if release(); err != nil {
		return err
	}
	if err := t.stage(ctx, result.Broken, t.proveBroken); err != nil {
		return err
	}
	t.Result.Scenario.Reproduced, t.brokenAt = 1, time.Now()
	return nil
}

func (t *trial) stages(ctx context.Context) error {
	if err := t.reproduce(ctx); err != nil {
		return err
	}
	if t.Plan.Fix == nil {
		return t.stage(ctx, result.Diagnosed, t.proveDiagnosed)
	}
	if err := t.stage(ctx, result.Diagnosed, t.diagnoseBeforeFix); err != nil {
		return err
	}
	j := t.newJudge()
	err := j.try(ctx, t.Soak)
	t.changedVersion = versionsDiffer(t.diagnosedBefore.evidence, j.diagnosed.evidence)
	return err
}

// diagnoseBeforeFix also takes stock and starts the fix's custom checks, in parallel with the diagnosis.
func (t *trial) diagnoseBeforeFix(ctx context.Context) (string, error) {
	var parallel errgroup.Group
	parallel.Go(func() error { return t.noteStockBefore(ctx) })
	parallel.Go(func() error { return t.cluster.ClearTmpFromNowOn(ctx) })
	parallel.Go(func() error {
		t.monitor.AddChecks(t.Plan.Fix.Checks)
		return nil
	})
	detail, err := t.proveDiagnosed(ctx)
	return detail, cmp.Or(err, parallel.Wait())
}

func (t *trial) newJudge() *judge {
	j := &judge{
		subject: t, scenario: t.Plan.Scenario, fix: t.Plan.Fix, durable: t.Durable || t.Plan.Fix.Durable,
		stage: t.stage, outcome: &t.Result.Fix,
		healthy: t.healthy, healthySweep: t.healthySweep, sweepBefore: t.brokenSweep.results,
		healthyStock: t.healthyStock, stockBefore: t.stockBefore, diagnosedBefore: t.diagnosedBefore,
		causeDetectors: causeDetectorsIn(*t.Result.Scenario.Diagnosis),
	}
	j.outcome.Sweeps = slices.Clone(t.Result.Scenario.Sweeps)
	return j
}

// stage runs and records one stage. run returns the detail for the stage's progress line.
func (t *trial) stage(ctx context.Context, name result.StageName, run func(context.Context) (string, error)) error {
	stage := result.Stage{Name: name, Status: result.StagePassed, Started: time.Now()}
	t.Progress.Begin(t.Label, name)
	ctx = poll.WithListener(ctx, func(what string) { t.Progress.Waiting(t.Label, what) })
	err := catchPanic(func() (err error) {
		stage.Detail, err = run(ctx)
		return err
	})
	// An error that wraps the cause names the step that was running.
	if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
		err = cause
	}
	switch {
	case err != nil:
		stage.Status, stage.Detail = result.StageFailed, err.Error()
	case name == result.Healthy && t.Plan.Scenario.FaultAtBoot:
		stage.Status = result.StageNotChecked
	}
	stage.Duration = result.SecondsOf(time.Since(stage.Started))
	t.Result.Scenario.Stages = append(t.Result.Scenario.Stages, stage)
	t.Progress.End(t.Label, stage)
	return err
}

// conclude turns the error that ended the stages into an outcome.
func (t *trial) conclude(ctx context.Context, err error) {
	t.Result.Scenario.Outcome = result.Passed
	if err == nil {
		return
	}
	_, isMachine := errors.AsType[cluster.MachineError](err)
	if ctx.Err() == nil && !isMachine {
		if broken := t.cluster.CheckMachine(ctx); broken != nil {
			err, isMachine = broken, true
		}
	}
	if named := t.record.NameRefusedLine(err); named != nil {
		err, isMachine = named, false
	}
	if failed, ok := errors.AsType[expectationError](err); ok {
		t.fail(failed.outcome, err)
		return
	}
	t.fail(result.Error, err)
	t.Result.Scenario.MachineFailure = isMachine
}

func (t *trial) fail(outcome result.Outcome, err error) {
	s := &t.Result.Scenario
	if s.Reason != "" {
		s.Reason += "\n"
	}
	s.Outcome, s.Reason = outcome, s.Reason+err.Error()
	if t.Result.Fix.Verdict == "" {
		t.Result.Fix.Reasons = []string{s.Reason}
	}
}

// runOwnSteps runs the scenario's setup or break.
func (t *trial) runOwnSteps(ctx context.Context, list []scenario.Step) error {
	return t.runSteps(ctx, steps.Runner{DeclaresDead: true}, list, func() {})
}

// runSteps takes a boot turn if a step needs one. It gives the turn back early if a step is slow, so that other trials can go
// on.
func (t *trial) runSteps(ctx context.Context, runner steps.Runner, list []scenario.Step, ready func()) error {
	if len(list) > 0 {
		t.sweeper.release(ctx)
	}
	// A pod whose node is changed while it ends could leave its address behind.
	if slices.ContainsFunc(list, func(step scenario.Step) bool { return !steps.LeavesPodsAlone(step) }) {
		t.sweeper.awaitRemoval(ctx)
	}
	if slices.ContainsFunc(list, steps.StartsK3s) {
		release, err := t.takeBootTurn(ctx)
		if err != nil {
			return err
		}
		defer release()
		runner.Lingers = release
	}
	ready()
	runner.Sources, runner.Rebuilt = t.sources(), t.reapplyWorkloads
	runner.History = t.history
	return runner.Run(ctx, list)
}

func (t *trial) sources() symptom.Sources {
	return symptom.Sources{Cluster: t.cluster, Monitor: t.monitor, Sweep: t.sweepBroken}
}

// reapplyWorkloads puts the workloads on a cluster that was rebuilt.
func (t *trial) reapplyWorkloads(ctx context.Context) error {
	if _, err := t.applyWorkloads(ctx); err != nil {
		return err
	}
	for _, w := range t.workloads {
		if err := w.Rescale(ctx, t.cluster); err != nil {
			return err
		}
	}
	return t.collector.Watch(t.lifetime)
}

func (t *trial) applyWorkloads(ctx context.Context) ([]workload.Workload, error) {
	var all []workload.Workload
	for i, manifest := range t.Plan.Scenario.Workloads {
		applied, err := workload.Apply(ctx, t.cluster, manifest)
		if err != nil {
			return nil, fmt.Errorf("workload %d: %w", i+1, err)
		}
		all = append(all, applied...)
	}
	return all, nil
}
