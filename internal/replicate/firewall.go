package replicate

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// mostRules limits one host's rules and lines of configuration, to keep the scenario small.
	mostRules = 4000
	bootFile  = "firewall"

	unknownAtBoot = "The input does not show whether the source does the same."
)

// firewallCopy copies a host's firewall to a lab machine: its managers, and the rules that no manager owns.
type firewallCopy struct {
	*builder
	*liveRules
	node scenario.Target
	// labAccess are the added rules without which the lab could not use the machine.
	labAccess []acceptRule
	managers  []*managerCopy
}

// newFirewallCopy returns nil for a firewall that is too large. It adds no step to the scenario.
func (b *builder) newFirewallCopy(host *evidence.Host) *firewallCopy {
	node := b.lab.machines[host.Node]
	if countHostRules(host) > mostRules {
		b.differ("The firewall of %s is not copied: it has more than %d rules and lines of configuration.", node, mostRules)
		return nil
	}
	return &firewallCopy{builder: b, liveRules: b.lab.forHost(host).liveRules(), node: node}
}

// countHostRules counts a host's rules, policies and lines of configuration, without those of Kubernetes.
func countHostRules(host *evidence.Host) (count int) {
	for _, manager := range host.Managers {
		for _, file := range manager.Files {
			count += countFunc(file.Lines, func(line string) bool { return !isKubernetesRule(line) })
		}
	}
	if host.Firewall == nil {
		return count
	}
	for _, chain := range host.Firewall.Chains {
		if !isKubernetes(chain.Name) && !isKubernetes(chain.Table) {
			count += countFunc(chain.Rules, isHostRule)
			if chain.Policy == "DROP" {
				count++
			}
		}
	}
	return count
}

func isHostRule(rule evidence.Rule) bool {
	return !isKubernetes(rule.Target) && !kubernetesComment.MatchString(rule.Quote.Text)
}

// isManaged selects the rules that one of the replica's managers loads.
func (c *firewallCopy) isManaged(chain *evidence.Chain, rule *evidence.Rule) bool {
	return slices.ContainsFunc(c.managers, func(m *managerCopy) bool { return m.owns(chain, rule) })
}

// steps load the firewall, and note how it differs from the source's.
func (c *firewallCopy) steps() []scenario.Step {
	c.findLabAccess()
	c.copyManagers()
	c.loadedEarlier = c.isManaged
	var now []string
	for _, manager := range c.managers {
		now = append(now, manager.commands...)
	}
	isLoadedOnce := func(chain *evidence.Chain, rule *evidence.Rule) bool {
		return slices.ContainsFunc(c.managers, func(m *managerCopy) bool { return m.loadsLive && m.owns(chain, rule) })
	}
	isUnmanaged := func(chain *evidence.Chain, rule *evidence.Rule) bool { return !c.isManaged(chain, rule) }
	c.noteSkippedRules(isUnmanaged)
	c.noteSkippedRules(isLoadedOnce)
	steps := scriptIfAny(c.node, "", now)
	if slices.ContainsFunc(c.managers, func(m *managerCopy) bool { return m.flushes }) {
		steps = append(steps, restart(c.node))
	}

	once, everyBoot := c.load(isLoadedOnce), c.load(isUnmanaged)
	if len(everyBoot) > 0 {
		c.differ("/etc/boot.d/%s loads the rules that no firewall manager owns at each boot. "+unknownAtBoot, bootFile)
	}
	for _, r := range c.labAccess {
		// The files of an nft manager already hold the rule, for later boots.
		switch {
		case r.base.Backend != evidence.NFTables, !c.isManaged(r.base, nil):
			everyBoot = append(everyBoot, c.command(r))
		case isLoadedOnce(r.base, nil):
			once = append(once, c.command(r))
		}
	}
	if len(c.ipsets) > 0 {
		sets := heredoc("ipset -exist restore", c.ipsets)
		everyBoot = slices.Insert(everyBoot, 0, sets)
		if len(once) > 0 {
			once = slices.Insert(once, 0, sets)
		}
	}
	c.noteSkipped()
	return slices.Concat(steps, scriptIfAny(c.node, "", once), scriptIfAny(c.node, bootFile, everyBoot))
}

func (c *firewallCopy) copyManagers() {
	for i := range c.host.Managers {
		manager := &c.host.Managers[i]
		skippedBefore, differencesBefore := len(c.skipped), len(c.replica.Differences)
		var made *managerCopy
		switch manager.Name {
		case evidence.UFW:
			made = c.copyUFW(manager)
		case evidence.Firewalld:
			made = c.copyFirewalld(manager)
		case evidence.NFTablesService:
			made = c.copyNFTablesService(manager)
		case evidence.NetfilterPersistent, evidence.IPTablesService:
			made = c.copySavedRules(manager)
		case evidence.Fail2ban:
			c.differ("fail2ban does not run in the replica. It makes no new bans, and lifts none.")
			continue
		default:
			continue
		}
		problem := "cannot be copied"
		if made != nil {
			if made.loadsLive || !c.hasDrifted(manager, made.owns) {
				c.managers = append(c.managers, made)
				continue
			}
			problem = "differs from its loaded rules, as after a change that was not saved or not reloaded"
		}
		c.skipped, c.replica.Differences = c.skipped[:skippedBefore], c.replica.Differences[:differencesBefore]
		c.warn("The configuration of %s on %s %s. "+
			"The replica has the rules without the program, so a fix that uses its commands fails here.", manager.Name, c.node, problem)
	}
	isFromManager := func(chain *evidence.Chain) bool { return isUFWChain(chain.Name) || inFirewalldTable(chain) }
	if !slices.Contains(c.host.Captured, evidence.CaptureManagers) && slices.ContainsFunc(c.chains, isFromManager) {
		c.differ("The source runs ufw or firewalld, but the input lacks its configuration. " +
			"The replica has the rules without the program, so its commands do not work as on the source. " +
			"Save the evidence again with k3repro check --hosts.")
	}
	hasLegacyRules := func(chain *evidence.Chain) bool {
		return chain.Backend == evidence.IPTablesLegacy && len(chain.Rules) > 0
	}
	if slices.ContainsFunc(c.chains, hasLegacyRules) {
		c.differ("The source has rules in iptables-legacy. The replica has them in the backend that its iptables uses.")
	}
}

// noteSkipped puts only counts in the scenario. The skipped lines themselves are for the terminal.
func (c *firewallCopy) noteSkipped() {
	var fresh []skipped
	for _, left := range c.skipped {
		if line := fmt.Sprintf("%s: %s", c.node, safetext.Clean(left.text)); !slices.Contains(c.replica.LeftOut, line) {
			fresh, c.replica.LeftOut = append(fresh, left), append(c.replica.LeftOut, line)
		}
	}
	for _, same := range lists.GroupBy(fresh, func(left skipped) skipReason { return left.why }) {
		c.differ("The firewall of %s lacks %s of the source, for this reason: %s.", c.node, say.Count(len(same), "line"), same[0].why)
	}
}
