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
	// diagnosisPause spaces the collections of evidence, which load the cluster.
	diagnosisPause = 1500 * time.Millisecond
	// sweepLife is how long a sweep stands for a broken cluster, whose fault may be spreading.
	sweepLife = 10 * time.Second
)

// proveHealthy calls booted once the nodes no longer need all the CPU.
func (t *trial) proveHealthy(ctx context.Context, booted func()) (string, error) {
	s := t.Plan.Scenario
	if err := t.boot(ctx); err != nil {
		return "", err
	}
	booted()
	if err := t.runOwnSteps(ctx, s.Setup); err != nil {
		return "", fmt.Errorf("setup, %w", err)
	}
	var err error
	if t.workloads, err = t.applyWorkloads(ctx); err != nil {
		return "", err
	}
	if !t.Cluster.Images.Offline() {
		t.workloads = append(t.workloads, workload.Addons(s.Cluster.Addons)...)
	}
	if s.FaultAtBoot {
		return "not checked: the fault is there from the first boot", t.collector.Watch(t.life)
	}

	if err := t.awaitHealth(ctx, healthyEvidence); err != nil {
		return "", err
	}
	t.cluster.AwaitDNS(ctx)
	if t.healthySweep, err = t.settleSweep(ctx); err != nil {
		return "", fmt.Errorf("the sweep cannot run on the healthy cluster: %w", err)
	}
	recordSweep(&t.Result.Scenario.Sweeps, result.WhenHealthy, t.healthySweep)
	for _, node := range t.cluster.LiveNodes() {
		node.Log.ForgetDeaths()
	}
	if err := t.collector.Watch(t.life); err != nil {
		return "", err
	}
	// One look only: a detector that errs here for a moment would err for users too.
	diagnosis, err := t.diagnose(ctx, healthyEvidence, t.healthySweep.blaming(nil))
	if err != nil {
		return "", err
	}
	if err := matchDiagnosis(diagnosis.Diagnosis, scenario.Expect{}); err != nil {
		t.Result.Scenario.Diagnosis = &diagnosis.Diagnosis
		return "", unmet{result.Misdiagnosed, fmt.Errorf("on the healthy cluster, %w", err)}
	}
	return t.healthDetail(t.healthySweep) + ", no error found", nil
}

func (t *trial) boot(ctx context.Context) error {
	s := t.Plan.Scenario
	t.Result.Scenario.Clusters = 1
	if err := t.cluster.Start(ctx); err != nil {
		return cluster.MachineError{Cause: err}
	}
	if !s.FaultAtBoot {
		t.cluster.AwaitFlannel(ctx)
	}
	t.monitor = probe.Start(t.cluster, s.Checks)
	t.collector = snapshot.New(t.cluster, t.monitor, t.Detectors)
	t.symptoms = symptom.NewWatcher(t.life, t.sources(), s.Expect.Symptoms)
	version, err := t.cluster.API().Client.Discovery().ServerVersion()
	if err == nil {
		t.Result.Scenario.KubernetesVersion = version.GitVersion
	}
	return err
}

func (t *trial) healthDetail(swept sweepResults) string {
	detail := fmt.Sprintf("%d probes and %d checks pass", len(t.healthy.probes), swept.countPassing())
	if failing := swept.with(evidence.SweepFailed).checks(); len(failing) > 0 {
		detail += ", but not " + say.List(failing)
	}
	return detail
}

// awaitHealth waits until every probe passes and every workload runs, and notes that look as the healthy one.
func (t *trial) awaitHealth(ctx context.Context, file evidenceFile) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	began, beforeBreak := time.Now(), file == healthyEvidence
	err := poll.Until(ctx, healthyDeadline, func() error {
		for _, node := range t.cluster.LiveNodes() {
			if death := node.FailedToBoot(); death != nil && beforeBreak {
				cancel(cluster.MachineError{Cause: death})
			}
		}
		t.healthy = t.look(ctx)
		if failing := illHealth(t.healthy, began, beforeBreak); len(failing) > 0 {
			return errors.New("failing: " + say.List(failing))
		}
		return nil
	})
	if _, late := errors.AsType[*poll.TimeoutError](err); late {
		t.keepEvidence(ctx, file)
		return fmt.Errorf("the cluster is not healthy %w", err)
	}
	return err
}

// illHealth names what has not been seen to work since a moment.
func illHealth(seen observation, since time.Time, beforeBreak bool) (failing []string) {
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
	t.brokenSweep = timedSweep{} // One that a waitFor step took is out of date.
	t.acceptTaints()
	if !s.Expect.HasFault() {
		return t.proveStillHealthy(ctx)
	}
	err := poll.Until(ctx, symptomsLimit(s), func() error { return t.symptoms.AllSeen(ctx) })
	t.Result.Scenario.Symptoms = t.symptoms.Quotes()
	if _, late := errors.AsType[*poll.TimeoutError](err); late {
		recordSweep(&t.Result.Scenario.Sweeps, result.BeforeFix, t.brokenSweep.results)
		t.keepEvidence(ctx, brokenEvidence)
		return "", unmet{result.NotReproduced, errors.Join(append([]error{err}, t.deaths()...)...)}
	}
	return fmt.Sprintf("%d of %d symptoms seen", len(s.Expect.Symptoms), len(s.Expect.Symptoms)), err
}

func (t *trial) proveStillHealthy(ctx context.Context) (string, error) {
	if err := t.awaitHealth(ctx, brokenEvidence); err != nil {
		return "", err
	}
	if len(t.Plan.Scenario.Break) == 0 {
		t.brokenSweep = timedSweep{ended: time.Now(), results: t.healthySweep}
		return "no fault is expected, and nothing was changed", nil
	}
	err := poll.Until(ctx, healthyDeadline, func() error {
		broken, err := t.sweepBroken(ctx)
		if len(broken) > 0 {
			return errors.New(strings.Join(sweepResults(broken).describe(), "; "))
		}
		return err
	})
	recordSweep(&t.Result.Scenario.Sweeps, result.BeforeFix, t.brokenSweep.results)
	if err != nil {
		t.keepEvidence(ctx, brokenEvidence)
		return "", fmt.Errorf("the cluster is not healthy %w", err)
	}
	return "no fault is expected, and " + t.healthDetail(t.brokenSweep.results), nil
}

func (t *trial) proveDiagnosed(ctx context.Context) (_ string, err error) {
	s := t.Plan.Scenario
	expect := s.Expect
	if expect.Mentions, err = t.cluster.ExpandAll(expect.Mentions); err != nil {
		return "", err
	}
	for deadline := time.Now().Add(diagnosisLimit(s)); ; poll.Pause(ctx, diagnosisPause) {
		if time.Since(t.brokenSweep.ended) > sweepLife {
			_, _ = t.sweepBroken(ctx) // A fault may have taken the API with it.
		}
		recordSweep(&t.Result.Scenario.Sweeps, result.BeforeFix, t.brokenSweep.results)
		diagnosis, err := t.diagnose(ctx, brokenEvidence, t.brokenSweep.results.blaming(t.brokenSweep.unmet))
		if logsMayTell := errors.Is(err, errAPIUnread) && expect.HasFault(); err != nil && !logsMayTell {
			return "", err
		}
		t.Result.Scenario.Diagnosis = &diagnosis.Diagnosis
		t.Result.Scenario.Evidence = t.relative(string(brokenEvidence))
		t.Result.Scenario.Addresses = addressMaps(diagnosis.evidence)
		mismatch := matchDiagnosis(diagnosis.Diagnosis, expect)
		if mismatch == nil {
			return diagnosedDetail(diagnosis.Diagnosis, expect), nil
		}
		// Evidence of a fault grows, as a crash loop's does. That of health gets one look.
		if !expect.HasFault() || time.Now().After(deadline) || ctx.Err() != nil {
			return "", unmet{result.Misdiagnosed, mismatch}
		}
	}
}

func diagnosedDetail(d detector.Diagnosis, expect scenario.Expect) string {
	switch found := accusersIn(d); {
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

// accusersIn gives the detectors that report an error at a root.
func accusersIn(d detector.Diagnosis) (ids []detector.ID) {
	for _, f := range d.Findings {
		if f.Severity == detector.Error && f.CausedBy == "" && !slices.Contains(ids, f.Detector) {
			ids = append(ids, f.Detector)
		}
	}
	return ids
}
