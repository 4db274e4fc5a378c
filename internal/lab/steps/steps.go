// Package steps carries out the verbs of scenario and fix files, inside the lab only.
package steps

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/symptom"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	stepLimit    = 10 * time.Minute
	waitForLimit = 2 * time.Minute
	lingering    = 3 * time.Second
)

// Runner runs steps on one cluster.
type Runner struct {
	symptom.Sources
	// DeclaresDead lets stopNode excuse a node from the probes. A fix may not.
	DeclaresDead bool
	// Rebuilt puts back on a new cluster what its users would.
	Rebuilt func(context.Context) error
	// Lingers, if set, is called when a step that starts no k3s has run for some seconds.
	Lingers func()
	// Jobs, if set, notes the commands that ran, so that what they leave running can be awaited.
	Jobs *Jobs
}

// Run stops at the first step that fails.
func (r Runner) Run(ctx context.Context, steps []scenario.Step) error {
	for i := range steps {
		name := fmt.Sprintf("step %d (%s)", i+1, verbOf(&steps[i]))
		poll.Announce(ctx, name)
		if err := r.runLimited(ctx, name, &steps[i]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// StartsK3s reports whether a step boots something, which takes all the CPU that it can get.
func StartsK3s(step scenario.Step) bool {
	return step.RestartK3s != nil || step.Reboot != nil || step.AddAgent != nil || step.ReplaceNode != nil ||
		step.Upgrade != nil || step.Rebuild != nil
}

// LeavesPodsAlone reports whether a step leaves the running nodes as they are, so that pods may be ending while it runs.
func LeavesPodsAlone(step scenario.Step) bool {
	return step.RegisterNodes != nil || step.AddAgent != nil || step.AddHost != nil || step.Kubectl != nil || step.Apply != "" || step.WaitFor != nil
}

func verbOf(step *scenario.Step) string {
	for field, value := range reflect.ValueOf(*step).Fields() {
		if !value.IsZero() {
			verb, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
			return verb
		}
	}
	return "empty"
}

func (r Runner) runLimited(ctx context.Context, name string, step *scenario.Step) error {
	ctx, cancel := context.WithTimeoutCause(ctx, stepLimit, fmt.Errorf("it did not end within %s", stepLimit))
	defer cancel()
	if r.Lingers != nil && !StartsK3s(*step) {
		defer time.AfterFunc(lingering, r.Lingers).Stop()
	}
	return r.run(ctx, name, step)
}

func (r Runner) run(ctx context.Context, name string, step *scenario.Step) error {
	c := r.Cluster
	switch {
	case step.Exec != nil:
		return r.each(ctx, step.Exec.Node, func(ctx context.Context, m *cluster.Machine) error { return r.exec(ctx, name, m, step.Exec) })
	case step.Kubectl != nil:
		arguments, err := c.ExpandAll(step.Kubectl)
		if err == nil {
			_, err = c.Kubectl(ctx, nil, arguments...)
		}
		return err
	case step.Apply != "":
		_, err := workload.Apply(ctx, c, step.Apply)
		return err
	case step.Configure != nil:
		return r.each(ctx, step.Configure.Node, func(ctx context.Context, m *cluster.Machine) error { return c.Configure(ctx, m, *step.Configure) })
	case step.RestartK3s != nil:
		return r.each(ctx, step.RestartK3s, c.RestartK3s)
	case step.Reboot != nil:
		return r.each(ctx, step.Reboot, c.Reboot)
	case step.StopNode != nil:
		return r.each(ctx, step.StopNode, func(ctx context.Context, m *cluster.Machine) error { return c.Stop(ctx, m, r.DeclaresDead) })
	case step.Retire != nil:
		return r.each(ctx, step.Retire, func(ctx context.Context, m *cluster.Machine) error { return c.Stop(ctx, m, true) })
	case step.AddAgent != nil:
		return c.AddAgent(ctx, *step.AddAgent)
	case step.ReplaceNode != nil:
		return r.each(ctx, scenario.Targets{step.ReplaceNode.Node}, func(ctx context.Context, m *cluster.Machine) error {
			return c.Replace(ctx, m, step.ReplaceNode.Version)
		})
	case step.Upgrade != nil:
		return r.each(ctx, step.Upgrade.Node, func(ctx context.Context, m *cluster.Machine) error { return c.Upgrade(ctx, m, step.Upgrade.Version) })
	case step.RegisterNodes != nil:
		return c.RegisterNodes(ctx, *step.RegisterNodes)
	case step.AddHost != nil:
		return r.addHost(ctx, *step.AddHost)
	case step.Rebuild != nil:
		if err := c.Rebuild(ctx, *step.Rebuild); err != nil {
			return err
		}
		return r.Rebuilt(ctx)
	case step.WaitFor != nil:
		watcher := symptom.NewWatcher(ctx, r.Sources, []scenario.Symptom{*step.WaitFor})
		return poll.Until(ctx, waitForLimit, func(ctx context.Context) error { return watcher.AllSeen(ctx) })
	}
	return errors.New("it has no verb")
}

func (r Runner) each(ctx context.Context, targets scenario.Targets, do func(context.Context, *cluster.Machine) error) error {
	machines, err := r.Cluster.Select(targets)
	if err != nil {
		return err
	}
	for _, m := range machines {
		if err := do(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

func (r Runner) addHost(ctx context.Context, host scenario.AddHost) (err error) {
	if host.Command, err = r.Cluster.ExpandAll(host.Command); err != nil {
		return err
	}
	return r.Cluster.AddHost(ctx, host)
}
