package cluster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lab/poll"
)

// RestartK3s restarts only the k3s process. A host node runs the script to do so.
func (c *Cluster) RestartK3s(ctx context.Context, m *Machine, script string) error {
	if !m.Up() {
		return fmt.Errorf("%s is not running", m.Name)
	}
	c.moveAPIOff(ctx, m)
	return m.kind.restartK3s(ctx, c, m, script)
}

func (hostNode) restartK3s(ctx context.Context, c *Cluster, m *Machine, script string) error {
	_, err := c.startByCommand(ctx, m, Script(script), c.awaitServing)
	return err
}

func (plainNode) restartK3s(ctx context.Context, c *Cluster, m *Machine, _ string) error {
	before := m.Log.process().requestedStarts
	if err := m.docker.ContainerKill(ctx, m.Container, "USR1"); err != nil {
		return m.execError(ctx, err)
	}
	if err := m.awaitStart(ctx, before); err != nil {
		return err
	}
	return c.awaitRestart(ctx, m)
}

// startByCommand runs a command that starts k3s, waits for k3s, and returns the command's output. If k3s starts and does not
// come up, that is left to the probes, as on a plain node. Any other failure of the command fails the step.
func (c *Cluster) startByCommand(
	ctx context.Context, m *Machine, command []string, wait func(context.Context, *Machine) error,
) (output string, err error) {
	// logDelay is how long a start may take to reach the node's log, and lastCheck how long a command may take to see that k3s is up.
	const logDelay, lastCheck = 10 * time.Second, 10 * time.Second
	before := m.Log.process().requestedStarts
	running, stop := context.WithCancel(ctx)
	ended := make(chan struct{})
	var printed string
	var failure error
	go func() {
		defer close(ended)
		printed, failure = m.Exec(Shown(running), nil, command...)
	}()
	defer func() {
		stop()
		<-ended
		output = printed
	}()

	var giveUp <-chan time.Time
	for ending := ended; m.Log.process().requestedStarts == before; {
		select {
		case <-ending:
			ending, giveUp = nil, time.After(logDelay)
		case <-giveUp:
			return "", cmp.Or(failure, fmt.Errorf("the script on %s ended without starting k3s", m.Name))
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-time.After(poll.Interval):
		}
	}
	var failedWithK3sUp error
	err = c.awaitResult(ctx, m, func(ctx context.Context, m *Machine) error {
		if err := wait(ctx, m); err != nil {
			return err
		}
		select {
		case <-ended:
			if m.Death() == nil {
				failedWithK3sUp = failure
			}
		case <-ctx.Done():
		case <-time.After(lastCheck):
		}
		return nil
	})
	return "", cmp.Or(err, failedWithK3sUp)
}

// ResetEtcd makes a server the only member of its etcd cluster. A host node runs the script to do so.
func (c *Cluster) ResetEtcd(ctx context.Context, m *Machine, script string) error {
	c.membersReset = true
	return m.kind.resetEtcd(ctx, c, m, script)
}

func (hostNode) resetEtcd(ctx context.Context, c *Cluster, m *Machine, script string) error {
	output, err := c.startByCommand(ctx, m, Script(script), c.awaitServing)
	// The reset ran outside the unit, so its output is not in the node's log yet.
	_, _ = io.WriteString(&lineWriter{log: m.Log}, output)
	return err
}

// resetEtcd restarts k3s once with the reset's flags, because a plain node cannot stop k3s.
func (plainNode) resetEtcd(ctx context.Context, c *Cluster, m *Machine, _ string) error {
	const flags = k3s.DropInDir + "/zzz-cluster-reset.yaml"
	if err := m.WriteFile(ctx, flags, "cluster-reset: true\nserver: ''\n"); err != nil {
		return err
	}
	if err := c.RestartK3s(ctx, m, ""); err != nil {
		return err
	}
	if death := m.Death(); death != nil && death.Status != 0 {
		return fmt.Errorf("the reset failed: %w", death)
	}
	if _, err := m.Exec(ctx, nil, "rm", flags); err != nil {
		return err
	}
	return c.RestartK3s(ctx, m, "")
}
