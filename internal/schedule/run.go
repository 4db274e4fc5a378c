// Package schedule plans a trial for each fix, runs the trials side by side, and merges their results.
// pkg/runner is its public front.
package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
	"github.com/k3repro/k3repro/internal/report/outdir"
	"github.com/k3repro/k3repro/internal/report/progress"
	"github.com/k3repro/k3repro/internal/report/trials"
	"github.com/k3repro/k3repro/internal/text/say"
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
	// NodeKind, if set, takes the place of each scenario's own. A script or a playbook selects host nodes by itself.
	NodeKind scenario.NodeKind
	// Progress gets a line for each stage.
	Progress io.Writer
	// Keep leaves the clusters up.
	Keep bool
	// SkipRestarts judges each fix without a restart of k3s and a reboot, unless its file has durable: true.
	SkipRestarts bool
	// Soak is the least time for which each fix is watched after its steps have ended.
	Soak time.Duration
	// Repeat runs each fix this many times.
	Repeat int
	// Parallel bounds the clusters that run at once. The default suits the engine.
	Parallel int
	// Command is shown in reports as the way to repeat the run.
	Command string
	// Inputs are the files that are run, by name. They are copied to OutDir, with their secrets masked.
	Inputs map[string][]byte
	// Shard of Shards, counted from 1, runs only an even share of the trials.
	Shard, Shards int
}

// ErrMachine is wrapped by the error of a run in which the machine or the engine failed.
var ErrMachine = errors.New("the machine failed")

// Run runs the scenarios and writes the reports. See runner.Run for what callers can rely on.
func Run(ctx context.Context, scenarios []*scenario.Scenario, options Options) (*result.Report, error) {
	r, err := newRun(scenarios, options)
	if err != nil {
		return nil, err
	}
	runErr := r.execute(ctx)
	r.printer.Close()

	summary := r.summarize(ctx, runErr)
	writeErr := r.closeFolder(summary)
	if ctx.Err() != nil {
		return summary, errors.Join(context.Cause(ctx), writeErr)
	}
	errs := []error{runErr, writeErr}
	for _, s := range summary.Scenarios {
		if s.MachineFailure && runErr == nil {
			errs = append(errs, fmt.Errorf("%s: %s", s.Name, s.Reason))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return summary, fmt.Errorf("%w: %w", ErrMachine, err)
	}
	return summary, nil
}

type run struct {
	Options
	started time.Time
	// all has the tasks of other shards too, and jobs only this one's.
	all     []*task
	jobs    []*job
	digest  string
	out     *outdir.Dir
	copies  []string
	printer *progress.Printer
	engine  string
	offline bool
}

// job is one scenario and its trials.
type job struct {
	scenario *scenario.Scenario
	needs    needs
	tasks    []*task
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
	if err := rememberSecrets(scenarios, options.Inputs); err != nil {
		return nil, err
	}
	r := &run{Options: options, started: time.Now()}
	seen := map[scenario.Name]bool{}
	for _, s := range scenarios {
		if seen[s.Name] {
			return nil, fmt.Errorf("%s is asked for twice; scenarios need names of their own", s.Name)
		}
		seen[s.Name] = true
		if err := r.add(s); err != nil {
			return nil, err
		}
	}
	if err := r.checkShard(scenarios); err != nil {
		return nil, err
	}
	labelWidth := 0
	for _, t := range r.ownTasks() {
		labelWidth = max(labelWidth, len(t.plan.Label))
	}
	if err := r.openFolder(); err != nil {
		return nil, err
	}
	r.printer = progress.New(cmp.Or(options.Progress, io.Discard), labelWidth)
	return r, nil
}

func (r *run) add(s *scenario.Scenario) error {
	s, err := withNodeKind(s, r.NodeKind)
	if err != nil {
		return err
	}
	needs, err := needsOf(s)
	if err != nil {
		return fmt.Errorf("%s: %w", cmp.Or(s.File(), string(s.Name)), err)
	}
	j := &job{scenario: s, needs: needs}
	for _, t := range tasksOf(s, r.Options) {
		if slices.ContainsFunc(r.all, func(other *task) bool { return other.plan.Label == t.plan.Label }) {
			return fmt.Errorf("%s is asked for twice; the fixes of a scenario need names of their own", t.plan.Label)
		}
		if r.Shards <= 0 || trials.ShardOf(len(r.all), r.Shards) == r.Shard {
			j.tasks = append(j.tasks, t)
		}
		r.all = append(r.all, t)
	}
	if len(j.tasks) > 0 {
		r.jobs = append(r.jobs, j)
	}
	return nil
}

func (r *run) checkShard(scenarios []*scenario.Scenario) (err error) {
	switch {
	case r.Shard == 0 && r.Shards == 0:
		return nil
	case r.Shard < 1 || r.Shard > r.Shards:
		return fmt.Errorf("there is no shard %d/%d: they count from 1/N to N/N", r.Shard, r.Shards)
	case r.Shards > len(r.all):
		return fmt.Errorf("the run has %s, too few for %d shards", say.Count(len(r.all), "trial"), r.Shards)
	}
	r.digest, err = digest(scenarios, r.Options)
	return err
}

func (r *run) ownTasks() (tasks []*task) {
	for _, j := range r.jobs {
		tasks = append(tasks, j.tasks...)
	}
	return tasks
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
		}
	}
	var running sync.WaitGroup
	defer running.Wait()
	for i, j := range r.jobs {
		if j.failure != nil {
			continue
		}
		if err := r.takeFolder(); err != nil {
			return err
		}
		for _, t := range slowestFirst(j.tasks) {
			plan := t.plan
			plan.Cluster, plan.Progress = options[i], r.printer
			plan.Cluster.Trial = plan.Label
			release, err := reserve(ctx, sizeOf(plan))
			if err != nil {
				t.neverStarted(err)
				continue
			}
			running.Go(func() {
				defer release()
				t.record(trial.Run(ctx, plan))
			})
		}
	}
	return nil
}

func (r *run) summarize(ctx context.Context, runErr error) *result.Report {
	for _, j := range r.jobs {
		for _, t := range j.tasks {
			if t.result.Outcome == "" {
				// Short of an interrupt, only the machine keeps a whole scenario from starting.
				t.neverStarted(cmp.Or(context.Cause(ctx), error(cluster.MachineError{Cause: cmp.Or(j.failure, runErr)})))
			}
			t.result.Offline = r.offline
		}
	}
	summary := &result.Report{
		FormatVersion: result.FormatVersion,
		Version:       buildinfo.Version(),
		Started:       r.started,
		Duration:      result.SecondsOf(time.Since(r.started)),
		Command:       r.Command,
		Engine:        r.engine,
		Interrupted:   ctx.Err() != nil,
		Scenarios:     trials.Merge(resultsOf(r.ownTasks())),
		Inputs:        r.copies,
	}
	if r.Shards > 0 {
		summary.Shard = &result.Shard{Index: r.Shard, Count: r.Shards, Run: r.digest, Trials: resultsOf(r.all)}
		if r.Command != "" {
			summary.Command += trials.ShardFlag(r.Shard, r.Shards)
		}
	}
	return summary
}
