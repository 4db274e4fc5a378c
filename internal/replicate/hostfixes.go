package replicate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// remedy is one kind of change that a candidate fix makes.
type remedy struct {
	name    scenario.Name
	summary string
}

var (
	openVXLAN   = remedy{"open-port", "Accept VXLAN between the nodes first, at boot too."}
	openKubelet = remedy{"open-port", "Accept the kubelet's port from nodes and pods first, at boot too."}
	acceptOwn   = remedy{"accept-cluster-traffic", "Accept the cluster's own packets ahead of what drops them, at boot too."}
	exemptPods  = remedy{"exempt-pods", "Let pods' packets skip the chain that drops them, at boot too."}
	removeRule  = remedy{"remove-rule", "Remove the one rule that is blamed, at boot too."}
	undoSetting = remedy{"undo-host-state", "Set the blamed MTU or sysctl back."}
)

// candidateFix mends what the findings blame and keeps every other rule and policy, since users follow its runbook on production.
func (h *hostCopier) candidateFix(carried []hostFault) scenario.Fix {
	var remedies []remedy
	var firewalls []*firewallCopy
	commands := map[*firewallCopy][]string{}
	for _, x := range carried {
		if x.chain == nil {
			remedies = appendNew(remedies, undoSetting)
			continue
		}
		c := h.firewalls[x.host]
		kind, more := c.mend(x)
		remedies, firewalls, commands[c] = appendNew(remedies, kind), appendNew(firewalls, c), appendNew(commands[c], more...)
	}

	fix := scenario.Fix{Name: remedies[0].name}
	for _, kind := range remedies {
		fix.Summary = strings.TrimSpace(fix.Summary + " " + kind.summary)
		if kind.name != remedies[0].name {
			fix.Name = "mend-hosts"
		}
	}
	for _, c := range firewalls {
		atBoot := slices.Concat([]string{"cat >>/etc/boot.d/" + bootFile + " <<'END'"}, commands[c], []string{"END"})
		fix.Steps = append(fix.Steps, script(c.node, "", slices.Concat(commands[c], atBoot)...))
	}
	fix.Steps = append(fix.Steps, h.undo...)
	return fix
}

func appendNew[T comparable](items []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// mend gives the commands that end one fault of a firewall. It prefers an exception to a removal,
// since the blamed rule or policy is often what keeps strangers out.
func (c *firewallCopy) mend(x hostFault) (kind remedy, commands []string) {
	entries := c.entriesOf(x)
	var blamed []placedRule
	for _, base := range entries {
		blamed = append(blamed, slices.DeleteFunc(base.reachable(), func(r placedRule) bool { return r.source != x.source })...)
	}
	switch {
	case slices.ContainsFunc(entries, (*labChain).isSharedForward):
		return c.mendForward(x, blamed)
	case x.finding.Detector == vxlanBlocked:
		return openVXLAN, c.openPort(entries, acceptPort("udp", labNetwork, firewall.DefaultVXLANPort))
	case x.finding.Detector == kubeletCutOff:
		return openKubelet, c.openPort(entries,
			acceptPort("tcp", labNetwork, firewall.KubeletPort), acceptPort("tcp", c.lab.podRange(), firewall.KubeletPort))
	}
	for _, base := range entries {
		for _, tests := range crossed(c.ownPackets(x, base.hook), kindsOfPacket(blamed)) {
			commands = append(commands, c.insert(base, accept(tests...)))
		}
	}
	return acceptOwn, commands
}

// mendForward accepts nothing, since an accept in iptables' FORWARD would also pass what network policies forbid.
// It removes the blamed rule, unless other rules call its chain too and so rely on it.
func (c *firewallCopy) mendForward(x hostFault, blamed []placedRule) (kind remedy, commands []string) {
	chain := blamed[0].chain
	if c.hasOneWayIn(chain) {
		for _, rule := range blamed {
			commands = append(commands, fmt.Sprintf("%s -D %s %s", iptablesFor(rule.chain), rule.chain.name, rule.forIPTables()))
		}
		return removeRule, commands
	}
	for _, tests := range crossed(c.ownPackets(x, "forward"), kindsOfPacket(blamed)) {
		commands = append(commands, c.insert(chain, labRule{tests: tests, target: "RETURN"}))
	}
	return exemptPods, commands
}

// hasOneWayIn reports whether a single path of calls leads to a chain, which some base chain must reach.
func (c *firewallCopy) hasOneWayIn(chain *labChain) bool {
	var callers []*labChain
	for _, other := range c.chains {
		for _, rule := range slices.Concat(other.first, other.last) {
			if rule.called == chain {
				callers = append(callers, other)
			}
		}
	}
	return chain.hook != "" || len(callers) == 1 && c.hasOneWayIn(callers[0])
}

// directionOfHook has the hooks that packets pass in only one direction.
var directionOfHook = map[string]firewall.Direction{"input": firewall.Inbound, "output": firewall.Outbound, "forward": firewall.Forwarded}

// entriesOf gives the base chains through which the dropped packets come to the blamed rule or policy.
func (c *firewallCopy) entriesOf(x hostFault) []*labChain {
	return slices.DeleteFunc(slices.Clone(c.chains), func(chain *labChain) bool {
		direction, isOneWay := directionOfHook[chain.hook]
		isOffPath := isOneWay && string(direction) != x.finding.Attributes["direction"]
		return chain.hook == "" || isOffPath || !chain.leadsTo(x.source)
	})
}

// openPort also opens the host's other base chains that can drop, since one of them may stop the packets next.
func (c *firewallCopy) openPort(entries []*labChain, rules ...labRule) (commands []string) {
	isDrop := func(r placedRule) bool { return r.target == "DROP" || r.target == "REJECT" }
	for _, chain := range c.chains {
		isHostsOwn := chain.hook != "" && chain.hook != "forward"
		canDrop := isHostsOwn && (chain.drops || slices.ContainsFunc(chain.reachable(), isDrop))
		if !canDrop && !slices.Contains(entries, chain) {
			continue
		}
		for _, rule := range rules {
			commands = append(commands, c.insert(chain, rule))
		}
	}
	return commands
}

// ownPackets gives the tests for each way in which the cluster's packets pass a hook.
func (c *firewallCopy) ownPackets(x hostFault, hook string) (ways [][]test) {
	if hook != "output" {
		ways = append(ways, []test{is(evidence.FieldSource, c.lab.podRange())})
	}
	if hook != "input" {
		ways = append(ways, []test{is(evidence.FieldDestination, c.lab.podRange())})
	}
	// A rule on length also drops the tunnel's packets.
	if x.finding.Detector == mtuMismatch && hook != "forward" {
		ways = append(ways, []test{is(evidence.FieldSource, labNetwork)})
	}
	return ways
}

// kindFields can be tested in any chain, and say nothing of a packet's ends.
var kindFields = []evidence.PacketField{
	evidence.FieldProtocol, evidence.FieldSourcePort, evidence.FieldDestinationPort, evidence.FieldEitherPort, evidence.FieldLength,
}

// kindsOfPacket keeps an exception to the protocols, ports and lengths that the blamed rules name. A policy names none.
func kindsOfPacket(blamed []placedRule) (kinds [][]test) {
	for _, rule := range blamed {
		kinds = append(kinds, slices.DeleteFunc(slices.Clone(rule.tests), func(t test) bool { return !slices.Contains(kindFields, t.field) }))
	}
	if len(kinds) == 0 {
		return [][]test{nil}
	}
	return kinds
}

// podRange is the replica's IPv4 range for pods.
func (m *labMap) podRange() string {
	isIPv4 := func(p netip.Prefix) bool { return p.Addr().Is4() }
	if at := slices.IndexFunc(m.ranges, isIPv4); at >= 0 {
		return m.ranges[at].String()
	}
	return k3sPods.String()
}
