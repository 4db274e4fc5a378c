package replicate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// hostFault is the state of one host that a finding blames. Culprit is zero if the fault is that state is missing.
type hostFault struct {
	detector.Culprit
	finding detector.Finding
	host    *evidence.Host
	// machine is the host's machine in the lab, if it got one.
	machine scenario.Target
	// chain holds the culprit's rule or policy.
	chain *evidence.Chain
}

func (x hostFault) isRule() bool { return x.chain != nil }

func (x hostFault) isForwarded() bool {
	return x.finding.Attributes["direction"] == string(firewall.Forwarded)
}

// hostFaults returns the rules, MTUs, sysctls and lost state that a finding blames.
func hostFaults(ev *evidence.Evidence, f detector.Finding) []hostFault {
	var faults []hostFault
	for _, culprit := range f.Culprits {
		x := hostFault{Culprit: culprit, finding: f, host: culprit.Host(ev)}
		// A rule that rewrites packets is not copied. A built-in scenario reproduces it.
		if culprit.Rule != nil && blamesDrop(f) {
			x.chain = culprit.Rule.ChainOn(x.host)
		}
		hasMTU := x.Device != nil || x.Route != nil
		isMTU := hasMTU && f.Detector == mtuMismatch
		if canCopy := x.chain != nil || isMTU || x.Sysctl != nil; canCopy && x.host != nil {
			faults = append(faults, x)
		}
	}
	for i := range ev.Hosts {
		if host := &ev.Hosts[i]; isLostState(f) && slices.Contains(f.Nodes(), host.Node) {
			faults = append(faults, hostFault{finding: f, host: host})
		}
	}
	return faults
}

func script(node scenario.Target, atBoot scenario.Name, lines ...string) scenario.Step {
	return scenario.Step{Exec: &scenario.Exec{Node: scenario.Targets{node}, AtBoot: atBoot, Script: strings.Join(lines, "\n") + "\n"}}
}

func scriptIfAny(node scenario.Target, atBoot scenario.Name, commands []string) []scenario.Step {
	if len(commands) == 0 {
		return nil
	}
	return []scenario.Step{script(node, atBoot, commands...)}
}

func reboot(node scenario.Target) scenario.Step { return scenario.Step{Reboot: scenario.Targets{node}} }

// buildHostFaults copies the blamed host state to real nodes.
func (b *builder) buildHostFaults(causes []detector.Finding, diagnosis detector.Diagnosis) error {
	if b.options.Nodes > 0 {
		return errCannotGrow
	}
	var faults []hostFault
	for _, f := range causes {
		faults = append(faults, hostFaults(b.ev, f)...)
	}
	// Firewalls come first, because starting a manager may restart k3s, which restores lost state.
	faults = append(lists.Filter(faults, hostFault.isRule), slices.DeleteFunc(faults, hostFault.isRule)...)
	lab := assignMachines(b.ev, faults, labServers(b.ev), mostRealAgents)
	s := &scenario.Scenario{Cluster: scenario.Cluster{Agents: lab.agents}}
	b.scenario, b.lab = s, lab
	b.copyCluster()
	if showsCluster(b.ev) {
		if _, err := b.copyRangesAndNodes(0); err != nil {
			return err
		}
	}
	lab.useRanges(b.copied)
	if count := labServers(b.ev); count > 1 {
		s.Cluster.Servers = count
	}

	var copied, left []hostFault
	for _, x := range faults {
		x.machine = lab.machines[x.host.Node]
		if b.copyState(x) {
			copied = append(copied, x)
		} else {
			left = append(left, x)
		}
	}
	if len(copied) == 0 {
		return nil
	}
	if err := b.warnOfPartialCopy(copied, left); err != nil {
		return err
	}
	b.expectHostFaults(copied)
	// The copied host state may cause the source's other findings too.
	for _, f := range diagnosis.Findings {
		id := scenario.DetectorID(f.Detector)
		if f.Severity != detector.Info && !f.Symptom && !slices.Contains(s.Expect.AllCauses(), id) {
			s.Expect.Tolerate = lists.AppendNew(s.Expect.Tolerate, id)
		}
	}
	s.Fixes = b.candidateFixes(copied)
	return nil
}

// change adds a step that gives a machine some of a host's state, and the step that undoes it.
func (b *builder) change(apply, undo scenario.Step) {
	b.scenario.Break, b.undo = append(b.scenario.Break, apply), append(b.undo, undo)
}

// copyState reports whether the state could be copied, as do the functions that it calls.
func (b *builder) copyState(x hostFault) bool {
	switch {
	case x.machine == "":
		return false
	case x.isRule():
		return b.copyFirewall(x)
	case x.Device != nil:
		return b.copyMTU(x)
	case x.Route != nil:
		return b.copyRouteMTU(x)
	case x.Sysctl != nil:
		return b.copySysctl(x)
	}
	return b.copyLostState(x)
}

// copyFirewall copies a host's firewall once, and reports whether the blamed rule is in it.
func (b *builder) copyFirewall(x hostFault) bool {
	if x.finding.Detector == vxlanBlocked && !usesDefaultVXLANPort(b.ev, x.host) {
		return false
	}
	if done := b.firewalls[x.host]; done != nil {
		return done.reaches(x.chain, x.Rule.Position)
	}
	c := b.newFirewallCopy(x.host)
	if c == nil || !c.reaches(x.chain, x.Rule.Position) {
		return false
	}
	b.firewalls[x.host] = c
	b.scenario.Break = append(b.scenario.Break, c.steps()...)
	// ufw appends its chains. Only after a reboot do they come before flannel's, as they do on the source.
	ufw := x.host.Manager(evidence.UFW)
	if ufw != nil && ufw.Enabled && isUFWChain(x.chain.Name) && x.isForwarded() {
		b.scenario.Break = append(b.scenario.Break, reboot(c.node))
	}
	return true
}

func (b *builder) expectHostFaults(copied []hostFault) {
	s := b.scenario
	var causes []scenario.DetectorID
	var nodes, kinds []string
	for _, x := range copied {
		nodes = append(nodes, string(x.machine))
		if b.reproduces(x.finding) {
			continue
		}
		b.reproduced, kinds = append(b.reproduced, x.finding), append(kinds, nameOf(x.finding))
		b.require(x.finding)
		causes = lists.AppendNew(causes, scenario.DetectorID(x.finding.Detector))
		s.Expect.Symptoms = lists.AppendNew(s.Expect.Symptoms, scenario.Symptom{SweepFails: failingCheck(b.ev, x)})
		if left := slices.DeleteFunc(x.finding.Nodes(), b.lab.hasMachine); len(left) > 0 {
			b.differ("The source has its %s fault on %s than the replica.", x.finding.Detector, say.Count(len(left), "more node"))
		}
	}
	if len(causes) == 1 {
		s.Expect.Cause = causes[0]
	} else {
		s.Expect.Causes = causes
	}
	s.Summary = fmt.Sprintf("A copy of the cluster with its own %s fault, on %s.", say.List(say.Names(kinds)), say.List(say.Names(nodes)))
}

// usualChecks are the checks that these faults normally fail. Other faults fail pod-traffic.
var usualChecks = map[detector.ID]evidence.SweepCheck{mtuMismatch: evidence.SweepLargePackets, kubeletCutOff: evidence.SweepKubelet}

// failingCheck returns the usual check if it failed at the host, and otherwise the first check that did.
func failingCheck(ev *evidence.Evidence, x hostFault) evidence.SweepCheck {
	usual := cmp.Or(usualChecks[x.finding.Detector], evidence.SweepPodTraffic)
	if x.finding.Reason == masqueradeMissing {
		usual = evidence.SweepEgress
	}
	for _, check := range append([]evidence.SweepCheck{usual}, evidence.SweepChecks()...) {
		if slices.ContainsFunc(ev.Sweep, func(r evidence.SweepResult) bool {
			// A DNS result does not name its other end, which is the node of CoreDNS.
			isResolver := check == evidence.SweepDNS && runsCoreDNS(ev, x.host.Node)
			isEnd := r.From == x.host.Node || r.To == x.host.Node || isResolver
			return r.Check == check && r.Status == evidence.SweepFailed && isEnd
		}) {
			return check
		}
	}
	return usual
}
