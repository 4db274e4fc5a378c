package replicate

import (
	"fmt"
	"slices"
	"time"

	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// groupLimit is the most that one registerNodes step takes.
	groupLimit = 5000
	// manyNodes is where the controller manager's 20 requests a second begin to dominate a run.
	manyNodes = 50
	// lateAgent is the real node that joins last.
	lateAgent = "late"
)

// group is the stand-ins of one condition, under one prefix.
type group struct {
	condition       condition
	prefix, comment string
}

var (
	holderGroups = []group{
		{dead, "dead", "NotReady, and holding a subnet."},
		{kept, "kept", "NotReady and holding a subnet, but no fix deletes them: servers, nodes with local volumes, kubelets that still report."},
		{alive, "worker", "Live, and holding a subnet."},
	}
	waitingGroups = []group{
		{dead, "dead-waiting", "Dead, and never given a subnet."},
		{kept, "kept-waiting", "Dead and never given a subnet, but no fix deletes them: servers, or nodes with local volumes."},
		{alive, "waiting", "Live, and left without a subnet."},
	}
	newcomerGroups = []group{{alive, "new", "The growth."}}
)

func (b *builder) register(groups []group, members []member) []scenario.Step {
	var steps []scenario.Step
	for _, g := range groups {
		own := slices.DeleteFunc(slices.Clone(members), func(m member) bool { return m.condition != g.condition })
		slices.SortStableFunc(own, bySubnet)
		prefix := scenario.Name(g.prefix)
		b.comments[prefix] = g.comment
		for part := range slices.Chunk(own, groupLimit) {
			step := &scenario.RegisterNodes{Prefix: prefix, Count: len(part), Live: g.condition == alive, DeadFor: shortestDeath(part)}
			for _, m := range part {
				if !m.asks() {
					step.PodCIDRs = append(step.PodCIDRs, joinCIDRs(m.subnets))
				}
			}
			steps = append(steps, scenario.Step{RegisterNodes: step})
			prefix += "-more"
		}
	}
	return steps
}

// bySubnet puts last the nodes that ask the allocator, as registerNodes expects.
func bySubnet(a, b member) int {
	if a.asks() || b.asks() {
		return len(b.subnets) - len(a.subnets)
	}
	return a.subnets[0].Compare(b.subnets[0])
}

func shortestDeath(members []member) time.Duration {
	shortest := members[0].deadFor
	for _, m := range members {
		shortest = min(shortest, m.deadFor)
	}
	return shortest.Truncate(time.Minute)
}

// join adds nodes of which the last live one is real, so that the symptoms and the cure are too.
func (b *builder) join(groups []group, members []member) []scenario.Step {
	at := slices.IndexFunc(members, member.alive)
	if at < 0 {
		return b.register(groups, members)
	}
	return append(b.register(groups, slices.Delete(slices.Clone(members), at, at+1)), scenario.Step{AddAgent: &scenario.AddAgent{Name: lateAgent}})
}

// copyNodes sets the ranges and the real nodes, and registers the holders before any other setup.
func (b *builder) copyNodes(c *census) error {
	if c.total() > MostNodes {
		return fmt.Errorf("the replica would need %d nodes, and the most is %d", c.total(), MostNodes)
	}
	s := b.scenario
	b.copied = c.network
	s.Cluster.ClusterCIDR, s.Cluster.ServiceCIDR = joinCIDRs(poolRanges(c.pools)), joinCIDRs(c.services)
	s.Cluster.Network = withMasks(s.Cluster.Network, c.bootPools)
	if s.Cluster.Agents = c.real - c.servers; c.servers > 1 {
		s.Cluster.Servers = c.servers
	}
	if c.total() > manyNodes {
		s.Cluster.ServerConfig = addConfig(s.Cluster.ServerConfig, "kube-controller-manager-arg", "kube-api-qps=500", "kube-api-burst=1000")
		b.differ("The replica's controller manager may make 500 requests a second, not 20, so it hands out subnets sooner.")
	}
	if thousands := c.total() / 1000; thousands > 0 {
		s.Deadline = max(s.Deadline, time.Duration(1+thousands)*time.Minute)
	}
	var steps []scenario.Step
	if now := withMasks(scenario.Network{}, c.pools); now != withMasks(scenario.Network{}, c.bootPools) {
		b.assume("Most nodes hold subnets of another size than the node mask, so the replica starts with that size and then changes the mask.")
		steps = []scenario.Step{configureServers(now), restart(scenario.Servers)}
	}
	s.Setup = slices.Concat(steps, b.register(holderGroups, c.holders), s.Setup)
	return nil
}

func configureServers(network scenario.Network) scenario.Step {
	return scenario.Step{Configure: &scenario.Configure{Node: scenario.Targets{scenario.Servers}, Network: network}}
}

func restart(target scenario.Target) scenario.Step {
	return scenario.Step{RestartK3s: scenario.Targets{target}}
}
