package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// comebackLimit is how long a step waits for a node. One that dies or does not
// come back is a result, which the probes will show, and no failure of the step.
const comebackLimit = 90 * time.Second

func (c *Cluster) powerOn(ctx context.Context, m *Machine) error {
	before := m.Log.process().asked
	starting, cancel := toCompletion(ctx)
	defer cancel()
	if err := m.docker.ContainerStart(starting, m.Container, container.StartOptions{}); err != nil {
		return machineError("cannot start %s: %w", m.Name, err)
	}
	if err := c.followLog(ctx, m); err != nil {
		return machineError("cannot read the log of %s: %w", m.Name, err)
	}
	// No command may run before this: on cgroup v2 it would keep k3d's fix from emptying the root cgroup.
	if m.Role != Host {
		if err := m.awaitStart(ctx, before); err != nil {
			return err
		}
	}
	m.stopped.Store(false)
	m.dead.Store(false)
	m.up.Store(true)
	return nil
}

// awaitStart waits until the supervisor has started k3s again.
func (m *Machine) awaitStart(ctx context.Context, before int) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := poll.Until(ctx, comebackLimit, func() error {
		if m.Log.process().asked > before {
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

// Stop cuts a machine's power. Its Node stays. A dead one is no longer expected to work.
func (c *Cluster) Stop(ctx context.Context, m *Machine, dead bool) error {
	m.stopped.Store(true)
	m.dead.Store(dead || m.Dead())
	return m.powerOff(ctx, 0)
}

// Reboot restarts a machine's container, or starts a stopped one.
func (c *Cluster) Reboot(ctx context.Context, m *Machine) error {
	grace := 10 * time.Second
	if m.Role == Host {
		grace = 0 // A shell as the first process ignores the request to stop.
	}
	if err := m.powerOff(ctx, grace); err != nil {
		return err
	}
	if err := c.powerOn(ctx, m); err != nil || m.Role == Host {
		return err
	}
	if m.Role == Server {
		if err := c.API().findPort(ctx); err != nil {
			return err
		}
	}
	return c.awaitComeback(ctx, m)
}

// RestartK3s restarts only the k3s process, as systemctl does.
func (c *Cluster) RestartK3s(ctx context.Context, m *Machine) error {
	if !m.Up() {
		return fmt.Errorf("%s is not running", m.Name)
	}
	before := m.Log.process().asked
	if err := m.docker.ContainerKill(ctx, m.Container, "USR1"); err != nil {
		return m.execError(ctx, err)
	}
	if err := m.awaitStart(ctx, before); err != nil {
		return err
	}
	return c.awaitComeback(ctx, m)
}

func (c *Cluster) awaitComeback(ctx context.Context, m *Machine) error {
	return c.awaitResult(ctx, m, func(ctx context.Context) error {
		if m.Role == Server {
			if err := c.API().awaitReady(ctx, comebackLimit); err != nil || !m.RunsKubelet() {
				return err
			}
		}
		_, err := m.Exec(ctx, nil, Script("until wget -qO- http://127.0.0.1:10248/healthz 2>/dev/null; do sleep 0.2; done")...)
		return err
	})
}

// awaitResult waits for a node until it dies, its server dies, or time is up.
func (c *Cluster) awaitResult(ctx context.Context, m *Machine, wait func(context.Context) error) error {
	waiting, cancel := context.WithTimeout(ctx, comebackLimit)
	defer cancel()
	waiting, cancel = untilDeath(waiting, (*Machine).crashed, m, c.server())
	defer cancel()
	if failure, ok := errors.AsType[MachineError](wait(waiting)); ok {
		return failure
	}
	return context.Cause(ctx)
}

// AddAgent joins a new agent, in place of any machine of that name.
func (c *Cluster) AddAgent(ctx context.Context, agent scenario.AddAgent) error {
	m := c.newAgent(scenario.Target(agent.Name), agent.Version, agent.Config)
	if err := c.createNode(ctx, m); err != nil {
		return err
	}
	return c.awaitResult(ctx, m, func(ctx context.Context) error { return c.awaitRegistration(ctx, m, comebackLimit) })
}

// Replace deletes an agent's machine and Node, and joins a new one with its name and configuration.
func (c *Cluster) Replace(ctx context.Context, old *Machine, version scenario.Version) error {
	if err := old.remove(ctx); err != nil {
		return err
	}
	// k3s puts a finalizer on Nodes, so the old one may linger and pass for the new one.
	if _, err := c.Kubectl(ctx, nil, "delete", "node", string(old.Name), "--ignore-not-found"); err != nil {
		return err
	}
	// Until k3s has dropped the old machine's password, it refuses the new one, which then tries again.
	return c.AddAgent(ctx, scenario.AddAgent{Name: scenario.Name(old.Name), Version: version, Config: old.config.Load().keys})
}

// Rebuild replaces every node with a new machine, on changed ranges. Side hosts stay.
func (c *Cluster) Rebuild(ctx context.Context, network scenario.Network) error {
	standIns := c.takeStandIns()
	var nodes []*Machine
	for _, old := range c.Machines() {
		if old.Role == Host {
			continue
		}
		if err := old.remove(ctx); err != nil {
			return err
		}
		config := old.config.Load()
		if old.Role == Server {
			nodes = append(nodes, c.newServer(config.with(network, nil, nil).network, config.keys))
		} else if !old.Stopped() {
			nodes = append(nodes, c.newAgent(old.Name, old.version, config.keys))
		}
	}
	if err := c.boot(ctx, nodes); err != nil {
		return err
	}
	return c.register(ctx, standIns)
}

func (m *Machine) remove(ctx context.Context) error {
	m.up.Store(false)
	if err := engine.RemoveContainer(ctx, m.docker, m.Container); err != nil {
		return machineError("cannot remove %s: %w", m.Name, err)
	}
	return nil
}
