package replicate

import (
	"fmt"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// groupLimit is the largest count of one registerNodes step.
	groupLimit = 5000
	// Above manyNodes, the controller manager's limit of 20 requests a second slows a run.
	manyNodes = 50
	// lateAgent is the real node that joins last.
	lateAgent = "late"
)

// group names the stand-ins that are in one condition.
type group struct {
	condition condition
	prefix    scenario.Name
}

var (
	holderGroups   = []group{{dead, "dead"}, {protected, "kept"}, {alive, "worker"}}
	waitingGroups  = []group{{dead, "dead-waiting"}, {protected, "kept-waiting"}, {alive, "waiting"}}
	newcomerGroups = []group{{alive, "new"}}
)

var groupComments = map[string]string{
	"dead":         "NotReady, and holding a subnet.",
	"kept":         "NotReady and holding a subnet, but no fix deletes them: servers, nodes with local volumes, kubelets that still report.",
	"worker":       "Live, and holding a subnet.",
	"dead-waiting": "Dead, and never given a subnet.",
	"kept-waiting": "Dead and never given a subnet, but no fix deletes them: servers, or nodes with local volumes.",
	"waiting":      "Live, and left without a subnet.",
	"new":          "The nodes that --nodes adds.",
}

func register(groups []group, nodes []plannedNode) []scenario.Step {
	var steps []scenario.Step
	for _, g := range groups {
		own := lists.Filter(nodes, func(m plannedNode) bool { return m.condition == g.condition })
		slices.SortStableFunc(own, bySubnet)
		prefix := g.prefix
		for part := range slices.Chunk(own, groupLimit) {
			deadFor := slices.Min(lists.Map(part, func(m plannedNode) time.Duration { return m.deadFor })).Truncate(time.Minute)
			step := &scenario.RegisterNodes{Prefix: prefix, Count: len(part), Live: g.condition == alive, DeadFor: deadFor}
			for _, m := range part {
				if !m.needsSubnet() {
					step.PodCIDRs = append(step.PodCIDRs, joinCIDRs(m.subnets))
				}
			}
			steps = append(steps, scenario.Step{RegisterNodes: step})
			prefix += "-more"
		}
	}
	return steps
}

// bySubnet sorts the nodes that need a subnet last, as registerNodes expects.
func bySubnet(a, b plannedNode) int {
	if a.needsSubnet() || b.needsSubnet() {
		return len(b.subnets) - len(a.subnets)
	}
	return a.subnets[0].Compare(b.subnets[0])
}

// join adds nodes. The last live one is a real agent, so that the symptoms and the recovery are real.
func join(groups []group, nodes []plannedNode) []scenario.Step {
	at := slices.IndexFunc(nodes, plannedNode.alive)
	if at < 0 {
		return register(groups, nodes)
	}
	standIns := register(groups, slices.Delete(slices.Clone(nodes), at, at+1))
	return append(standIns, scenario.Step{AddAgent: &scenario.AddAgent{Name: lateAgent}})
}

// copyNodes sets the ranges and the real nodes, and registers the stand-ins that hold subnets before any other setup.
func (b *builder) copyNodes(p *nodePlan) error {
	if p.total() > MostNodes {
		return fmt.Errorf("the replica would need %d nodes, and the most is %d", p.total(), MostNodes)
	}
	s := b.scenario
	b.copied = p.network
	s.Cluster.ClusterCIDR, s.Cluster.ServiceCIDR = podCIDRs(p.pools), joinCIDRs(p.services)
	s.Cluster.Network = withMasks(s.Cluster.Network, p.bootPools)
	s.Cluster.Agents = p.real - p.servers
	if p.servers > 1 {
		s.Cluster.Servers = p.servers
	}
	if p.total() > manyNodes {
		addConfig(&s.Cluster.ServerConfig, "kube-controller-manager-arg", "kube-api-qps=500", "kube-api-burst=1000")
		b.differ("The replica's controller manager may make 500 requests a second, not 20, so it hands out subnets sooner.")
	}
	if thousands := p.total() / 1000; thousands > 0 {
		s.Deadline = max(s.Deadline, time.Duration(1+thousands)*time.Minute)
	}
	var steps []scenario.Step
	if now := withMasks(scenario.Network{}, p.pools); now != withMasks(scenario.Network{}, p.bootPools) {
		b.assume("Most nodes hold subnets of another size than the node mask. " +
			"The replica starts with that size, and then changes the mask.")
		steps = []scenario.Step{configureServers(now, nil), restart(scenario.Servers)}
	}
	s.Setup = slices.Concat(steps, register(holderGroups, p.holders), s.Setup)
	return nil
}

func configureServers(network scenario.Network, set scenario.Config) scenario.Step {
	return scenario.Step{Configure: &scenario.Configure{Node: scenario.Targets{scenario.Servers}, Network: network, Set: set}}
}

func restart(target scenario.Target) scenario.Step {
	return scenario.Step{RestartK3s: scenario.Targets{target}}
}
