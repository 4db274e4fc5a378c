package replicate

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// remedy is one kind of change that a candidate fix makes.
type remedy struct {
	name    scenario.Name
	summary string
}

var (
	asAdvised   = remedy{"as-advised", "Run the commands that k3repro check advises."}
	openPorts   = remedy{"open-port", "Accept the cluster's ports from its own addresses first, at boot too."}
	acceptOwn   = remedy{"accept-cluster-traffic", "Accept the cluster's own packets ahead of what drops them, at boot too."}
	exemptPods  = remedy{"exempt-pods", "Let pods' packets skip the chain that drops them, at boot too."}
	removeRule  = remedy{"remove-rule", "Remove the one rule that is blamed, at boot too."}
	undoSetting = remedy{"undo-host-state", "Set the blamed MTU or sysctl back."}
	restoreLost = remedy{"restart-k3s", "Restart k3s, which puts back what the node has lost."}
)

// fixBootFile runs after bootFile, by the order of their names.
const fixBootFile = bootFile + "-mended"

// candidateFixes returns one fix, or none. Users follow its runbook on production, so it changes no policy and removes no rule
// except the blamed one.
func (b *builder) candidateFixes(copied []hostFault) []scenario.Fix {
	var remedies []remedy
	var firewalls []*firewallCopy
	lasting, atBoot := map[*firewallCopy][]string{}, map[*firewallCopy][]string{}
	for _, x := range copied {
		kind, c := undoSetting, b.firewalls[x.host]
		if isLostState(x.finding) {
			kind = restoreLost
		}
		if x.isRule() {
			var commands []string
			if kind, commands = c.remedyFor(x); len(commands) == 0 {
				b.omit("A candidate fix: the advice for %s needs something that the lab lacks.", c.node)
				return nil
			}
			into := atBoot
			if kind == asAdvised {
				into = lasting
			}
			firewalls, into[c] = lists.AppendNew(firewalls, c), lists.AppendNew(into[c], commands...)
		}
		remedies = lists.AppendNew(remedies, kind)
	}

	summaries := lists.Map(remedies, func(kind remedy) string { return kind.summary })
	fix := scenario.Fix{Name: remedies[0].name, Summary: strings.Join(summaries, " ")}
	if len(remedies) > 1 {
		fix.Name = "mend-hosts"
	}
	for _, c := range firewalls {
		fix.Steps = slices.Concat(fix.Steps, scriptIfAny(c.node, "", lasting[c]), scriptIfAny(c.node, fixBootFile, atBoot[c]))
	}
	fix.Steps = append(fix.Steps, b.undo...)
	return []scenario.Fix{fix}
}

// remedyFor returns the finding's own advice if the replica runs the manager of the blamed rule, and otherwise plain rules.
func (c *firewallCopy) remedyFor(x hostFault) (remedy, []string) {
	var rule *evidence.Rule
	if x.Rule.Position > 0 {
		rule = &x.chain.Rules[x.Rule.Position-1]
	}
	if len(x.finding.Fixes) > 0 && c.isManaged(x.chain, rule) {
		if commands := c.advice(x.finding.Fixes[0].Openings); commands != nil {
			return asAdvised, commands
		}
	}
	isIPTables, chain := x.chain.Backend != evidence.NFTables, c.name(x.chain.Name)
	// An accept in iptables' FORWARD would also pass the packets that network policies forbid.
	guardsPolicies := isIPTablesFilter(x.chain) && rule != nil && x.isForwarded()
	switch {
	case guardsPolicies && chain == "FORWARD":
		return removeRule, formatEach("iptables -w -D FORWARD %s", c.copies[rule].lines)
	case guardsPolicies:
		return exemptPods, formatEach("iptables -w -I "+chain+" %s "+addressOf(scenario.PodNetwork)+" -j RETURN", []string{"-s", "-d"})
	// A ban also drops the replies to the host's own connections, so opening ports is not enough.
	case isBan(rule) && isIPTables && rule.From.IsValid():
		return removeRule, formatEach("iptables -w -t "+tableOf(x.chain)+" -D "+chain+" %s", c.copies[rule].lines)
	case isBan(rule):
		return acceptOwn, []string{c.command(acceptRule{base: x.chain, peer: labNetwork})}
	case x.finding.Detector == vxlanBlocked, x.finding.Detector == kubeletCutOff:
		return openPorts, lists.Map(c.rulesFor(x.finding.Openings), c.command)
	}
	return acceptOwn, lists.Map(c.rulesFor(x.finding.Openings), c.command)
}

// rulesFor returns the rules for the host's openings, or nil if the lab lacks the chain or the peers of one.
func (c *firewallCopy) rulesFor(openings []detector.Opening) (rules []acceptRule) {
	for _, o := range openings {
		if o.Node != c.host.Node {
			continue
		}
		base, peers := o.Chain.ChainOn(c.host), c.addresses(o.Peers.String())
		if !slices.Contains(c.chains, base) || len(peers) != 1 {
			return nil
		}
		rules = append(rules, acceptRule{base, peers[0], o})
	}
	return rules
}

// advice returns the commands that production is advised to run, with the lab's names and addresses. It is nil if the lab lacks one.
func (c *firewallCopy) advice(openings []detector.Opening) (commands []string) {
	for _, r := range c.rulesFor(openings) {
		a, source := c.inLab(r), r.Manager
		if source.File != "" {
			if a.File = c.names.AliasOf(namemap.Other, source.File); a.File == "" {
				return nil
			}
		}
		if source.Zone != "" {
			if a.Zone = c.knownName(source.Zone); a.Zone == "" {
				return nil
			}
		}
		if source.Services.IsValid() {
			services := c.addresses(source.Services.String())
			if len(services) != 1 {
				return nil
			}
			a.Services = services[0]
		}
		commands = append(commands, a.Commands()...)
	}
	return commands
}

// isBan reports whether a rule matches only single source addresses or a set of them, and perhaps a protocol.
func isBan(rule *evidence.Rule) bool {
	if rule == nil {
		return false
	}
	isRange := func(element evidence.Element) bool { return len(element) != 1 || element[0].First != element[0].Last }
	hasSender := false
	for _, match := range firewall.Conditions(rule) {
		if isOnField(match, evidence.FieldSource) && !match.Negated && !slices.ContainsFunc(match.Elements, isRange) {
			hasSender = true
		} else if !isOnField(match, evidence.FieldProtocol) {
			return false
		}
	}
	return hasSender
}
