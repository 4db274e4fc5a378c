package replicate

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var errCannotGrow = errors.New("--nodes needs a source that is healthy or out of subnets, and this one has another fault; " +
	"see k3repro diagnose")

const (
	// The kubelet asks for Services by spec.clusterIP from 1.31 on, and older servers refuse.
	clusterIPSelectorMinor = 31
	// widestLeak is the largest subnet whose addresses can all be leaked within a step's time limit.
	widestLeak = 22
)

// builtIn is a built-in scenario that reproduces a fault whose state cannot be copied.
type builtIn struct {
	scenario string
	detector detector.ID
	// reason is the reason of the scenario's own finding. For a finding with one of the others, the scenario's cause is a guess.
	reason detector.Reason
	others []detector.Reason
	// keepsCluster means that its versions, ranges and nodes are part of the fault.
	keepsCluster bool
	// shortestMask is the shortest node mask that its steps can run on.
	shortestMask int
	// adapt puts the source's numbers in the scenario.
	adapt func(*scenario.Scenario, *nodePlan)
}

var fullRange = builtIn{scenario: "cidr-exhaustion", detector: exhaustion, reason: "range-full"}

var builtIns = []builtIn{
	{scenario: "missing-subnet-env", detector: subnetEnvLost, reason: "file-missing", adapt: dropUnpredictableHarm},
	{scenario: "flannel-out-of-subnets", detector: "flannel-lease-exhaustion", reason: "out-of-subnets", keepsCluster: true},
	{
		scenario: "pod-ip-exhaustion", detector: "pod-ip-exhaustion", reason: "subnet-full",
		others: []detector.Reason{"subnet-nearly-full"}, adapt: mentionSubnetSize, shortestMask: widestLeak,
	},
	{scenario: "csinode-api-missing", detector: versionSkew, reason: "csinode-missing", keepsCluster: true},
	{
		scenario: versionSkew, detector: versionSkew, reason: "kubelet-newer",
		others: []detector.Reason{"selector-unknown", "server-older"},
	},
	{scenario: "cloned-node", detector: "stale-node-address", reason: "snat-rule"},
	{scenario: "cloned-node", detector: "agent-unreachable", others: []detector.Reason{"no-answer"}},
	{scenario: "agent-churn", detector: "agent-churn", reason: "rewritten", others: []detector.Reason{"replaced", "pods-replaced"}},
	{scenario: "vxlan-blocked", detector: vxlanBlocked, others: []detector.Reason{
		"drop-logged", "refusal-captured", "port-denied", "tcp-only", "port-not-opened", "no-answer", "overlay-test-fails",
	}},
}

func (t builtIn) gives(f detector.Finding) bool {
	return f.Detector == t.detector && f.Reason == t.reason && t.reason != ""
}

func builtInFor(f detector.Finding) *builtIn {
	return lists.Find(builtIns, func(t builtIn) bool {
		isOther := f.Detector == t.detector && slices.Contains(t.others, f.Reason)
		return isOther || t.gives(f)
	})
}

// buildFrom takes the fault and the fixes from a built-in scenario. It copies all of the source that does not change that fault.
func (b *builder) buildFrom(t builtIn, f detector.Finding) error {
	if b.options.Nodes > 0 {
		return errCannotGrow
	}
	var err error
	if b.scenario, err = catalog.Scenario(t.scenario, b.detectors); err != nil {
		return err
	}
	b.reproduced = []detector.Finding{f}
	if t.gives(f) {
		b.require(f)
	}
	switch {
	case t.detector == exhaustion: // A range is used up in only one way.
	case !t.gives(f) || len(f.PossibleCauses) > 0:
		b.assumesCause = !t.gives(f)
		b.differ("The source shows %s but not its cause. The replica assumes the cause of the built-in scenario %s.",
			f.Detector, t.scenario)
	default:
		b.differ("The fault is made as in the built-in scenario %s. The source's %s may have another cause, "+
			"and may affect more nodes.", t.scenario, f.Detector)
	}

	b.noteDistribution()
	switch {
	case t.keepsCluster:
		b.differ("The versions, ranges and nodes are the built-in scenario's, not the source's.")
		return nil
	case t.scenario == versionSkew:
		b.copySkew()
	default:
		b.copyVersion()
	}
	b.copyBackend()
	b.copyFlags()
	if !showsCluster(b.ev) {
		b.assume("The ranges and the nodes are the built-in scenario's. Give the cluster, or kubectl get nodes -o json, to copy its own.")
		return nil
	}
	p, err := b.copyRangesAndNodes(t.shortestMask)
	if p != nil && t.adapt != nil {
		t.adapt(b.scenario, p)
	}
	return err
}

// copySkew uses the source's two versions if they give the scenario's symptoms.
func (b *builder) copySkew() {
	servers, kubelets := versions(b.ev)
	var server, agent scenario.Version
	serverMinor, agentMinor := clusterIPSelectorMinor, 0
	if len(servers) > 0 {
		server, serverMinor = release(servers[0])
	}
	for _, kubelet := range kubelets {
		if version, minor := release(kubelet); minor > agentMinor {
			agent, agentMinor = version, minor
		}
	}
	if serverMinor >= clusterIPSelectorMinor || agentMinor < clusterIPSelectorMinor {
		b.differ("The versions are the built-in scenario's: the source's were not seen, or give other symptoms.")
		return
	}
	s := b.scenario
	s.Cluster.Version = server
	s.Summary, s.Description = "An agent is newer than its server.", ""
	s.Expect.Mentions = []string{"1." + strconv.Itoa(serverMinor), "1." + strconv.Itoa(agentMinor)}
	for _, step := range s.AllSteps() {
		if step.AddAgent != nil {
			step.AddAgent.Version = agent
		} else if step.ReplaceNode != nil {
			step.ReplaceNode.Version = server
		}
	}
}

// copyRangesAndNodes adds the source's ranges and stand-ins to the scenario. It returns nil if the real nodes do not fit in them.
func (b *builder) copyRangesAndNodes(shortestMask int) (*nodePlan, error) {
	p, err := b.planNodes()
	if err != nil {
		return nil, err
	}
	booted, pods := p.servers+b.scenario.Cluster.Agents, p.pools[0]
	late := countFunc(b.scenario.Break, func(step scenario.Step) bool { return step.AddAgent != nil })
	if pods.NodeMask < shortestMask || !isIPv4(pods.Range) || p.tightest().Capacity() < booted+late {
		b.differ("The ranges and nodes are not the source's: the fault's steps cannot run on those.")
		return nil, nil
	}
	p.holders, p.waiting = append(p.holders, p.waiting...), nil
	p.chooseRealNodes(booted)
	// An agent that the break adds replaces a stand-in too, and needs a subnet.
	for i := range late {
		at := slices.IndexFunc(p.holders, plannedNode.alive)
		if at < 0 && p.free(p.pools) <= i {
			at = len(p.holders) - 1
		}
		if at >= 0 {
			p.holders = slices.Delete(p.holders, at, at+1)
		}
	}
	p.newcomers = late
	p.dropOverflow()
	b.noteCount(p.total())
	return p, b.copyNodes(p)
}

func mentionSubnetSize(s *scenario.Scenario, p *nodePlan) {
	s.Expect.Mentions = []string{string(scenario.Agent(0)), strconv.Itoa(capacity.PodAddresses(p.realHeld[0]))}
}

// dropUnpredictableHarm drops the harmful fixes if the pod range overlaps the one that they paste in, since they may then work.
func dropUnpredictableHarm(s *scenario.Scenario, p *nodePlan) {
	if p.pools[0].Range.Overlaps(netip.MustParsePrefix("10.244.0.0/16")) {
		s.Fixes = slices.DeleteFunc(s.Fixes, func(fix scenario.Fix) bool { return fix.Verdict == scenario.Harmful })
	}
}
