package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// AddAgent joins a new agent. A host node installs k3s by the script.
func (c *Cluster) AddAgent(ctx context.Context, agent scenario.AddAgent, script string) error {
	config := c.agentConfig().with(scenario.Network{}, agent.Config, nil)
	return c.join(ctx, c.newNode(scenario.Target(agent.Name), Agent, agent.Version, config), script)
}

// asOperator runs the script $1 with what the runbook asks the operator for: the flags of the node's peers, and their release.
const asOperator = `export INSTALL_K3S_VERSION="$(readlink ` + hostReleases + `first)"
tail -z -n +2 /run/k3repro/arguments | xargs -0 sh -ec "$1" sh`

// join boots a new node, which finds the cluster through a server that answers.
func (c *Cluster) join(ctx context.Context, m *Machine, script string) error {
	server := c.AnsweringServer()
	m.joinsByScript = m.HasSystemd()
	if err := c.createNode(ctx, m, server); err != nil {
		return err
	}
	wait := c.awaitServing
	if m.Role == Agent {
		wait = func(ctx context.Context, m *Machine) error { return c.awaitRegistration(ctx, m, comebackLimit) }
	}
	if !m.joinsByScript {
		return c.awaitResult(ctx, m, wait)
	}
	variables := fmt.Sprintf("export K3S_URL=%s K3S_TOKEN=%s\n", server.url(), c.token)
	_, err := c.startByCommand(ctx, m, Script(variables+asOperator, script), wait)
	return err
}

// Replace deletes a node's machine and Node, and joins a new one with its name and configuration.
// A host node shuts down by the first script, and the new one installs k3s by the second.
func (c *Cluster) Replace(ctx context.Context, old *Machine, version scenario.Version, shutDown, install string) error {
	if !slices.ContainsFunc(c.Servers(), func(server *Machine) bool { return server != old && server.Up() }) {
		return fmt.Errorf("no server is running that a new %s could join", old.Name)
	}
	if err := c.shutDown(ctx, old, shutDown, 0); err != nil {
		return err
	}
	if err := old.remove(ctx); err != nil {
		return err
	}
	// k3s puts a finalizer on Nodes, so the old one may linger and pass for the new one. With a server's goes its etcd member.
	if _, err := c.Kubectl(ctx, nil, "delete", "node", string(old.Name), "--ignore-not-found"); err != nil {
		return err
	}
	// Until k3s has dropped the old machine's password, it refuses the new one, which then tries again.
	return c.join(ctx, c.newNode(old.Name, old.Role, version, old.config.Load()), install)
}

// Rebuild replaces every running node with a new machine, on changed ranges. Side hosts stay.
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
			config = config.with(network, nil, nil)
		}
		// The new cluster has all its servers, whatever became of the old ones.
		if old.Role == Server || !old.Stopped() {
			nodes = append(nodes, c.newNode(old.Name, old.Role, old.version, config))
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
