package replicate

import (
	"maps"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func isCaptured(host evidence.Host) bool { return len(host.Captured) > 0 }

// copyHosts switches to host nodes if the source's hosts were captured, and copies their units and their healthy firewalls.
func (b *builder) copyHosts(causes []detector.Finding) {
	s := b.scenario
	if b.lab == nil {
		b.lab = assignMachines(b.ev, nil, s.Cluster.ServerCount(), s.Cluster.Agents)
		b.lab.useRanges(b.copied)
	}
	if b.lab.nodeRange != defaultNodeRange {
		s.Cluster.NodeRange = scenario.CIDRs(b.lab.nodeRange.String())
	}
	if !slices.ContainsFunc(b.ev.Hosts, isCaptured) {
		return
	}
	s.Cluster.NodeKind = scenario.HostNode
	b.copyUnits()
	for _, name := range slices.Sorted(maps.Keys(b.lab.machines)) {
		host := lists.Find(b.ev.Hosts, func(h evidence.Host) bool { return h.Node == name && isCaptured(h) })
		if host == nil {
			b.differ("%s has no firewall, because its host in the source was not read.", b.lab.machines[name])
		} else if b.firewalls[host] == nil && countHostRules(host) > 0 {
			s.Setup = append(s.Setup, b.copyHealthyFirewall(host, causes)...)
		}
	}
	if without := slices.DeleteFunc(byFirewallSize(b.ev), b.lab.hasMachine); len(without) > 0 {
		b.differ("The firewalls of %s without a machine in the replica are not copied.", say.Count(len(without), "node"))
	}
}

// copyHealthyFirewall skips a firewall that could make the replica fail in an unexpected way.
func (b *builder) copyHealthyFirewall(host *evidence.Host, causes []detector.Finding) []scenario.Step {
	c := b.newFirewallCopy(host)
	if c == nil {
		return nil
	}
	adds := func(is func(*scenario.Step) bool) bool { return slices.ContainsFunc(b.scenario.AllSteps(), is) }
	mayBeAtFault := func(f detector.Finding) bool {
		blamesRule := slices.ContainsFunc(f.Culprits, func(x detector.Culprit) bool { return x.Node == host.Node && x.Rule != nil })
		isOtherError := isError(f) && !b.reproduces(f) && slices.Contains(f.Nodes(), host.Node)
		return blamesRule || isOtherError
	}
	why := ""
	switch backend := facts.Backend(b.ev); {
	case slices.ContainsFunc(causes, mayBeAtFault):
		why = "it may hold a fault that the replica does not expect"
	case facts.PluginOf(b.ev) == facts.OtherPlugin, backend != "" && backends[backend] == "", !usesDefaultVXLANPort(b.ev, host):
		why = "the replica's pod network needs other ports"
	case len(b.ev.Nodes) == 0 && len(b.lab.machines) < len(b.scenario.Cluster.NodeNames()):
		why = "its rules may name nodes that the input lacks"
	case b.copied == nil:
		why = "the replica has other ranges"
	case adds(func(step *scenario.Step) bool { return step.AddHost != nil }):
		why = "its rules would not cover the replica's side hosts"
	case b.lab.namesSingleNodes && adds(func(step *scenario.Step) bool { return step.AddAgent != nil }):
		why = "its rules name single nodes, and would not cover the node that joins"
	default:
		return c.steps()
	}
	b.differ("The firewall of %s is not copied: %s.", c.node, why)
	return nil
}

// usesDefaultVXLANPort reports whether the lab can have the same port. k3s has no setting that changes it.
func usesDefaultVXLANPort(ev *evidence.Evidence, host *evidence.Host) bool {
	return firewall.Links(ev, host)[0].VXLAN(firewall.Inbound).Port == k3s.VXLANPort
}

var (
	// unitKeys are the settings that a replica can have in its units. joinKeys are set by the lab itself.
	unitKeys = setOf(`cluster-cidr service-cidr flannel-backend flannel-ipv6-masq egress-selector-mode disable disable-network-policy
		node-name kubelet-arg kube-proxy-arg kube-controller-manager-arg`)
	joinKeys = setOf("token agent-token token-file server cluster-init")
)

// copyUnits puts a setting in the replica's units if the source has it in a unit, because a unit overrides config.yaml.
func (b *builder) copyUnits() {
	var inUnit, notCopied []string
	for _, host := range b.ev.Hosts {
		for _, unit := range host.Units {
			for _, argument := range unit.Args {
				switch key := argument.Name; {
				case unitKeys[key]:
					inUnit = append(inUnit, key)
				case flagName.MatchString(key) && !joinKeys[key]:
					notCopied = append(notCopied, key)
				}
			}
		}
	}
	b.scenario.Cluster.InUnit = say.Names(inUnit)
	if len(notCopied) > 0 {
		b.differ("The source's units also set %s. The same key in config.yaml has an effect here, but none on the source.",
			strings.Join(say.Names(notCopied), ", "))
	}
}
