package trial

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/snapshot"
	"github.com/k3repro/k3repro/internal/lab/symptom"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// diagnosisPause spaces the collections of evidence, which load the cluster.
const diagnosisPause = 1500 * time.Millisecond

func (t *trial) proveHealthy(ctx context.Context) (string, error) {
	s := t.Plan.Scenario
	t.Result.Scenario.Clusters = 1
	if err := t.cluster.Start(ctx); err != nil {
		return "", cluster.MachineError{Cause: err}
	}
	if !s.FaultAtBoot {
		t.cluster.AwaitFlannel(ctx)
	}
	t.monitor = probe.Start(t.cluster, s.Checks)
	t.collector = snapshot.New(t.cluster, t.monitor, detector.Signs(t.Detectors))
	t.symptoms = symptom.NewWatcher(t.life, t.cluster, t.monitor, s.Expect.Symptoms)
	version, err := t.cluster.API().Client.Discovery().ServerVersion()
	if err != nil {
		return "", err
	}
	t.Result.Scenario.KubernetesVersion = version.GitVersion

	if err := t.stepRunner(true).Run(ctx, s.Setup); err != nil {
		return "", fmt.Errorf("setup, %w", err)
	}
	if t.workloads, err = t.applyWorkloads(ctx); err != nil {
		return "", err
	}
	if s.FaultAtBoot {
		return "not checked: the fault is there from the first boot", t.collector.Watch(t.life)
	}

	detail, err := t.awaitHealth(ctx, false)
	if err == nil && len(s.Cluster.Addons) > 0 {
		// By now k3s has made their Deployments.
		var addons []workload.Workload
		if addons, err = workload.Addons(ctx, t.cluster); err == nil {
			t.workloads = append(t.workloads, addons...)
			detail, err = t.awaitHealth(ctx, false)
		}
	}
	if err != nil {
		return "", err
	}
	if err := t.noteHealthy(ctx); err != nil {
		return "", err
	}
	// One look only: a detector that errs here for a moment would err for users too.
	diagnosis, err := t.diagnose(ctx, healthyEvidence)
	if err != nil {
		return "", err
	}
	if err := matchDiagnosis(diagnosis.Diagnosis, scenario.Expect{}); err != nil {
		t.Result.Scenario.Diagnosis = &diagnosis.Diagnosis
		return "", unmet{result.Misdiagnosed, fmt.Errorf("on the healthy cluster, %w", err)}
	}
	return detail + ", no error found", nil
}

// noteHealthy starts the records that the fault and the fix are measured from.
func (t *trial) noteHealthy(ctx context.Context) error {
	for _, node := range t.cluster.LiveNodes() {
		node.Log.ForgetDeaths()
	}
	return errors.Join(t.noteHealthyPods(ctx), t.collector.Watch(t.life))
}

func (t *trial) noteHealthyPods(ctx context.Context) error {
	for i := range t.workloads {
		if err := t.workloads[i].NoteHealthy(ctx, t.cluster, t.monitor.View()); err != nil {
			return err
		}
	}
	return nil
}

// awaitHealth waits until every probe passes and every workload runs.
func (t *trial) awaitHealth(ctx context.Context, afterBreak bool) (string, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	began, passing := time.Now(), 0
	err := poll.Until(ctx, healthyDeadline, func() error {
		for _, node := range t.cluster.LiveNodes() {
			if death := node.FailedToBoot(); death != nil && !afterBreak {
				cancel(cluster.MachineError{Cause: death})
			}
		}
		results := t.monitor.Results()
		for name, r := range results {
			if r.AfterBreak && !afterBreak {
				delete(results, name)
			} else if r.Confirmed.Before(began) {
				results[name] = probe.Result{}
			}
		}
		passing = len(results)
		if problems := t.problems(ctx, results); len(problems) > 0 {
			return errors.New(strings.Join(problems, "; "))
		}
		return nil
	})
	if _, late := errors.AsType[*poll.TimeoutError](err); late {
		t.keepEvidence(ctx, map[bool]evidenceFile{false: healthyEvidence, true: brokenEvidence}[afterBreak])
		return "", fmt.Errorf("the cluster is not healthy %w", err)
	}
	return fmt.Sprintf("%d probes pass", passing), err
}

// problems says what does not work.
func (t *trial) problems(ctx context.Context, results probe.Results) []string {
	var problems []string
	if failing := results.Failing(); len(failing) > 0 {
		problems = append(problems, "failing: "+listSome(failing))
	}
	if !results[probe.API].Passing {
		return problems
	}
	ctx, cancel := context.WithTimeout(ctx, workloadsLimit)
	defer cancel()
	for _, w := range t.workloads {
		if err := w.Check(ctx, t.cluster, t.monitor.View()); err != nil {
			problems = append(problems, err.Error())
		}
	}
	return problems
}

func (t *trial) proveBroken(ctx context.Context) (string, error) {
	s := t.Plan.Scenario
	if !s.FaultAtBoot {
		if err := t.symptoms.Forget(ctx); err != nil {
			return "", err
		}
	}
	if err := t.stepRunner(true).Run(ctx, s.Break); err != nil {
		t.keepEvidence(ctx, brokenEvidence)
		return "", fmt.Errorf("break, %w", err)
	}
	if s.Expect.Cause == "" {
		detail, err := t.awaitHealth(ctx, true)
		if err == nil {
			err = t.noteHealthyPods(ctx)
		}
		return "no fault is expected, and " + detail, err
	}
	err := poll.Until(ctx, symptomsLimit(s), func() error { return t.symptoms.AllSeen(ctx) })
	t.Result.Scenario.Symptoms = t.symptoms.Quotes()
	if _, late := errors.AsType[*poll.TimeoutError](err); late {
		t.keepEvidence(ctx, brokenEvidence)
		return "", unmet{result.NotReproduced, errors.Join(append([]error{err}, t.deaths()...)...)}
	}
	return fmt.Sprintf("%d of %d symptoms seen", len(s.Expect.Symptoms), len(s.Expect.Symptoms)), err
}

func (t *trial) deaths() []error {
	var deaths []error
	for _, node := range t.cluster.LiveNodes() {
		if death := node.Death(); death != nil {
			deaths = append(deaths, death)
		}
	}
	return deaths
}

func (t *trial) proveDiagnosed(ctx context.Context) (_ string, err error) {
	s := t.Plan.Scenario
	expect := s.Expect
	if expect.Mentions, err = t.cluster.ExpandAll(expect.Mentions); err != nil {
		return "", err
	}
	// Evidence of a fault grows, as a crash loop's does. That of health gets one look.
	deadline := time.Now()
	if expect.Cause != "" {
		deadline = deadline.Add(diagnosisLimit(s))
	}
	for {
		diagnosis, err := t.diagnose(ctx, brokenEvidence)
		// A fault may have taken the API with it, and the logs can still tell.
		if err != nil && (!errors.Is(err, errAPIUnread) || expect.Cause == "") {
			return "", err
		}
		t.Result.Scenario.Diagnosis = &diagnosis.Diagnosis
		t.Result.Scenario.Evidence = t.relative(string(brokenEvidence))
		t.Result.Scenario.Addresses = addressMaps(diagnosis.evidence)
		switch mismatch := matchDiagnosis(diagnosis.Diagnosis, expect); {
		case mismatch == nil && expect.Cause == "":
			return "no error found", nil
		case mismatch == nil:
			return string(expect.Cause), nil
		case time.Now().After(deadline) || ctx.Err() != nil:
			return "", unmet{result.Misdiagnosed, mismatch}
		}
		poll.Pause(ctx, diagnosisPause)
	}
}

// listSome names the first few.
func listSome[T ~string](items []T) string {
	const most = 4
	var names []string
	for _, item := range items[:min(most, len(items))] {
		names = append(names, string(item))
	}
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(items)-most)
	}
	return strings.Join(names, ", ")
}
