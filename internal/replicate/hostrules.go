package replicate

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// mostRules bounds a scenario's size.
	mostRules = 2000
	bootFile  = "firewall"
)

// firewallCopy is a host's own rules in one backend, with the lab's addresses and devices.
type firewallCopy struct {
	lab     *labMap
	host    *evidence.Host
	node    scenario.Target
	rules   *firewall.Rules
	backend evidence.FirewallBackend

	chains []*labChain
	byID   map[*evidence.Chain]*labChain
	tables map[string]string
	// lost counts the rules that the lab cannot have.
	lost, total int
}

// labChain is a chain under a name that is not the source's own text.
type labChain struct {
	source      evidence.Source
	table, name string
	// hook is empty for a chain that only others call.
	hook     string
	priority int
	drops    bool
	// first come before Kubernetes' own rules, and last after them.
	first, last []labRule
}

type labRule struct {
	source evidence.Source
	tests  []test
	target string
	called *labChain
	isGoto bool
	mark   *evidence.MarkChange
}

// carryFirewall copies a host's rules once, and reports whether the blamed one is among them.
func (h *hostCopier) carryFirewall(x hostFault, node scenario.Target) bool {
	// k3s has no setting that would move the lab's tunnel to the source's port.
	if firewall.Links(h.ev, x.host)[0].VXLAN(firewall.Inbound).Port != firewall.DefaultVXLANPort && x.finding.Detector == vxlanBlocked {
		return false
	}
	if done := h.firewalls[x.host]; done != nil {
		return done.reaches(x.source)
	}
	c := copyFirewall(h.lab, x, node)
	if !c.reaches(x.source) || c.total > mostRules {
		return false
	}
	h.firewalls[x.host] = c
	if c.letTheLabIn() {
		h.differ("On %s, two added rules let the lab and its nodes reach the API, which the source's rules may forbid.", node)
	}
	h.add(change{apply: []scenario.Step{script(node, bootFile, c.commands()...)}})
	h.differ("The rules are loaded again at each boot, by /etc/boot.d/%s. Whether the source's are, was not seen.", bootFile)
	h.differ("The rules have the lab's addresses, and none of the source's comments, sets or names of chains. " +
		"The firewalls of nodes without the fault are not copied.")
	if c.lost > 0 {
		h.differ("%s of the node that %s stands for could not be copied.", say.Count(c.lost, "other rule"), node)
	}
	if c.backend == evidence.IPTablesLegacy {
		h.differ("The source's rules are in iptables-legacy, and the replica's in the backend that its iptables uses.")
	}
	return true
}

func copyFirewall(lab *labMap, x hostFault, node scenario.Target) *firewallCopy {
	c := &firewallCopy{
		lab: lab, host: x.host, node: node, rules: firewall.Of(x.host), backend: x.chain.Backend,
		byID: map[*evidence.Chain]*labChain{}, tables: map[string]string{},
	}
	for i := range x.host.Firewall.Chains {
		chain := &x.host.Firewall.Chains[i]
		isOwn := chain.Backend == c.backend && !isClusters(chain.Table) && !c.rules.MirrorsIPTables(chain)
		if hook, _ := firewall.Hook(chain); isOwn && slices.Contains(labHooks, hook) {
			c.copyChain(chain)
		}
	}
	return c
}

var (
	labHooks = []string{"ingress", "prerouting", "input", "forward", "output", "postrouting", "egress"}
	// clusterName matches the chains and tables that the lab's nodes make for themselves.
	clusterName = regexp.MustCompile(`^(KUBE-|FLANNEL-|CNI-|cali-|ip (kube-proxy|flannel))`)
	// commonName matches the names that tools give, which say nothing of the source.
	commonName = regexp.MustCompile(`^(INPUT|FORWARD|OUTPUT|PREROUTING|POSTROUTING|input|forward|output|prerouting|postrouting|` +
		`DOCKER-USER|ufw-(before|after|user|reject)-(input|output|forward)|filter_(INPUT|FORWARD|OUTPUT))$`)
)

func isClusters(name string) bool { return clusterName.MatchString(name) }

func (c *firewallCopy) copyChain(chain *evidence.Chain) *labChain {
	if done := c.byID[chain]; done != nil {
		return done
	}
	made := &labChain{source: chain.Source, table: c.tableOf(chain), name: chain.Name, drops: chain.Policy == "DROP"}
	made.hook, made.priority = firewall.Hook(chain)
	if !commonName.MatchString(chain.Name) {
		made.name = fmt.Sprintf("copied_%d", len(c.chains))
	}
	c.byID[chain], c.chains = made, append(c.chains, made)
	lastOfCluster := -1
	for i := range chain.Rules {
		if isClusters(chain.Rules[i].Target) {
			lastOfCluster = i
		}
	}
	for i := range chain.Rules {
		list := &made.first
		if made.hook == "" || lastOfCluster >= 0 && i > lastOfCluster {
			list = &made.last
		}
		*list = append(*list, c.copyRule(chain, &chain.Rules[i])...)
	}
	return made
}

// reaches reports whether a packet can come to a rule, or a policy, of the source in the lab.
func (c *firewallCopy) reaches(source evidence.Source) bool {
	return slices.ContainsFunc(c.chains, func(chain *labChain) bool { return chain.hook != "" && chain.leadsTo(source) })
}

func (chain *labChain) leadsTo(source evidence.Source) bool {
	isPolicy := chain.drops && chain.source == source && !chain.isSharedForward()
	return isPolicy || slices.ContainsFunc(chain.reachable(), func(r placedRule) bool { return r.source == source })
}

// isSharedForward is true of iptables' FORWARD chain, which also holds the rules of flannel and of network policies.
func (chain *labChain) isSharedForward() bool {
	return chain.table == "filter" && chain.hook == "forward"
}

// placedRule is a rule with the chain that holds it.
type placedRule struct {
	labRule
	chain *labChain
}

// reachable gives the rules that a packet can meet in a base chain, and in the chains that it calls.
func (chain *labChain) reachable() []placedRule {
	var rules []placedRule
	seen := map[*labChain]bool{}
	var visit func(*labChain)
	visit = func(next *labChain) {
		if next == nil || seen[next] {
			return
		}
		seen[next] = true
		met := slices.Concat(next.first, next.last)
		if next.isSharedForward() {
			// The lab's flannel accepts its pods' packets here, and puts that rule back if it is removed.
			met = next.first
		}
		for _, rule := range met {
			rules = append(rules, placedRule{rule, next})
			visit(rule.called)
		}
	}
	visit(chain)
	return rules
}

func (c *firewallCopy) tableOf(chain *evidence.Chain) string {
	if c.backend != evidence.NFTables {
		return firewall.Verdict{Chain: chain}.Table()
	}
	if c.tables[chain.Table] == "" {
		c.tables[chain.Table] = fmt.Sprintf("inet copied_%d", len(c.tables))
		if chain.Table == "inet filter" || chain.Table == "inet firewalld" {
			c.tables[chain.Table] = chain.Table
		}
	}
	return c.tables[chain.Table]
}

var copiedTargets = []string{"ACCEPT", "DROP", "REJECT", "RETURN", "NOTRACK"}

// copyRule gives no rule for one that cannot match in the lab, and several where a set had to be spelt out.
func (c *firewallCopy) copyRule(chain *evidence.Chain, rule *evidence.Rule) []labRule {
	made := labRule{source: rule.Quote.Source, isGoto: rule.Goto, mark: rule.Mark}
	called := c.rules.Called(chain, rule)
	switch {
	case isClusters(rule.Target):
		return nil
	case slices.Contains(copiedTargets, rule.Target):
		made.target = rule.Target
	case called == nil && rule.Mark == nil:
		// It only logs or counts, or calls what was not read.
		return nil
	}
	alternatives, ok := c.testsOf(chain, rule)
	// From a chain of exceptions, these would come back to the wrong place.
	leavesChain := rule.Goto || rule.Target == "RETURN"
	if !ok || leavesChain && slices.ContainsFunc(slices.Concat(alternatives...), c.needsChain) {
		c.lost++
		return nil
	}
	var rules []labRule
	for _, tests := range alternatives {
		if called != nil {
			made.called = c.copyChain(called)
			made.target = made.called.name
		}
		made.tests = tests
		rules = append(rules, c.withExceptions(chain, made))
	}
	c.total += len(rules)
	return rules
}

// withExceptions spells "none of these" as a chain that returns for each of them, where one rule cannot say it.
func (c *firewallCopy) withExceptions(from *evidence.Chain, rule labRule) labRule {
	if !slices.ContainsFunc(rule.tests, c.needsChain) {
		return rule
	}
	chain := &labChain{table: c.tableOf(from), name: fmt.Sprintf("copied_%d", len(c.chains))}
	call := labRule{target: chain.name, called: chain}
	for _, t := range rule.tests {
		if !c.needsChain(t) {
			call.tests = append(call.tests, t)
			continue
		}
		for _, value := range t.values {
			chain.last = append(chain.last, labRule{tests: []test{is(t.field, value)}, target: "RETURN"})
		}
	}
	rule.tests = nil
	chain.last, c.chains = append(chain.last, rule), append(c.chains, chain)
	return call
}

// letTheLabIn opens the way from k3repro and the nodes to the API, and reports whether the rules might have closed it.
// The way from pods stays as it is, since that may be the fault.
func (c *firewallCopy) letTheLabIn() bool {
	link := firewall.Links(c.lab.ev, c.host)[0]
	needed := []firewall.Packet{link.API(firewall.Outbound)}
	if strings.HasPrefix(string(c.node), "server") {
		fromGateway := link.API(firewall.Inbound)
		fromGateway.From = netip.Addr{}
		needed = append(needed, fromGateway, link.API(firewall.Inbound))
	}
	if !slices.ContainsFunc(needed, func(p firewall.Packet) bool { return c.rules.Evaluate(p).Outcome != firewall.Accepted }) {
		return false
	}
	for _, chain := range c.chains {
		if chain.hook != "" && chain.hook != "forward" {
			chain.first = slices.Insert(chain.first, 0,
				acceptPort("tcp", labNetwork, firewall.APIPort),
				accept(is(evidence.FieldSource, `$(ip -4 route show default | cut -d' ' -f3)`)))
		}
	}
	return true
}

func is(field evidence.PacketField, value string) test {
	return test{field: field, values: []string{value}}
}

func accept(tests ...test) labRule { return labRule{tests: tests, target: "ACCEPT"} }

func acceptPort(protocol, from string, port int) labRule {
	return accept(is(evidence.FieldProtocol, protocol), is(evidence.FieldSource, from), is(evidence.FieldDestinationPort, fmt.Sprint(port)))
}
