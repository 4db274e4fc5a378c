package replicate

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var noSubnetEnv = scenario.Symptom{
	Event: &scenario.EventSymptom{Node: lateAgent, Contains: "open " + k3s.SubnetEnvFile + ": no such file"},
}

func (b *builder) begin() (*nodePlan, error) {
	b.scenario = &scenario.Scenario{}
	b.copyCluster()
	c, err := b.planNodes()
	if err == nil && c.tightest().Capacity() == 0 {
		err = fmt.Errorf("the service range leaves no subnet in the pod range %s, so not even a server can start", c.tightest().Range)
	}
	return c, err
}

// realAtBoot counts the servers and one agent, which is enough for traffic between nodes.
func (c *nodePlan) realAtBoot() int { return c.servers + 1 }

func (c *nodePlan) tightest() capacity.Pool {
	return slices.MinFunc(c.pools, func(a, b capacity.Pool) int { return c.freeIn(a) - c.freeIn(b) })
}

func (b *builder) buildExhausted(f detector.Finding) error {
	if f.Detector != exhaustion || !isError(f) {
		b.differ("The source does not prove that its pod range is used up. The replica assumes so.")
	}
	if !showsCluster(b.ev) && b.options.Nodes == 0 {
		return b.buildFrom(fullRange, f)
	}
	b.reproduced = []detector.Finding{f}
	c, err := b.begin()
	if err != nil {
		return err
	}
	unseen := max(0, c.free(c.pools))
	c.chooseRealNodes(max(1, min(c.realAtBoot(), c.tightest().Capacity(), countFunc(c.holders, plannedNode.alive)+unseen)))
	c.waiting = append(c.waiting, c.dropOverflow()...)
	if free := c.free(c.pools); free > MostNodes {
		return fmt.Errorf("filling %s would take %d nodes, and the most is %d; is that the pod range?", c.tightest().Range, free, MostNodes)
	} else if free > 0 {
		b.assume("Live nodes hold the %s whose holders were not seen.", say.Count(max(free, unseen), "subnet"))
		c.holders = append(c.holders, make([]plannedNode, free)...)
	}
	if len(c.waiting) == 0 {
		c.waiting = make([]plannedNode, max(1, len(f.Nodes())))
		b.assume("The nodes without a subnet were not counted. The replica has %d.", len(c.waiting))
	}
	return b.finishCapacity(c)
}

// buildRehearsal copies a cluster with no fault to add.
func (b *builder) buildRehearsal() error {
	c, err := b.begin()
	if err != nil {
		return err
	}
	// In a healthy cluster, a node without a subnet has just joined, or its network plugin needs none.
	c.holders, c.waiting = append(c.holders, c.waiting...), nil
	booted := c.realAtBoot()
	if len(b.ev.Nodes) > 0 {
		booted = max(1, min(booted, countFunc(c.holders, plannedNode.alive)))
	}
	c.chooseRealNodes(min(booted, c.tightest().Capacity()))
	c.dropOverflow()
	return b.finishCapacity(c)
}

func (b *builder) noteCount(total int) {
	if seen := len(b.ev.Nodes); seen > 0 && seen != total {
		b.differ("The source shows %s, and the replica has %d.", say.Count(seen, "node"), total)
	}
}

func (b *builder) finishCapacity(c *nodePlan) error {
	b.noteCount(c.total())
	copied := c.total()
	if target := b.options.Nodes; target > 0 {
		if target < copied {
			return fmt.Errorf("--nodes %d is fewer than the %d that the cluster has", target, copied)
		}
		c.grow(target)
	}
	if err := b.copyNodes(c); err != nil {
		return err
	}
	s, pool := b.scenario, c.tightest()
	subject := "A copy of " + say.Count(copied, "node")
	if c.total() > copied {
		subject += fmt.Sprintf(", grown to %d", c.total())
	}
	subject += fmt.Sprintf(": %s holds %s", pool.Range, say.Count(pool.Capacity(), "subnet"))

	newcomers := make([]plannedNode, c.newcomers)
	if len(c.waiting) == 0 {
		s.Summary = fmt.Sprintf("%s, with %d free.", subject, c.free(c.pools))
		s.Break = join(newcomerGroups, newcomers)
	} else {
		s.Summary = fmt.Sprintf("%s, which leaves %d without one.", subject, len(c.waiting))
		s.Break = append(register(newcomerGroups, newcomers), join(waitingGroups, c.waiting)...)
		s.Expect = expectExhaustion(c, s.Break[len(s.Break)-1])
	}
	s.Description = "Nodes made by registerNodes are Node objects with no kubelet, which the real\n" +
		"allocator treats like any other. The rest are real.\n"
	s.Fixes = slices.Concat(b.widenFixes(c), deleteDeadFixes(c), b.rebuildFixes(c))
	return nil
}

func expectExhaustion(c *nodePlan, last scenario.Step) scenario.Expect {
	refused := &scenario.EventSymptom{Node: lateAgent, Reason: "CIDRNotAvailable"}
	expect := scenario.Expect{
		Symptoms: []scenario.Symptom{{Event: refused}},
		Cause:    exhaustion,
		Findings: []scenario.ExpectedFinding{{Cause: exhaustion, Reason: string(fullRange.reason)}},
		Effects:  []scenario.DetectorID{unassigned},
		Mentions: []string{strconv.Itoa(c.tightest().Capacity()), fmt.Sprintf("%d of %d", len(c.waiting), c.total())},
	}
	if last.AddAgent == nil {
		refused.Node = scenario.Target(last.RegisterNodes.Prefix + "-0")
	} else {
		expect.Symptoms, expect.Effects = append(expect.Symptoms, noSubnetEnv), append(expect.Effects, subnetEnvLost)
	}
	return expect
}

// buildAllocationOff starts a healthy cluster, turns allocation off, and then joins a node.
func (b *builder) buildAllocationOff(f detector.Finding) error {
	if b.options.Nodes > 0 {
		return errCannotGrow
	}
	c, err := b.begin()
	if err != nil {
		return err
	}
	if c.tightest().Capacity() < 2 {
		return fmt.Errorf("the pod range %s has no room for a second node", c.tightest().Range)
	}
	b.reproduced = []detector.Finding{f}
	c.holders, c.waiting = nil, nil
	c.chooseRealNodes(min(c.realAtBoot(), c.tightest().Capacity()-1))
	if err := b.copyNodes(c); err != nil {
		return err
	}
	if !capacity.RangesOf(b.ev).AllocationOff {
		b.differ("No node of the source has a podCIDR. " +
			"The replica assumes that allocation is off, not that the controller manager is down.")
	}
	b.differ("Only the replica's last node lacks a podCIDR, and the source's other nodes are not copied.")
	allocate := func(on string) []scenario.Step {
		set := scenario.Config{"kube-controller-manager-arg": {"allocate-node-cidrs=" + on}}
		return []scenario.Step{configureServers(scenario.Network{}, set), restart(scenario.Servers)}
	}
	s := b.scenario
	s.Summary = "A node joins while the controller manager allocates no podCIDRs."
	s.Break = append(allocate("false"), scenario.Step{AddAgent: &scenario.AddAgent{Name: lateAgent}})
	s.Expect = scenario.Expect{Symptoms: []scenario.Symptom{noSubnetEnv}, Cause: unassigned, Effects: []scenario.DetectorID{subnetEnvLost}}
	s.Fixes = []scenario.Fix{
		{Name: "turn-allocation-on", Summary: "Let the controller manager allocate podCIDRs.", Steps: allocate("true")},
	}
	return nil
}
