package cluster

import (
	"context"
	"net/netip"
	"sync/atomic"

	"github.com/docker/docker/client"

	"github.com/k3repro/k3repro/pkg/scenario"
)

// Role is what a machine is for.
type Role string

// The roles.
const (
	Server Role = "server"
	Agent  Role = "agent"
	// SideHost is a container that runs a service and is not a Kubernetes node.
	SideHost Role = "host"
)

// Machine is one container: a node or a side host.
type Machine struct {
	Name      scenario.Target
	Role      Role
	Address   netip.Addr
	Container string
	Log       *Log
	// Service describes a side host.
	Service scenario.AddHost

	docker  client.APIClient
	kind    nodeKind
	version scenario.Version
	config  atomic.Pointer[nodeConfig]
	// joinsByScript marks a host node that boots without k3s, since a step installs it.
	joinsByScript bool
	// published is where the engine publishes a server's API.
	published atomic.Pointer[string]
	// bootLogSize is the size of the log when the cluster's first boot ended.
	bootLogSize int
	// awaitService waits until a side host's service is ready. It may be nil.
	awaitService func(context.Context) error
	// up is set while the container should be running.
	up            atomic.Bool
	stopped, dead atomic.Bool
	// rebooted is set when a host node reboots itself, and cleared when a step has waited for that.
	rebooted     atomic.Bool
	boots        atomic.Int32
	hasListedTmp atomic.Bool
}

// Up reports whether the machine has booted and is not meant to be off.
func (m *Machine) Up() bool { return m.up.Load() }

// Stopped reports whether a step cut the machine's power.
func (m *Machine) Stopped() bool { return m.stopped.Load() }

// Dead reports whether the scenario declared that the machine is gone for good.
func (m *Machine) Dead() bool { return m.dead.Load() }

// RunsKubelet is false for side hosts, and for a server with disable-agent.
func (m *Machine) RunsKubelet() bool {
	return m.Role != SideHost && m.config.Load().last("disable-agent") != "true"
}

// Boots counts how often the machine has booted.
func (m *Machine) Boots() int { return int(m.boots.Load()) }

// Starts counts the starts of k3s on a node, or the boots of a side host.
func (m *Machine) Starts() int {
	if m.Role == SideHost {
		return int(m.boots.Load())
	}
	return m.Log.process().starts
}
