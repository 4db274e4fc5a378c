package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/k3repro/k3repro/internal/lab/poll"
)

// The kernel ends a container's first process with these statuses when it asks for a reboot or for the power to go.
const (
	statusReboot   = 128 + 1
	statusPowerOff = 128 + 2
)

// scheduledRebootLimit allows for `shutdown -r +1`, which is that command's default.
const scheduledRebootLimit = time.Minute + comebackLimit

// actAsFirmware carries out a reboot or a poweroff that a host node has begun by itself during this boot.
func (c *Cluster) actAsFirmware(ctx context.Context, m *Machine, boot int32) {
	byItself := func() bool { return m.HasSystemd() && m.Up() && m.boots.Load() == boot }
	if !byItself() {
		return
	}
	ended, failed := m.docker.ContainerWait(ctx, m.Container, container.WaitConditionNotRunning)
	select {
	case <-failed:
	case end := <-ended:
		if !byItself() || end.StatusCode != statusReboot && end.StatusCode != statusPowerOff {
			return
		}
		m.up.Store(false)
		m.Log.poweredOff()
		m.rebooted.Store(end.StatusCode == statusReboot)
		if end.StatusCode == statusPowerOff || c.powerOn(ctx, m) != nil {
			m.stopped.Store(true)
		}
	}
}

// AwaitReboot waits for a host node that a command has told to reboot or to power off. It returns at once for any other machine.
func (c *Cluster) AwaitReboot(ctx context.Context, m *Machine) error {
	if !m.HasSystemd() {
		return nil
	}
	const staysUp = `[ ! -e /run/systemd/shutdown/scheduled ] && state=$(systemctl show -P SystemState) && [ "$state" != stopping ]`
	// A node that does not come back is a result, which the probes will show.
	_ = poll.Until(ctx, scheduledRebootLimit, func(ctx context.Context) error {
		switch {
		case m.Stopped():
			return nil
		case !m.Up():
			return errors.New("it is rebooting")
		}
		_, err := m.Exec(ctx, nil, Script(staysUp)...)
		return err
	})
	if m.rebooted.Swap(false) && m.Up() {
		return c.awaitComeback(ctx, m)
	}
	return context.Cause(ctx)
}
