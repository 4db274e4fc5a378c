package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/k3repro/k3repro/internal/lab/poll"
)

// comebackLimit is how long a step waits for a node. One that dies or does not
// come back is a result, which the probes will show, and no failure of the step.
const comebackLimit = 90 * time.Second

// minorityLimit takes its place while most servers are off, when a node is unlikely to come back.
const minorityLimit = 30 * time.Second

const shutdownLimit = 30 * time.Second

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
	if m.Role == Server {
		if err := c.findPort(ctx, m); err != nil {
			return err
		}
	}
	if m.awaitService != nil {
		_ = m.awaitService(ctx) // A service that does not come up is a result, which the next step or the probes will show.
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
	err := poll.Until(ctx, comebackLimit, func(ctx context.Context) error {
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
	c.leave(ctx, m)
	return m.powerOff(ctx, 0)
}

// Retire powers a node off on purpose. A host node shuts down by the script.
func (c *Cluster) Retire(ctx context.Context, m *Machine, script string) error {
	m.stopped.Store(true)
	m.dead.Store(true)
	return c.shutDown(ctx, m, script, 0)
}

// Reboot restarts a machine's container, or starts a stopped one. A host node shuts down by the script.
func (c *Cluster) Reboot(ctx context.Context, m *Machine, script string) error {
	grace := 10 * time.Second
	if m.Role == Host {
		grace = 0 // A shell as the first process ignores the request to stop.
	}
	if err := c.shutDown(ctx, m, script, grace); err != nil {
		return err
	}
	if err := c.powerOn(ctx, m); err != nil || m.Role == Host {
		return err
	}
	return c.awaitComeback(ctx, m)
}

// shutDown runs the script on a host node, and gives any other machine the grace to stop. One that hangs loses its power.
func (c *Cluster) shutDown(ctx context.Context, m *Machine, script string, grace time.Duration) error {
	c.leave(ctx, m)
	if !m.HasSystemd() || !m.up.Swap(false) {
		return m.powerOff(ctx, grace)
	}
	waiting, cancel := context.WithTimeout(ctx, shutdownLimit)
	defer cancel()
	_, err := m.Exec(Shown(waiting), nil, Script(script)...)
	ended, failed := m.docker.ContainerWait(waiting, m.Container, container.WaitConditionNotRunning)
	select {
	case <-ended: // The shutdown may have killed the script, which is no failure.
	case <-failed:
		if _, refused := errors.AsType[*ExitError](err); refused {
			m.up.Store(true)
			return err
		}
	}
	return m.powerOff(ctx, 0)
}

func (c *Cluster) awaitComeback(ctx context.Context, m *Machine) error {
	return c.awaitResult(ctx, m, c.awaitServing)
}

// awaitServing waits for a node's API server and its kubelet.
func (c *Cluster) awaitServing(ctx context.Context, m *Machine) error {
	if m.Role == Server {
		if err := c.API().awaitReady(ctx, m, comebackLimit); err != nil || !m.RunsKubelet() {
			return err
		}
	}
	_, err := m.Exec(ctx, nil, Script("until wget -qO- http://127.0.0.1:10248/healthz 2>/dev/null; do sleep 0.2; done")...)
	return err
}

// awaitResult waits for a node until it dies, the only server dies, or time is up.
func (c *Cluster) awaitResult(ctx context.Context, m *Machine, wait func(context.Context, *Machine) error) error {
	watched, limit := []*Machine{m}, comebackLimit
	servers := c.Servers()
	if len(servers) == 1 {
		watched = append(watched, servers[0])
	}
	if all := len(servers); 2*len(slices.DeleteFunc(servers, (*Machine).Stopped)) <= all && !c.membersReset {
		limit = minorityLimit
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
