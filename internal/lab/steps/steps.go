// Package steps carries out the verbs of scenario and fix files, inside the lab only.
package steps

import (
	"context"
	"errors"
	"fmt"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/symptom"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	stepLimit    = 10 * time.Minute
	waitForLimit = 2 * time.Minute
)

// Runner runs steps on one cluster.
type Runner struct {
	Cluster *cluster.Cluster
	Monitor *probe.Monitor
	// DeclaresDead lets stopNode excuse a node from the probes. A fix may not.
	DeclaresDead bool
	// Rebuilt puts back on a new cluster what its users would.
	Rebuilt func(context.Context) error
}

// Run stops at the first step that fails.
func (r Runner) Run(ctx context.Context, steps []scenario.Step) error {
	for i := range steps {
		limited, cancel := context.WithTimeoutCause(ctx, stepLimit, fmt.Errorf("it did not end within %s", stepLimit))
		err := r.run(limited, &steps[i])
		cancel()
		if err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

func (r Runner) run(ctx context.Context, step *scenario.Step) error {
	c := r.Cluster
	switch {
	case step.Exec != nil:
		return r.each(ctx, step.Exec.Node, func(ctx context.Context, m *cluster.Machine) error { return r.exec(ctx, m, step.Exec) })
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
	case step.AddAgent != nil:
		return c.AddAgent(ctx, *step.AddAgent)
	case step.ReplaceNode != nil:
		return r.each(ctx, scenario.Targets{step.ReplaceNode.Node}, func(ctx context.Context, m *cluster.Machine) error {
			return c.Replace(ctx, m, step.ReplaceNode.Version)
		})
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
		watcher := symptom.NewWatcher(ctx, c, r.Monitor, []scenario.Symptom{*step.WaitFor})
		return poll.Until(ctx, waitForLimit, func() error { return watcher.AllSeen(ctx) })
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

func (r Runner) exec(ctx context.Context, m *cluster.Machine, exec *scenario.Exec) error {
	script, err := r.Cluster.Expand(exec.Script)
	if err != nil {
		return err
	}
	command := cluster.Script(script)
	if exec.Script == "" {
		if command, err = r.Cluster.ExpandAll(exec.Command); err != nil {
			return err
		}
	}
	if exec.Background {
		command = cluster.Script(`"$@" >/proc/1/fd/1 2>&1 </dev/null &`, command...)
		script = shellescape.QuoteCommand(command)
	}
	if exec.AtBoot != "" {
		if err := m.WriteFile(ctx, "/etc/boot.d/"+string(exec.AtBoot), script); err != nil {
			return err
		}
	}
	_, err = m.Exec(ctx, nil, command...)
	return err
}
