package trial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/snapshot"
	"github.com/k3repro/k3repro/internal/lab/symptom"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// diagnosisPause is the pause between collections of evidence, which load the cluster.
	diagnosisPause = 1500 * time.Millisecond
	// maxSweepAge is how long a sweep of the broken cluster is reused. The fault may still be spreading.
	maxSweepAge = 10 * time.Second
)

// proveHealthy calls booted once the nodes no longer need all the CPU.
func (t *trial) proveHealthy(ctx context.Context, booted func()) (detail string, err error) {
	if err := poll.Within(ctx, bootDeadline, t.boot); err != nil {
		return "", cluster.MachineError{Cause: err}
	}
	booted()
	if err := t.runOwnSteps(ctx, t.Plan.Scenario.Setup); err != nil {
		return "", fmt.Errorf("setup, %w", err)
	}
	err = poll.Within(ctx, healthyDeadline, func(ctx context.Context) (err error) {
		detail, err = t.examineHealthy(ctx)
		return err
	})
	if poll.IsTimeout(err) {
		t.keepEvidence(ctx, healthyEvidence)
		return "", fmt.Errorf("the cluster is not healthy %w", err)
	}
	return detail, err
}

func (t *trial) examineHealthy(ctx context.Context) (string, error) {
	s := t.Plan.Scenario
	var err error
	if t.workloads, err = t.applyWorkloads(ctx); err != nil {
		return "", err
	}
	if !t.Cluster.Images.Offline() {
		t.workloads = append(t.workloads, workload.Addons(s.Cluster.Addons)...)
	}
	if s.FaultAtBoot {
		return "not checked: the fault is there from the first boot", errors.Join(t.noteHealthyStock(ctx), t.collector.Watch(t.lifetime))
	}

	// Start the sweep's pods together with the standing pods, unless a workload may need the room.
	begun := false
	if len(s.Workloads) == 0 && len(s.Setup) == 0 && t.monitor.AwaitDeployed(ctx) {
		options := t.sweepOptions(ctx)
		options.KnownToForward = options.Nodes
		begun, _ = t.beginSweep(ctx, options) // If this fails, settleSweep starts another sweep.
	}
	if err := t.awaitHealth(ctx, healthyEvidence); err != nil {
		return "", err
	}
	t.cluster.AwaitDNS(ctx)
	var parallel errgroup.Group
	parallel.Go(func() error { return t.noteHealthyStock(ctx) })
	t.healthySweep, err = t.settleSweep(ctx, begun)
	if stockErr := parallel.Wait(); err != nil {
		return "", fmt.Errorf("the sweep cannot run on the healthy cluster: %w", err)
	} else if stockErr != nil {
		return "", stockErr
	}
	recordSweep(&t.Result.Scenario.Sweeps, result.WhenHealthy, t.healthySweep)
	for _, node := range t.cluster.LiveNodes() {
		node.Log.ForgetDeaths()
	}
	if err := t.collector.Watch(t.lifetime); err != nil {
		return "", err
	}
	// Diagnose only once. Users would also see a false alarm that lasts only a moment.
	diagnosis, err := t.diagnose(ctx, healthyEvidence, hideFailuresExcept(t.healthySweep, nil))
	if err != nil {
		return "", err
	}
	if err := matchDiagnosis(diagnosis.Diagnosis, scenario.Expect{}); err != nil {
		t.Result.Scenario.Diagnosis = &diagnosis.Diagnosis
		return "", expectationError{result.Misdiagnosed, fmt.Errorf("on the healthy cluster, %w", err)}
	}
	return t.healthDetail(t.healthySweep) + ", no error found", nil
}

func (t *trial) boot(ctx context.Context) error {
	s := t.Plan.Scenario
	t.Result.Scenario.Clusters = 1
	if err := t.cluster.Start(ctx); err != nil {
		return err
	}
	if err := t.plantObjects(ctx); err != nil {
		return err
	}
	if !s.FaultAtBoot {
		t.cluster.AwaitFlannel(ctx)
	}
	t.monitor = probe.Start(t.cluster, s.Checks)
	t.collector = snapshot.New(t.cluster, t.Detectors)
	t.symptoms = symptom.NewWatcher(t.lifetime, t.sources(), s.Expect.Symptoms)
	poll.Announce(ctx, "the API server to report its version")
	version, err := t.cluster.API().Version(ctx)
	t.Result.Scenario.KubernetesVersion = version
	return err
}

func (t *trial) healthDetail(swept evidence.Attempts) string {
	detail := fmt.Sprintf("%d probes and %d checks pass", len(t.healthy.probes), countPassing(swept))
	if failing := swept.Failed().Checks(); len(failing) > 0 {
		detail += ", but not " + say.List(failing)
	}
	return detail
}

// awaitHealth waits until every probe passes and every workload runs, and stores that observation as the healthy one.
func (t *trial) awaitHealth(ctx context.Context, file evidenceFile) error {
	began, beforeBreak := time.Now(), file == healthyEvidence
	for ; ctx.Err() == nil; poll.Pause(ctx, poll.Interval) {
		for _, node := range t.cluster.LiveNodes() {
			if death := node.FailedToBoot(); death != nil && beforeBreak {
				return cluster.MachineError{Cause: death}
			}
		}
		t.healthy = t.observe(ctx)
		failing := unhealthyParts(t.healthy, began, beforeBreak)
		if len(failing) == 0 {
			return nil
		}
		poll.Announce(ctx, "these to work: "+say.List(failing))
	}
	return context.Cause(ctx)
}

// unhealthyParts names the probes and workloads that have not been seen to work since the given time.
func unhealthyParts(seen observation, since time.Time, beforeBreak bool) (failing []string) {
	for _, name := range seen.probes.Names() {
		if r := seen.probes[name]; r.AfterBreak && beforeBreak {
			delete(seen.probes, name)
		} else if !r.Passing || r.Confirmed.Before(since) {
			failing = append(failing, string(name))
		}
	}
	for _, state := range seen.workloads {
		if shortfall := state.Shortfall(state.Wanted); shortfall != "" {
			failing = append(failing, shortfall)
		}
	}
	return failing
}

func (t *trial) proveBroken(ctx context.Context) (string, error) {
	s := t.Plan.Scenario
	if !s.FaultAtBoot {
		if err := t.symptoms.Forget(ctx); err != nil {
			return "", err
		}
	}
	if err := t.runOwnSteps(ctx, s.Break); err != nil {
		t.keepEvidence(ctx, brokenEvidence)
		return "", fmt.Errorf("break, %w", err)
	}
	t.brokenSweep, t.earlyEvidence = timedSweep{}, nil // A sweep from a waitFor step is out of date.
	t.acceptTaints()
	if !s.Expect.HasFault() {
		return t.proveStillHealthy(ctx)
	}
	err := poll.Until(ctx, symptomsLimit(s), t.symptoms.AllSeen)
	t.Result.Scenario.Symptoms = t.symptoms.Quotes()
	if poll.IsTimeout(err) {
		recordSweep(&t.Result.Scenario.Sweeps, result.BeforeFix, t.brokenSweep.results)
		t.keepEvidence(ctx, brokenEvidence)
		return "", expectationError{result.NotReproduced, errors.Join(append([]error{err}, t.deaths()...)...)}
	}
	return fmt.Sprintf("%d of %d symptoms seen", len(s.Expect.Symptoms), len(s.Expect.Symptoms)), err
}

func (t *trial) proveStillHealthy(ctx context.Context) (string, error) {
	unchanged := len(t.Plan.Scenario.Break) == 0
	err := poll.Within(ctx, healthyDeadline, func(ctx context.Context) error {
		if err := t.awaitHealth(ctx, brokenEvidence); err != nil || unchanged {
			return err
		}
		for ; ctx.Err() == nil; poll.Pause(ctx, poll.Interval) {
			if broken, err := t.sweepBroken(ctx); err == nil && len(broken) == 0 {
				return nil
			}
		}
		return context.Cause(ctx)
	})
	recordSweep(&t.Result.Scenario.Sweeps, result.BeforeFix, t.brokenSweep.results)
	switch {
	case poll.IsTimeout(err):
		t.keepEvidence(ctx, brokenEvidence)
		problems := append([]string{err.Error()}, describeAttempts(t.brokenSweep.unmet)...)
		return "", fmt.Errorf("the cluster is not healthy %s", strings.Join(problems, "; "))
	case err != nil:
		return "", err
	case unchanged:
		t.brokenSweep = timedSweep{ended: time.Now(), results: t.healthySweep}
		return "no fault is expected, and nothing was changed", nil
	}
	return "no fault is expected, and " + t.healthDetail(t.brokenSweep.results), nil
}

func (t *trial) proveDiagnosed(ctx context.Context) (detail string, err error) {
	expect := t.Plan.Scenario.Expect
	if expect.Mentions, err = t.cluster.ExpandAll(expect.Mentions); err != nil {
		return "", err
	}
	limit := diagnosisLimit(t.Plan.Scenario)
	// The second half of the time is for the last try, which is slow where nodes do not answer.
	lastTry := time.Now().Add(limit / 2)
	err = poll.Within(ctx, limit, func(ctx context.Context) (err error) {
		for ; ; poll.Pause(ctx, diagnosisPause) {
			var final bool
			if detail, final, err = t.tryDiagnosis(ctx, expect); final || time.Now().After(lastTry) || ctx.Err() != nil {
				return err
			}
		}
	})
	return detail, err
}

// tryDiagnosis also reports whether its result is final.
func (t *trial) tryDiagnosis(ctx context.Context, expect scenario.Expect) (detail string, final bool, err error) {
	if time.Since(t.brokenSweep.ended) > maxSweepAge {
		// A sweep from before the fix is needed to see which checks the fix breaks.
		if _, err := t.sweepBroken(ctx); err != nil && t.brokenSweep.ended.IsZero() {
			return "", false, fmt.Errorf("the sweep cannot run on the broken cluster, though its API answers: %w", err)
		}
	}
	recordSweep(&t.Result.Scenario.Sweeps, result.BeforeFix, t.brokenSweep.results)
	// Early evidence may lack a cause that shows late, so it is used only if the scenario names the cause to wait for.
	gathered := t.earlyEvidence
	if t.earlyEvidence = nil; gathered == nil || len(expect.AllCauses()) == 0 {
		gathered = new(t.collect(ctx))
	}
	swept := hideFailuresExcept(t.brokenSweep.results, t.brokenSweep.unmet)
	diagnosis, err := t.diagnoseFrom(ctx, *gathered, brokenEvidence, swept)
	if logsMayShowCause := errors.Is(err, errAPIUnread) && expect.HasFault(); err != nil && !logsMayShowCause {
		return "", true, err
	}
	t.Result.Scenario.Diagnosis, t.diagnosedBefore = &diagnosis.Diagnosis, diagnosis
	t.Result.Scenario.Evidence = t.relative(string(brokenEvidence))
	t.Result.Scenario.Addresses = addressMaps(diagnosis.evidence)
	if mismatch := matchDiagnosis(diagnosis.Diagnosis, expect); mismatch != nil {
		// Try again if a fault is expected, because its evidence can grow. A healthy cluster is diagnosed only once.
		return "", !expect.HasFault(), expectationError{result.Misdiagnosed, mismatch}
	}
	return diagnosedDetail(diagnosis.Diagnosis, expect), true, nil
}

func diagnosedDetail(d detector.Diagnosis, expect scenario.Expect) string {
	switch found := causeDetectorsIn(d); {
	case len(expect.AllCauses()) > 0:
		return say.List(expect.AllCauses())
	case !expect.HasFault():
		return "no error found"
	case len(found) == 0:
		return "not judged; no error found"
	default:
		return "not judged; found " + say.List(found)
	}
}

// causeDetectorsIn returns the detectors that report an error which no other finding explains.
func causeDetectorsIn(d detector.Diagnosis) (ids []detector.ID) {
	for _, f := range d.Findings {
		if f.Severity == detector.Error && f.CausedBy == "" && !slices.Contains(ids, f.Detector) {
			ids = append(ids, f.Detector)
		}
	}
	return ids
}
