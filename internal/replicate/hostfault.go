package replicate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// hostFault is state of one host that a finding blames. Exactly one of its pointers is set.
type hostFault struct {
	finding detector.Finding
	host    *evidence.Host
	// chain holds the rule, or the policy, at source.
	chain  *evidence.Chain
	source evidence.Source
	device *evidence.Interface
	route  *evidence.Route
	sysctl *evidence.HostValue
}

// hostFaults gives the rules, MTUs and sysctls that a finding quotes.
func hostFaults(ev *evidence.Evidence, f detector.Finding) []hostFault {
	var faults []hostFault
	for i := range ev.Hosts {
		host := &ev.Hosts[i]
		if host.Node != "" && !slices.Contains(f.Objects, evidence.Ref{Kind: "Node", Name: host.Node}) {
			continue
		}
		for _, quote := range f.Evidence {
			if fault, found := quotedState(host, f, quote.Source); found {
				faults = append(faults, fault)
			}
		}
	}
	return faults
}

func quotedState(host *evidence.Host, f detector.Finding, source evidence.Source) (hostFault, bool) {
	x := hostFault{finding: f, host: host, source: source}
	x.sysctl = find(host.Sysctls, func(value evidence.HostValue) bool { return value.Source == source })
	switch {
	case f.Attributes["table"] != "" && host.Firewall != nil:
		x.chain = find(host.Firewall.Chains, func(chain evidence.Chain) bool {
			return chain.Source == source || slices.ContainsFunc(chain.Rules, func(r evidence.Rule) bool { return r.Quote.Source == source })
		})
	case f.Detector == mtuMismatch:
		x.device = find(host.Interfaces, func(device evidence.Interface) bool { return device.Source == source })
		x.route = find(host.Routes, func(route evidence.Route) bool { return route.Source == source })
	}
	return x, x.chain != nil || x.device != nil || x.route != nil || x.sysctl != nil
}

func find[T any](items []T, matches func(T) bool) *T {
	if at := slices.IndexFunc(items, matches); at >= 0 {
		return &items[at]
	}
	return nil
}

// change is the steps that give one machine of the lab some of a host's state, and those that set it back.
// A firewall has none of the second kind: most of its rules are not at fault.
type change struct{ apply, undo []scenario.Step }

func script(node scenario.Target, atBoot scenario.Name, lines ...string) scenario.Step {
	return scenario.Step{Exec: &scenario.Exec{Node: scenario.Targets{node}, AtBoot: atBoot, Script: strings.Join(lines, "\n") + "\n"}}
}

// buildHostFaults gives real nodes the source's own state that the findings blame.
func (b *builder) buildHostFaults(causes []detector.Finding) error {
	if b.options.Nodes > 0 {
		return errCannotGrow
	}
	var faults []hostFault
	for _, f := range causes {
		faults = append(faults, hostFaults(b.ev, f)...)
	}
	lab := seatNodes(b.ev, faults)
	s := &scenario.Scenario{Cluster: scenario.Cluster{Agents: lab.agents}}
	b.scenario = s
	b.copyCluster()
	if showsCluster(b.ev) {
		c, err := b.copyAround(nil)
		if err != nil {
			return err
		}
		if c != nil {
			lab.sourceRanges, lab.ranges = c.unmoved, c.ranges()
		}
	}
	if lab.servers > 1 {
		s.Cluster.Servers = lab.servers
	}

	copier := hostCopier{builder: b, lab: lab, firewalls: map[*evidence.Host]*firewallCopy{}}
	var carried, left []hostFault
	for _, x := range faults {
		if copier.carry(x) {
			carried = append(carried, x)
		} else {
			left = append(left, x)
		}
	}
	if len(carried) == 0 {
		return nil
	}
	if err := copier.doubtCopy(carried, left); err != nil {
		return err
	}
	s.Break = copier.apply
	b.expectHostFaults(carried, lab)
	s.Fixes = []scenario.Fix{copier.candidateFix(carried)}
	return nil
}

// hostCopier gathers the changes to the lab's machines.
type hostCopier struct {
	*builder
	change
	lab       *labMap
	firewalls map[*evidence.Host]*firewallCopy
}

// carry reports whether the lab can be given the state.
func (h *hostCopier) carry(x hostFault) bool {
	node, isSeated := h.lab.seats[x.host.Node]
	var made change
	switch {
	case !isSeated:
		return false
	case x.chain != nil:
		return h.carryFirewall(x, node)
	case x.device != nil:
		made = h.copyMTU(x, node)
	case x.route != nil:
		made = h.copyRouteMTU(x, node)
	default:
		made = h.copySysctl(x, node)
	}
	h.add(made)
	return len(made.apply) > 0
}

func (h *hostCopier) add(made change) {
	h.apply, h.undo = append(h.apply, made.apply...), append(h.undo, made.undo...)
}

func (b *builder) expectHostFaults(carried []hostFault, lab *labMap) {
	s := b.scenario
	var causes []scenario.DetectorID
	var nodes, kinds []string
	for _, x := range carried {
		nodes = append(nodes, string(lab.seats[x.host.Node]))
		if slices.ContainsFunc(b.made, func(f detector.Finding) bool { return f.ID == x.finding.ID }) {
			continue
		}
		b.made, kinds = append(b.made, x.finding), append(kinds, nameOf(x.finding))
		b.require(x.finding)
		if cause := scenario.DetectorID(x.finding.Detector); !slices.Contains(causes, cause) {
			causes = append(causes, cause)
		}
		if symptom := (scenario.Symptom{SweepFails: failingCheck(b.ev, x)}); !slices.Contains(s.Expect.Symptoms, symptom) {
			s.Expect.Symptoms = append(s.Expect.Symptoms, symptom)
		}
		if left := slices.DeleteFunc(nodesOf(x.finding), lab.isSeated); len(left) > 0 {
			b.differ("The source has its %s fault on %s than the replica.", x.finding.Detector, say.Count(len(left), "more node"))
		}
	}
	if s.Expect.Causes = causes; len(causes) == 1 {
		s.Expect.Cause, s.Expect.Causes = causes[0], nil
	}
	nodes = say.Names(nodes)
	s.Summary = fmt.Sprintf("A copy of the cluster with its own %s fault, on %s.", say.List(say.Names(kinds)), say.List(nodes))
}

// usualChecks are what each fault fails. Where the source's sweep passed that, the first that failed there is taken.
var usualChecks = map[detector.ID]evidence.SweepCheck{mtuMismatch: evidence.SweepLargePackets, kubeletCutOff: evidence.SweepKubelet}

func failingCheck(ev *evidence.Evidence, x hostFault) evidence.SweepCheck {
	usual := cmp.Or(usualChecks[x.finding.Detector], evidence.SweepPodTraffic)
	for _, check := range append([]evidence.SweepCheck{usual}, evidence.SweepChecks()...) {
		if slices.ContainsFunc(ev.Sweep, func(r evidence.SweepResult) bool {
			// A lookup does not name its other end, which is CoreDNS's node.
			isEnd := r.From == x.host.Node || r.To == x.host.Node || check == evidence.SweepDNS && runsCoreDNS(ev, x.host.Node)
			return r.Check == check && r.Status == evidence.SweepFailed && isEnd
		}) {
			return check
		}
	}
	return usual
}
