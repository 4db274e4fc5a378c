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

// planEmptyScenario starts a scenario with the source's settings and no steps, and plans its nodes.
func (b *builder) planEmptyScenario() (*nodePlan, error) {
	b.scenario = &scenario.Scenario{}
	b.copyCluster()
	p, err := b.planNodes()
	if err == nil && p.tightest().Capacity() == 0 {
		err = fmt.Errorf("the service range leaves no subnet in the pod range %s, so not even a server can start", p.tightest().Range)
	}
	return p, err
}

// realAtBoot counts the servers and one agent, which is enough for traffic between nodes.
func (p *nodePlan) realAtBoot() int { return p.servers + 1 }

func (p *nodePlan) tightest() capacity.Pool {
	return slices.MinFunc(p.pools, func(a, b capacity.Pool) int { return p.freeIn(a) - p.freeIn(b) })
}

func (b *builder) buildExhausted(f detector.Finding) error {
	if f.Detector != exhaustion || !isError(f) {
		b.differ("The source does not prove that its pod range is used up. The replica assumes so.")
	}
	if !showsCluster(b.ev) && b.options.Nodes == 0 {
		return b.buildFrom(fullRange, f)
	}
	b.reproduced = []detector.Finding{f}
	p, err := b.planEmptyScenario()
	if err != nil {
		return err
	}
	unseen := max(0, p.free(p.pools))
	live := countFunc(p.holders, plannedNode.alive) + unseen
	p.chooseRealNodes(max(1, min(p.realAtBoot(), p.tightest().Capacity(), live)))
	p.waiting = append(p.waiting, p.dropOverflow()...)
	if free := p.free(p.pools); free > MostNodes {
		return fmt.Errorf("filling %s would take %d nodes, and the most is %d; is that the pod range?", p.tightest().Range, free, MostNodes)
	} else if free > 0 {
		b.assume("Live nodes hold the %s whose holders were not seen.", say.Count(max(free, unseen), "subnet"))
		p.holders = append(p.holders, make([]plannedNode, free)...)
	}
	if len(p.waiting) == 0 {
		p.waiting = make([]plannedNode, max(1, len(f.Nodes())))
		b.assume("The nodes without a subnet were not counted. The replica has %d.", len(p.waiting))
	}
	return b.finishCapacity(p)
}

// buildRehearsal copies a cluster with no fault to add.
func (b *builder) buildRehearsal() error {
	p, err := b.planEmptyScenario()
	if err != nil {
		return err
	}
	// In a healthy cluster, a node without a subnet has just joined, or its network plugin needs none.
	p.holders, p.waiting = append(p.holders, p.waiting...), nil
	booted := p.realAtBoot()
	if len(b.ev.Nodes) > 0 {
		booted = max(1, min(booted, countFunc(p.holders, plannedNode.alive)))
	}
	p.chooseRealNodes(min(booted, p.tightest().Capacity()))
	p.dropOverflow()
	return b.finishCapacity(p)
}

func (b *builder) noteCount(total int) {
	if seen := len(b.ev.Nodes); seen > 0 && seen != total {
		b.differ("The source shows %s, and the replica has %d.", say.Count(seen, "node"), total)
	}
}

func (b *builder) finishCapacity(p *nodePlan) error {
	copied := p.total()
	b.noteCount(copied)
	if target := b.options.Nodes; target > 0 {
		if target < copied {
			return fmt.Errorf("--nodes %d is fewer than the %d that the cluster has", target, copied)
		}
		p.grow(target)
	}
	if err := b.copyNodes(p); err != nil {
		return err
	}
	s, pool := b.scenario, p.tightest()
	subject := "A copy of " + say.Count(copied, "node")
	if p.total() > copied {
		subject += fmt.Sprintf(", grown to %d", p.total())
	}
	subject += fmt.Sprintf(": %s holds %s", pool.Range, say.Count(pool.Capacity(), "subnet"))

	newcomers := make([]plannedNode, p.newcomers)
	if len(p.waiting) == 0 {
		s.Summary = fmt.Sprintf("%s, with %d free.", subject, p.free(p.pools))
		s.Break = join(newcomerGroups, newcomers)
	} else {
		s.Summary = fmt.Sprintf("%s, which leaves %d without one.", subject, len(p.waiting))
		s.Break = append(register(newcomerGroups, newcomers), join(waitingGroups, p.waiting)...)
		s.Expect = expectExhaustion(p, s.Break[len(s.Break)-1])
	}
	s.Description = "Nodes made by registerNodes are Node objects with no kubelet, which the real\n" +
		"allocator treats like any other. The rest are real.\n"
	s.Fixes = slices.Concat(b.widenFixes(p), deleteDeadFixes(p), b.rebuildFixes(p))
	return nil
}

func expectExhaustion(p *nodePlan, last scenario.Step) scenario.Expect {
	refused := &scenario.EventSymptom{Node: lateAgent, Reason: "CIDRNotAvailable"}
	expect := scenario.Expect{
		Symptoms: []scenario.Symptom{{Event: refused}},
		Cause:    exhaustion,
		Findings: []scenario.ExpectedFinding{{Cause: exhaustion, Reason: string(fullRange.reason)}},
		Effects:  []scenario.DetectorID{unassigned},
		Mentions: []string{strconv.Itoa(p.tightest().Capacity()), fmt.Sprintf("%d of %d", len(p.waiting), p.total())},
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
	p, err := b.planEmptyScenario()
	if err != nil {
		return err
	}
	if p.tightest().Capacity() < 2 {
		return fmt.Errorf("the pod range %s has no room for a second node", p.tightest().Range)
	}
	b.reproduced = []detector.Finding{f}
	p.holders, p.waiting = nil, nil
	p.chooseRealNodes(min(p.realAtBoot(), p.tightest().Capacity()-1))
	if err := b.copyNodes(p); err != nil {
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
