package replicate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// spelling is how iptables and nft name a field.
type spelling struct {
	// module and option take one value, and listOption, if it is set, several.
	module, option, listOption string
	nft                        string
}

var spellings = map[evidence.PacketField]spelling{
	evidence.FieldProtocol:        {option: "-p", nft: "meta l4proto"},
	evidence.FieldSource:          {option: "-s", nft: "ip saddr"},
	evidence.FieldDestination:     {option: "-d", nft: "ip daddr"},
	evidence.FieldIn:              {option: "-i", nft: "iifname"},
	evidence.FieldOut:             {option: "-o", nft: "oifname"},
	evidence.FieldSourcePort:      {option: "--sport", listOption: "--sports", nft: "th sport"},
	evidence.FieldDestinationPort: {option: "--dport", listOption: "--dports", nft: "th dport"},
	evidence.FieldEitherPort:      {module: "multiport", option: "--ports", listOption: "--ports"},
	evidence.FieldState:           {module: "conntrack", option: "--ctstate", listOption: "--ctstate", nft: "ct state"},
	evidence.FieldMark:            {module: "mark", option: "--mark", nft: "meta mark"},
	evidence.FieldLength:          {module: "length", option: "--length", nft: "meta length"},
	evidence.FieldSourceType:      {module: "addrtype", option: "--src-type", listOption: "--src-type", nft: "fib saddr type"},
	evidence.FieldDestinationType: {module: "addrtype", option: "--dst-type", listOption: "--dst-type", nft: "fib daddr type"},
}

func (c *firewallCopy) isNFT() bool { return c.backend == evidence.NFTables }

// takesList reports whether one rule can hold all of a test's values.
func (c *firewallCopy) takesList(t test) bool {
	// multiport has 15 places, and a range takes two.
	const places = 15
	if c.isNFT() || len(t.values) == 1 {
		return true
	}
	return spellings[t.field].listOption != "" && len(t.values)+strings.Count(strings.Join(t.values, ""), "-") <= places
}

// needsChain is true of a negated list of addresses, as an allow-list in an ipset gives.
func (c *firewallCopy) needsChain(t test) bool {
	return t.negated && !c.takesList(t) && (t.field == evidence.FieldSource || t.field == evidence.FieldDestination)
}

func (c *firewallCopy) canSpell(tests []test) bool {
	seen := map[evidence.PacketField]test{}
	for _, t := range slices.DeleteFunc(slices.Clone(tests), c.needsChain) {
		earlier, isRepeat := seen[t.field]
		how, isKnown := spellings[t.field]
		isSame := earlier.negated == t.negated && slices.Equal(earlier.values, t.values)
		if seen[t.field] = t; !isKnown || !c.takesList(t) || !c.isNFT() && isRepeat && !isSame && how.module == "" {
			return false
		}
	}
	return true
}

// commands load the rules.
func (c *firewallCopy) commands() []string {
	if c.isNFT() {
		return c.nftCommands()
	}
	var chains, rules, policies []string
	for _, chain := range c.chains {
		iptables := iptablesFor(chain)
		if chain.hook == "" {
			chains = append(chains, iptables+" -N "+chain.name)
		}
		for _, rule := range slices.Backward(chain.first) {
			rules = append(rules, c.insert(chain, rule))
		}
		for _, rule := range chain.last {
			rules = append(rules, fmt.Sprintf("%s -A %s %s", iptables, chain.name, rule.forIPTables()))
		}
		if chain.drops {
			policies = append(policies, fmt.Sprintf("%s -P %s DROP", iptables, chain.name))
		}
	}
	return slices.Concat(chains, rules, policies)
}

func iptablesFor(chain *labChain) string {
	if chain.table == "filter" {
		return "iptables -w"
	}
	return "iptables -w -t " + chain.table
}

func (c *firewallCopy) insert(chain *labChain, rule labRule) string {
	if c.isNFT() {
		return fmt.Sprintf(`nft "insert rule %s %s %s"`, chain.table, chain.name, rule.forNFT())
	}
	return fmt.Sprintf("%s -I %s %s", iptablesFor(chain), chain.name, rule.forIPTables())
}

func (r labRule) forIPTables() string {
	var parts []string
	for _, t := range r.tests {
		how, value := spellings[t.field], strings.Join(t.values, ",")
		if len(t.values) > 1 {
			how.module, how.option = cmp.Or(how.module, "multiport"), how.listOption
		}
		if strings.HasPrefix(how.option, "--") {
			value = strings.ReplaceAll(value, "-", ":")
		}
		if t.mask != 0 {
			value += fmt.Sprintf("/%#x", t.mask)
		}
		part := how.option + " " + value
		if t.negated {
			part = "! " + part
		}
		if how.module != "" {
			part = "-m " + how.module + " " + part
		}
		switch {
		case slices.Contains(parts, part):
		case t.field == evidence.FieldProtocol:
			// Ports can be named only after their protocol.
			parts = slices.Insert(parts, 0, part)
		default:
			parts = append(parts, part)
		}
	}
	switch {
	case r.mark != nil:
		parts = append(parts, fmt.Sprintf("-j MARK --set-xmark %#x/%#x", r.mark.Flip, r.mark.Clear))
	case r.isGoto:
		parts = append(parts, "-g "+r.target)
	default:
		parts = append(parts, "-j "+r.target)
	}
	return strings.Join(parts, " ")
}

// nftCommands load everything at once, so that a policy never applies before its exceptions.
func (c *firewallCopy) nftCommands() []string {
	// A chain on a device needs a family of its own, so it moves to the next hook.
	hooks := map[string]string{"ingress": "prerouting", "egress": "postrouting"}
	apply := []string{"nft -f - <<END"}
	for _, table := range slices.Sorted(maps.Values(c.tables)) {
		apply = append(apply, "add table "+table)
	}
	var rules []string
	for _, chain := range c.chains {
		line := fmt.Sprintf("add chain %s %s", chain.table, chain.name)
		if chain.hook != "" {
			policy := "accept"
			if chain.drops {
				policy = "drop"
			}
			line += fmt.Sprintf(" { type filter hook %s priority %d; policy %s; }", cmp.Or(hooks[chain.hook], chain.hook), chain.priority, policy)
		}
		apply = append(apply, line)
		for _, rule := range slices.Concat(chain.first, chain.last) {
			rules = append(rules, fmt.Sprintf("add rule %s %s %s", chain.table, chain.name, rule.forNFT()))
		}
	}
	return slices.Concat(apply, rules, []string{"END"})
}

func (r labRule) forNFT() string {
	var parts []string
	for _, t := range r.tests {
		values := slices.Clone(t.values)
		for i, value := range values {
			if t.field == evidence.FieldIn || t.field == evidence.FieldOut {
				values[i] = `"` + strings.Replace(value, "+", "*", 1) + `"`
			} else if slices.Contains(knownWords[t.field], value) {
				values[i] = strings.ToLower(value)
			}
		}
		name := spellings[t.field].nft
		if slices.Contains(t.values, "DNAT") {
			// iptables counts this among the states.
			name = "ct status"
		}
		parts = append(parts, name)
		if t.mask != 0 {
			parts = append(parts, fmt.Sprintf("& %#x", t.mask))
		}
		if t.negated {
			parts = append(parts, "!=")
		}
		if len(values) > 1 {
			values = []string{"{ " + strings.Join(values, ", ") + " }"}
		}
		parts = append(parts, values[0])
	}
	parts = append(parts, "counter")
	if r.mark != nil && r.mark.Clear == r.mark.Flip {
		parts = append(parts, fmt.Sprintf("meta mark set meta mark | %#x", r.mark.Flip))
	} else if r.mark != nil {
		parts = append(parts, fmt.Sprintf("meta mark set %#x", r.mark.Flip))
	}
	switch {
	case r.target == "":
	case slices.Contains(copiedTargets, r.target):
		parts = append(parts, strings.ToLower(r.target))
	case r.isGoto:
		parts = append(parts, "goto "+r.target)
	default:
		parts = append(parts, "jump "+r.target)
	}
	return strings.Join(parts, " ")
}
