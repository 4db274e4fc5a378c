// Package cluster creates and changes one k3d cluster and its side hosts. It
// never reads or writes the user's kubeconfig.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// bootLimit is far above a normal boot. A node that dies is noticed at once.
const bootLimit = 3 * time.Minute

// MachineError is a failure of the machine or the engine, not of a scenario.
type MachineError struct{ Cause error }

func (e MachineError) Error() string { return e.Cause.Error() }
func (e MachineError) Unwrap() error { return e.Cause }

func machineError(format string, args ...any) error {
	return MachineError{fmt.Errorf(format, args...)}
}

// Options describe the cluster to create.
type Options struct {
	Engine *engine.Engine
	Images *images.Set
	// Archive holds the images that each node imports.
	Archive *images.Archive
	Spec    scenario.Cluster
	// ExactVersions forbids using the user's image in place of another version.
	ExactVersions bool
	// Avoid are the ranges that the cluster's Docker network must stay out of.
	Avoid []netip.Prefix
	// Keep protects the cluster from the automatic cleanup of later runs.
	Keep bool
	// Trial names the scenario and the fix in the list of kept clusters.
	Trial string
}

// Cluster is a set of servers, agents and side hosts on one Docker network. Only one goroutine may change it. Others may read
// it at the same time.
type Cluster struct {
	Name string

	options Options
	token   string
	subnet  netip.Prefix
	// membersReset is set once etcd has been reset. Stopped servers then no longer count towards its quorum.
	membersReset bool
	// clearsTmp is set by ClearTmpFromNowOn.
	clearsTmp atomic.Bool
	// lifetime cancels the goroutines that follow logs, watch servers and renew leases.
	lifetime context.Context //nolint:containedctx // They outlast the calls that start them.
	end      context.CancelFunc
	workers  sync.WaitGroup

	mu       sync.Mutex
	machines []*Machine
	// replaced holds the machines that were replaced, for their logs.
	replaced    []*Machine
	lastAddress netip.Addr
	controller  *Controller
	api         *API
	standIns    []standIn
	images      []result.Image
}

// New only picks a name. Start creates the cluster, and Delete removes whatever was created.
func New(options Options) *Cluster {
	lifetime, end := context.WithCancel(context.Background())
	return &Cluster{
		Name:     "k3repro-" + strings.ToLower(rand.Text()[:8]),
		options:  options,
		token:    rand.Text(),
		lifetime: lifetime,
		end:      end,
	}
}

// Start boots the servers and the agents, and returns when all have registered.
func (c *Cluster) Start(ctx context.Context) error {
	poll.Announce(ctx, "Docker to create the nodes")
	if err := c.createNetwork(ctx); err != nil {
		return machineError("cannot create the cluster's network: %w", err)
	}
	spec := c.options.Spec
	var nodes []*Machine
	for _, name := range spec.ServerNames() {
		nodes = append(nodes, c.newNode(name, Server, "", nodeConfig{}.with(spec.Network, spec.ServerConfig, nil)))
	}
	for _, name := range spec.AgentNames() {
		nodes = append(nodes, c.newNode(name, Agent, "", c.agentConfig()))
	}
	c.workers.Go(c.renewLeases)
	if spec.ServerCount() > 1 {
		c.workers.Go(func() { c.watchServers(c.lifetime) })
	}
	var starts errgroup.Group
	starts.Go(func() error { return c.startOutside(ctx) })
	starts.Go(func() error { return c.boot(ctx, nodes) })
	err := starts.Wait()
	for _, node := range nodes {
		node.bootLogSize = len(node.Log.Text())
	}
	return err
}

// boot starts the first server together with the agents, which wait for it by themselves.
// The other servers follow one at a time, since k3s exits if the server that it is to join does not answer.
func (c *Cluster) boot(ctx context.Context, nodes []*Machine) error {
	first := nodes[0]
	joinsLater := func(node *Machine) bool { return node.Role == Server && node != first }
	var starts errgroup.Group
	for _, node := range nodes {
		if !joinsLater(node) {
			starts.Go(func() error { return c.createNode(ctx, node, first) })
		}
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	ctx, cancel := untilDeath(ctx, (*Machine).FailedToBoot, nodes...)
	defer cancel()
	err := c.connectAPI(ctx, first)
	for _, node := range nodes {
		if err == nil && joinsLater(node) {
			if err = c.createNode(ctx, node, first); err == nil {
				err = c.API().awaitReady(ctx, node, bootLimit)
			}
		}
	}
	for _, node := range nodes {
		if err == nil && node.RunsKubelet() {
			err = c.awaitRegistration(ctx, node, bootLimit)
		}
	}
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return cmp.Or(refusedSettings(nodes...), err)
}

// AwaitFlannel waits briefly for flannel to write subnet.env on each node. A pod that is created earlier would be delayed by
// the kubelet's back-off. If a node takes longer, the probes report it.
func (c *Cluster) AwaitFlannel(ctx context.Context) {
	poll.Announce(ctx, "flannel")
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	var waits sync.WaitGroup
	for _, node := range c.LiveNodes() {
		if node.RunsKubelet() {
			waits.Go(func() {
				_, _ = node.Exec(ctx, nil, Script("until [ -f "+k3s.SubnetEnvFile+" ]; do sleep 0.1; done")...)
			})
		}
	}
	waits.Wait()
}

// uninterruptible returns a context for requests that must not be cancelled. A cancelled request could still create something
// after the cleanup has run.
func uninterruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
}

// Keep detaches from the cluster and leaves it running.
func (c *Cluster) Keep(ctx context.Context) error {
	c.detach()
	return c.handOverLeases(ctx)
}

func (c *Cluster) detach() {
	c.end()
	c.workers.Wait()
}

// Delete removes the cluster, also when ctx has ended.
func (c *Cluster) Delete(ctx context.Context) error {
	c.detach()
	ctx, cancel := uninterruptible(ctx)
	defer cancel()
	return c.options.Engine.Remove(ctx, c.Name)
}

// Machines returns the nodes and side hosts in the order of their creation, including stopped ones.
func (c *Cluster) Machines() []*Machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.machines)
}

// LiveNodes are the real nodes that are not declared dead.
func (c *Cluster) LiveNodes() []*Machine {
	return lists.Filter(c.Machines(), func(m *Machine) bool { return m.Role != SideHost && !m.Dead() })
}

// Replaced returns the machines that were replaced, oldest first.
func (c *Cluster) Replaced() []*Machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.replaced)
}

// Machine finds a node or side host by name.
func (c *Cluster) Machine(name scenario.Target) (*Machine, error) {
	for _, m := range c.Machines() {
		if m.Name == name {
			return m, nil
		}
	}
	return nil, fmt.Errorf("the cluster has no machine %s", name)
}

// Select resolves names and groups. A group leaves stopped nodes out, and has the servers first.
func (c *Cluster) Select(targets scenario.Targets) ([]*Machine, error) {
	groups := map[scenario.Target][]Role{
		scenario.Servers: {Server}, scenario.Agents: {Agent}, scenario.AllNodes: {Server, Agent},
	}
	var selected []*Machine
	for _, target := range targets {
		roles, isGroup := groups[target]
		if !isGroup {
			m, err := c.Machine(target)
			if err != nil {
				return nil, err
			}
			selected = append(selected, m)
		}
		for _, role := range roles {
			selected = append(selected, lists.Filter(c.Machines(), func(m *Machine) bool { return m.Role == role && !m.Stopped() })...)
		}
	}
	return selected, nil
}

// Expand puts machines' addresses into a step's text.
func (c *Cluster) Expand(text string) (string, error) {
	var errs []error
	expanded := scenario.ExpandAddresses(text, func(name scenario.Target) string {
		m, err := c.Machine(name)
		switch {
		case err == nil:
			return m.Address.String()
		case name == scenario.Outside:
			return c.OutsideAddress().String()
		case name == scenario.Operator:
			return gatewayOf(c.subnet).String()
		case name == scenario.NodeNetwork:
			return c.subnet.String()
		case name == scenario.PodNetwork:
			return c.podNetwork()
		}
		errs = append(errs, err)
		return ""
	})
	return expanded, errors.Join(errs...)
}

// ExpandAll expands each word of a command.
func (c *Cluster) ExpandAll(words []string) (expanded []string, err error) {
	expanded = make([]string, len(words))
	for i, word := range words {
		if expanded[i], err = c.Expand(word); err != nil {
			return nil, err
		}
	}
	return expanded, nil
}

// Images returns the images that the cluster has run.
func (c *Cluster) Images() []result.Image {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.images)
}

func (c *Cluster) noteImage(role, ref string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if image := (result.Image{Role: role, Ref: ref}); !slices.Contains(c.images, image) {
		c.images = append(c.images, image)
	}
}

// add gives a machine the next free address. If another machine had its name, it takes over that one's place and address.
func (c *Cluster) add(m *Machine) *Machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	m.docker = c.options.Engine.Docker
	m.Container = "k3d-" + c.Name + "-" + string(m.Name)
	m.Log = &Log{onFetch: func(release string) { c.workers.Go(func() { c.serveRelease(c.lifetime, m, release) }) }}
	m.kind = cmp.Or[nodeKind](m.kind, plainNode{})
	if i := slices.IndexFunc(c.machines, func(old *Machine) bool { return old.Name == m.Name }); i >= 0 {
		m.Address = c.machines[i].Address
		c.replaced = append(c.replaced, c.machines[i])
		c.machines[i] = m
		return m
	}
	c.lastAddress = c.lastAddress.Next()
	m.Address = c.lastAddress
	c.machines = append(c.machines, m)
	return m
}
