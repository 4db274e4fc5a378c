// Package runner runs scenarios on real clusters. The command line, the
// project's tests and users' own tests all go through it.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/buildinfo"
	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/trial"
	"github.com/k3repro/k3repro/internal/report"
	"github.com/k3repro/k3repro/internal/report/progress"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// Options adjust a run. Only OutDir is required.
type Options struct {
	// OutDir gets the reports, and each cluster's logs and evidence.
	OutDir string
	// Detectors default to detectors.All().
	Detectors []detector.Detector
	// Image is a node image, or "k3s" or "offline" for a whole set. The default
	// is k3s where it can be had.
	Image string
	// Progress gets a line for each stage.
	Progress io.Writer
	// Keep leaves the clusters up.
	Keep bool
	// Durable also puts each fix that works through restarts and a reboot.
	Durable bool
	// Repeat runs each fix this many times.
	Repeat int
	// Parallel bounds the clusters that run at once. The default suits the engine.
	Parallel int
	// Command is shown in reports as the way to repeat the run.
	Command string
}

// ErrMachine is wrapped by the error of a run in which the machine or the engine failed.
var ErrMachine = errors.New("the machine failed")

// Run runs each fix of each scenario on a cluster of its own, and writes the
// reports. An unmet expectation is in the report and is no error. With bad
// options there is no report; otherwise there is one, however the run ends.
//
// While it runs it points the process's DOCKER_HOST at the engine in use.
func Run(ctx context.Context, scenarios []*scenario.Scenario, options Options) (*result.Report, error) {
	r, err := newRun(scenarios, options)
	if err != nil {
		return nil, err
	}
	runErr := r.execute(ctx)
	r.printer.Close()

	summary := r.summarize(ctx, runErr)
	errs := []error{runErr, report.WriteFiles(options.OutDir, summary)}
	for _, s := range summary.Scenarios {
		if s.MachineFailure && runErr == nil {
			errs = append(errs, fmt.Errorf("%s: %s", s.Name, s.Reason))
		}
	}
	if ctx.Err() != nil {
		return summary, context.Cause(ctx)
	}
	if err := errors.Join(errs...); err != nil {
		return summary, fmt.Errorf("%w: %w", ErrMachine, err)
	}
	return summary, nil
}

type run struct {
	Options
	started time.Time
	jobs    []*job
	printer *progress.Printer
	engine  string
	offline bool
}

// job is one scenario and its trials.
type job struct {
	scenario *scenario.Scenario
	needs    needs
	plans    []trial.Plan
	results  []trial.Result
	// failure is why none of its trials could start.
	failure error
}

func newRun(scenarios []*scenario.Scenario, options Options) (*run, error) {
	if options.Detectors == nil {
		options.Detectors = detectors.All()
	}
	if _, err := detector.Diagnose(&evidence.Evidence{}, options.Detectors); err != nil {
		return nil, err
	}
	if len(scenarios) == 0 || options.OutDir == "" {
		return nil, errors.New("a run needs a scenario and an output folder")
	}
	r := &run{Options: options, started: time.Now()}
	seen, labelWidth := map[string]bool{}, 0
	for _, s := range scenarios {
		needs, err := needsOf(s)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", cmp.Or(s.File(), string(s.Name)), err)
		}
		j := &job{scenario: s, needs: needs, plans: plansOf(s, options)}
		for _, plan := range j.plans {
			if seen[plan.Label] {
				return nil, fmt.Errorf("%s is asked for twice; scenarios, and the fixes of each, need names of their own", plan.Label)
			}
			seen[plan.Label], labelWidth = true, max(labelWidth, len(plan.Label))
		}
		r.jobs = append(r.jobs, j)
	}
	if err := os.MkdirAll(options.OutDir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the output folder: %w", err)
	}
	r.printer = progress.New(cmp.Or(options.Progress, io.Discard), labelWidth)
	return r, nil
}

func plansOf(s *scenario.Scenario, options Options) []trial.Plan {
	fixes := []*scenario.Fix{nil}
	if len(s.Fixes) > 0 {
		fixes = nil
		for i := range s.Fixes {
			fixes = append(fixes, &s.Fixes[i])
		}
	}
	var plans []trial.Plan
	for _, fix := range fixes {
		for i := range max(1, options.Repeat) {
			label := string(s.Name)
			if fix != nil {
				label = path.Join(label, string(fix.Name))
			}
			if options.Repeat > 1 {
				label += fmt.Sprintf("/%d", i+1)
			}
			plans = append(plans, trial.Plan{
				Scenario: s, Fix: fix, Label: label, Detectors: options.Detectors, Durable: options.Durable, OutDir: options.OutDir,
			})
		}
	}
	return plans
}

// execute returns only failures that concern the whole run.
func (r *run) execute(ctx context.Context) (err error) {
	e, err := engine.Open(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	if r.engine = e.String(); e.Private() {
		r.printer.Notice("no Docker engine answers, so a private one runs, with no route out")
	}
	if advice := e.InotifyAdvice(); advice != "" {
		r.printer.Notice("this machine's inotify limits are low, and " + advice)
	}
	set, err := images.Choose(ctx, e, r.Image, r.printer.Notice)
	if err != nil {
		return err
	}
	r.offline = set.Offline()

	ctx, cancel := context.WithCancelCause(ctx)
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	defer cancel(nil)
	watchdog.Go(func() {
		poll.Every(ctx, time.Second, func() {
			if err := e.Check(ctx); err != nil {
				cancel(cluster.MachineError{Cause: err})
			}
		})
	})

	reserve := e.Reserve
	if r.Parallel > 0 {
		reserve = atMost(r.Parallel)
	}
	// Images first, so that a missing one stops its scenario before any cluster starts.
	options := make([]cluster.Options, len(r.jobs))
	for i, j := range r.jobs {
		options[i] = cluster.Options{
			Engine: e, Images: set, Spec: j.scenario.Cluster, Keep: r.Keep, ExactVersions: j.needs.mixesVersions(), Avoid: j.needs.ranges,
		}
		if options[i].Archive, j.failure = j.needs.fetch(ctx, set); j.failure == nil {
			defer options[i].Archive.Close()
			for _, plan := range j.plans {
				j.failure = errors.Join(j.failure, plan.Prepare())
			}
		}
	}
	var trials sync.WaitGroup
	defer trials.Wait()
	for i, j := range r.jobs {
		if j.failure != nil {
			continue
		}
		j.results = make([]trial.Result, len(j.plans))
		for k, plan := range j.plans {
			plan.Cluster, plan.Progress = options[i], r.printer
			plan.Cluster.Trial = plan.Label
			release, err := reserve(ctx, sizeOf(plan))
			if err != nil {
				j.results[k] = neverStarted(err)
				continue
			}
			trials.Go(func() {
				defer release()
				j.results[k] = trial.Run(ctx, plan)
			})
		}
	}
	return nil
}

func (r *run) summarize(ctx context.Context, runErr error) *result.Report {
	summary := &result.Report{
		FormatVersion: result.FormatVersion,
		Version:       buildinfo.Version(),
		Started:       r.started,
		Duration:      result.SecondsOf(time.Since(r.started)),
		Command:       r.Command,
		Engine:        r.engine,
		Interrupted:   ctx.Err() != nil,
	}
	for _, j := range r.jobs {
		if j.results == nil {
			// Short of an interrupt, only the machine keeps a whole scenario from starting.
			why := cmp.Or(context.Cause(ctx), error(cluster.MachineError{Cause: cmp.Or(j.failure, runErr)}))
			j.results = slices.Repeat([]trial.Result{neverStarted(why)}, len(j.plans))
		}
		s := merge(j.plans, j.results)
		s.Offline = r.offline
		summary.Scenarios = append(summary.Scenarios, s)
	}
	return summary
}
