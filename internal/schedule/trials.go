package schedule

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/buildinfo"
	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/steps"
	"github.com/k3repro/k3repro/internal/lab/trial"
	"github.com/k3repro/k3repro/internal/report/trials"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// task is one trial of a run.
type task struct {
	plan trial.Plan
	// result has no outcome until the trial has ended, or is known never to start.
	result result.Scenario
}

func tasksOf(s *scenario.Scenario, options Options) []*task {
	fixes := []*scenario.Fix{nil}
	if len(s.Fixes) > 0 {
		fixes = nil
		for i := range s.Fixes {
			fixes = append(fixes, &s.Fixes[i])
		}
	}
	var tasks []*task
	for _, fix := range fixes {
		for i := range max(1, options.Repeat) {
			label := string(s.Name)
			if fix != nil {
				label = path.Join(label, string(fix.Name))
			}
			if options.Repeat > 1 {
				label += fmt.Sprintf("/%d", i+1)
			}
			t := &task{plan: trial.Plan{
				Scenario: s, Fix: fix, Label: label, Detectors: options.Detectors, OutDir: options.OutDir,
				Durable: !options.SkipRestarts, Soak: options.Soak,
			}}
			t.record(trial.Result{})
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// slowestFirst puts the fixes that should fail first. They wait for a whole deadline, and the others can run meanwhile.
func slowestFirst(tasks []*task) []*task {
	var slow, quick []*task
	for _, t := range tasks {
		if t.plan.Fix != nil && t.plan.Fix.Expected() != scenario.Fixed {
			slow = append(slow, t)
		} else {
			quick = append(quick, t)
		}
	}
	return append(slow, quick...)
}

// record adds to what a cluster showed what its files say.
func (t *task) record(ran trial.Result) {
	spec, s := t.plan.Scenario, ran.Scenario
	s.Name, s.Summary, s.Deadlines = string(spec.Name), spec.Summary, trial.Deadlines(spec)
	s.Servers, s.OwnChecks = spec.Cluster.ServerCount(), steps.DescribeChecks(spec, spec.Checks)
	s.NodeKind, s.NoFault = spec.Cluster.NodeKind, !spec.Expect.HasFault()
	if asked, fix := t.plan.Fix, ran.Fix; asked != nil {
		fix.Name, fix.Summary, fix.Expected, fix.Unsupported = string(asked.Name), asked.Summary, asked.Expected(), asked.Unsupported
		fix.Modelled = asked.Modelled
		fix.Steps, fix.RollbackSteps = steps.Describe(spec, asked)
		for i, output := range ran.Output {
			fix.Steps[i].Output = output
		}
		for i, output := range ran.RollbackOutput {
			fix.RollbackSteps[i].Output = output
		}
		if asked.Warning != "" {
			fix.Caveats = slices.Insert(fix.Caveats, 0, asked.Warning)
		}
		fix.OwnChecks = steps.DescribeChecks(spec, asked.Checks)
		s.Fixes = []result.Fix{fix}
	}
	t.result = s
}

func (t *task) neverStarted(why error) {
	t.result = trials.NotRun(t.result, why.Error())
	_, t.result.MachineFailure = errors.AsType[cluster.MachineError](why)
}

func resultsOf(tasks []*task) (results []result.Scenario) {
	for _, t := range tasks {
		results = append(results, t.result)
	}
	return results
}

// digest is the same for runs that would try the same things in the same way.
func digest(scenarios []*scenario.Scenario, options Options) (string, error) {
	// These may differ from machine to machine.
	options.OutDir, options.Command, options.Keep, options.Parallel, options.Shard = "", "", false, 0, 0
	options.Detectors, options.Progress, options.Inputs = nil, nil, nil
	text, err := yaml.Marshal(scenarios)
	sum := sha256.Sum256(fmt.Appendln(text, buildinfo.Version(), options, sha256.Sum256(slices.Concat(sourcesOf(scenarios)...))))
	return hex.EncodeToString(sum[:8]), err
}
