package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lists"
)

// restartLimit is how long a step waits for a node to come back. If the node dies or stays away, the step does not fail. The
// probes will show it.
const restartLimit = 90 * time.Second

// noQuorumLimit replaces restartLimit while etcd has no quorum, when a node is unlikely to come back.
const noQuorumLimit = 30 * time.Second

const shutdownLimit = 30 * time.Second

func (c *Cluster) powerOn(ctx context.Context, m *Machine) error {
	before := m.Log.process().requestedStarts
	starting, cancel := uninterruptible(ctx)
	defer cancel()
	if err := m.docker.ContainerStart(starting, m.Container, container.StartOptions{}); err != nil {
		return machineError("cannot start %s: %w", m.Name, err)
	}
	if err := c.followLog(ctx, m); err != nil {
		return machineError("cannot read the log of %s: %w", m.Name, err)
	}
	// No command may run in the node before k3s starts. On cgroup v2, it would keep k3d's fix from emptying the root cgroup.
	if m.Role != SideHost {
		if err := m.awaitStart(ctx, before); err != nil {
			return err
		}
	}
	if m.Role == Server {
		if err := c.findPort(ctx, m); err != nil {
			return err
		}
	}
	if m.awaitService != nil {
		_ = m.awaitService(ctx) // If the service does not start, the next step or the probes will show it.
	}
	m.stopped.Store(false)
	m.dead.Store(false)
	m.up.Store(true)
	return c.listTmp(ctx, m)
}

// awaitStart waits until the supervisor has started k3s again.
func (m *Machine) awaitStart(ctx context.Context, before int) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := poll.Until(ctx, restartLimit, func(ctx context.Context) error {
		if m.Log.process().requestedStarts > before {
			return nil
		}
		if inspected, err := m.docker.ContainerInspect(ctx, m.Container); err == nil && !inspected.State.Running {
			cancel(fmt.Errorf("its container ended with status %d", inspected.State.ExitCode))
		}
		return errors.New("the supervisor has not started it")
	})
	if err != nil {
		return machineError("k3s did not start on %s: %w; its log ends:%s", m.Name, err, m.Log.Tail())
	}
	return nil
}

func (m *Machine) powerOff(ctx context.Context, grace time.Duration) error {
	m.up.Store(false)
	seconds := int(grace.Seconds())
	if err := m.docker.ContainerStop(ctx, m.Container, container.StopOptions{Timeout: &seconds}); err != nil {
		return machineError("cannot stop %s: %w", m.Name, err)
	}
	m.Log.poweredOff()
	return nil
}

// Stop cuts a machine's power and keeps its Node. If dead is set, the machine is no longer expected to work.
func (c *Cluster) Stop(ctx context.Context, m *Machine, dead bool) error {
	m.stopped.Store(true)
	m.dead.Store(dead || m.Dead())
	c.moveAPIOff(ctx, m)
	return m.powerOff(ctx, 0)
}

// Retire powers a node off on purpose. A host node runs the script to shut down.
func (c *Cluster) Retire(ctx context.Context, m *Machine, script string) error {
	m.stopped.Store(true)
	m.dead.Store(true)
	return c.shutDown(ctx, m, script, 0)
}

// Reboot restarts a machine's container, or starts a stopped one. A host node runs the script to shut down.
func (c *Cluster) Reboot(ctx context.Context, m *Machine, script string) error {
	grace := 10 * time.Second
	if m.Role == SideHost {
		grace = 0 // A shell as the first process ignores the request to stop.
	}
	if err := c.shutDown(ctx, m, script, grace); err != nil {
		return err
	}
	if err := c.powerOn(ctx, m); err != nil || m.Role == SideHost {
		return err
	}
	return c.awaitRestart(ctx, m)
}

func (c *Cluster) shutDown(ctx context.Context, m *Machine, script string, grace time.Duration) error {
	c.moveAPIOff(ctx, m)
	return m.kind.shutDown(ctx, m, script, grace)
}

func (plainNode) shutDown(ctx context.Context, m *Machine, _ string, grace time.Duration) error {
	return m.powerOff(ctx, grace)
}

// shutDown runs the script, and cuts the power if the node has not stopped within shutdownLimit.
func (hostNode) shutDown(ctx context.Context, m *Machine, script string, grace time.Duration) error {
	if wasUp := m.up.Swap(false); !wasUp {
		return m.powerOff(ctx, grace)
	}
	waiting, cancel := context.WithTimeout(ctx, shutdownLimit)
	defer cancel()
	_, err := m.Exec(Shown(waiting), nil, Script(script)...)
	ended, failed := m.docker.ContainerWait(waiting, m.Container, container.WaitConditionNotRunning)
	select {
	case <-ended: // The shutdown may have killed the script. That is not a failure.
	case <-failed:
		if _, refused := errors.AsType[*ExitError](err); refused {
			m.up.Store(true)
			return err
		}
	}
	return m.powerOff(ctx, 0)
}

func (c *Cluster) awaitRestart(ctx context.Context, m *Machine) error {
	return c.awaitResult(ctx, m, c.awaitServing)
}

// awaitServing waits for a node's API server and its kubelet.
func (c *Cluster) awaitServing(ctx context.Context, m *Machine) error {
	if m.Role == Server {
		if err := c.API().awaitReady(ctx, m, restartLimit); err != nil || !m.RunsKubelet() {
			return err
		}
	}
	_, err := m.Exec(ctx, nil, Script("until wget -qO- http://127.0.0.1:10248/healthz 2>/dev/null; do sleep 0.2; done")...)
	return err
}

// awaitResult waits for a node until it dies, the only server dies, or time is up.
func (c *Cluster) awaitResult(ctx context.Context, m *Machine, wait func(context.Context, *Machine) error) error {
	watched, limit := []*Machine{m}, restartLimit
	servers := c.Servers()
	if len(servers) == 1 {
		watched = append(watched, servers[0])
	}
	stopped := len(lists.Filter(servers, (*Machine).Stopped))
	if hasQuorum := 2*stopped < len(servers) || c.membersReset; !hasQuorum {
		limit = noQuorumLimit
	}
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	waiting, cancel = untilDeath(waiting, (*Machine).crashed, watched...)
	defer cancel()
	if failure, ok := errors.AsType[MachineError](wait(waiting, m)); ok {
		return failure
	}
	return cmp.Or(context.Cause(ctx), refusedSettings(m))
}
