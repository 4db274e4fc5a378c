package replicate

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/scenario"
	"github.com/k3repro/k3repro/scenarios"
)

var errCannotGrow = errors.New("--nodes needs a source that is healthy or out of subnets, and this one has another fault; see k3repro diagnose")

const (
	// The kubelet asks for Services by spec.clusterIP from 1.31 on, and older servers refuse.
	clusterIPSelectorMinor = 31
	// widestLeak keeps the leaking of every address of a subnet within a step's time.
	widestLeak = 22
)

func (b *builder) loadBuiltIn(name string) (*scenario.Scenario, error) {
	data, err := scenarios.Files.ReadFile(name + ".yaml")
	if err != nil {
		return nil, err
	}
	return scenario.Parse(name, data, b.detectorIDs())
}

// buildFrom takes the fault and the fixes from a built-in scenario, and as much
// of the source as leaves that fault as it is.
func (b *builder) buildFrom(name string, f detector.Finding) (err error) {
	if b.options.Nodes > 0 {
		return errCannotGrow
	}
	if b.scenario, err = b.loadBuiltIn(name); err != nil {
		return err
	}
	switch {
	case name == exhaustion: // A range is used up in only one way.
	case len(f.PossibleCauses) > 0 || string(b.scenario.Expect.Cause) != string(f.Detector):
		b.differ("The source shows %s but not its cause. The replica assumes the cause of the built-in scenario %s.", f.Detector, name)
	default:
		b.differ("The fault is made as in the built-in scenario %s. The source's %s may have come about in another way, and on more nodes.", name, f.Detector)
	}

	switch name {
	case "csinode-api-missing", "flannel-out-of-subnets":
		b.noteDistribution()
		b.differ("The versions, ranges and nodes are the built-in scenario's, not the source's.")
		return nil
	case "version-skew":
		b.noteDistribution()
		b.copySkew()
		b.copyBackend()
		b.copyFlags()
	default:
		b.copyCluster()
	}
	if cluster := &b.scenario.Cluster; name == "vxlan-blocked" && cluster.FlannelBackend != "" && cluster.FlannelBackend != "vxlan" {
		b.differ("The source's flannel backend is %s. The replica's is vxlan, which this fault needs.", cluster.FlannelBackend)
		cluster.FlannelBackend = "vxlan"
	}
	if !showsCluster(b.ev) {
		b.assume("The ranges and the nodes are the built-in scenario's. Give the cluster, or kubectl get nodes -o json, to copy its own.")
		return nil
	}
	return b.copyAround(name)
}

// copySkew uses the source's two versions where they give the scenario's symptoms.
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
	for _, step := range b.steps() {
		if step.AddAgent != nil {
			step.AddAgent.Version = agent
		} else if step.ReplaceNode != nil {
			step.ReplaceNode.Version = server
		}
	}
}

func (b *builder) steps() []scenario.Step {
	steps := slices.Concat(b.scenario.Setup, b.scenario.Break)
	for _, fix := range b.scenario.Fixes {
		steps = append(steps, fix.Steps...)
	}
	return steps
}

// copyAround puts the source's ranges and nodes around the scenario's real nodes.
func (b *builder) copyAround(name string) error {
	c, err := b.takeCensus()
	if err != nil {
		return err
	}
	s, pods := b.scenario, c.pools[0]
	real, late := 1+s.Cluster.Agents, countFunc(s.Break, func(step scenario.Step) bool { return step.AddAgent != nil })
	if !pods.Range.Addr().Is4() || c.tightest().Capacity() < real+late || name == "pod-ip-exhaustion" && pods.NodeMask < widestLeak {
		b.differ("The ranges and nodes are the built-in scenario's: its steps cannot run on the source's.")
		return nil
	}
	c.holders, c.waiting = append(c.holders, c.waiting...), nil
	c.seatReal(real)
	// An agent that the break adds stands for a node too, and needs a subnet.
	for i := range late {
		at := slices.IndexFunc(c.holders, member.alive)
		if at < 0 && c.free(c.pools) <= i {
			at = len(c.holders) - 1
		}
		if at >= 0 {
			c.holders = slices.Delete(c.holders, at, at+1)
		}
	}
	c.newcomers = late
	c.shed()
	b.noteCount(c.total())
	b.adaptSteps(name, c)
	return b.copyNodes(c)
}

// adaptSteps replaces the numbers that a built-in scenario takes from its own ranges.
func (b *builder) adaptSteps(name string, c *census) {
	s, pods := b.scenario, c.pools[0].Range
	for _, step := range b.steps() {
		if step.Exec != nil {
			step.Exec.Script = strings.ReplaceAll(step.Exec.Script, k3sPods.String(), pods.String())
		}
	}
	switch name {
	case "pod-ip-exhaustion":
		s.Expect.Mentions = []string{string(scenario.Agent(0)), strconv.Itoa(capacity.PodAddresses(c.realHeld[0]))}
	case subnetEnvLost:
		// The values that forums pass around are partly right here, so the harm cannot be predicted.
		if pods.Overlaps(netip.MustParsePrefix("10.244.0.0/16")) {
			s.Fixes = slices.DeleteFunc(s.Fixes, func(fix scenario.Fix) bool { return fix.Verdict == scenario.Harmful })
		}
	}
}
