package netpol

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const acceptAllowed = `-m comment --comment "KUBE-ROUTER rule to explicitly ACCEPT traffic that comply to network policies" ` +
	"-m mark --mark " + allowedMark + " -j ACCEPT"

var (
	ownChain = regexp.MustCompile(`(?m)^:((?:` + podPrefix + `|` + policyPrefix + `)\S+)`)
	ownSet   = regexp.MustCompile(`--match-set ((?:` + sourcePrefix + `|` + destinationPrefix + `)\S+)`)
	// hostRefuses matches a chain's policy, or a rule for all ports, that only the controller's accept gets pods past.
	hostRefuses = regexp.MustCompile(`(?m)^:(INPUT|FORWARD) DROP|^-A (INPUT|FORWARD) -j (DROP|REJECT)`)
)

// update is the input for ipset, iptables-restore --noflush, and ipset again.
type update struct{ createSets, rules, destroySets string }

// updateOf takes the filter table as iptables-save prints it.
func (r *ruleset) updateOf(saved string) (u update) {
	if hostRefuses.MatchString(saved) {
		r.decides["the network policy controller, which accepts pods' packets ahead of the host's firewall"] = true
	}
	inUse := map[string]bool{}
	for _, match := range ownSet.FindAllStringSubmatch(saved, -1) {
		if _, wanted := r.sets[match[1]]; !wanted && !inUse[match[1]] {
			u.destroySets += "destroy " + match[1] + "\n"
		}
		inUse[match[1]] = true
	}
	for name, members := range r.sets {
		if !inUse[name] {
			u.createSets += "create " + name + " hash:net\n"
			for _, member := range members {
				u.createSets += "add " + name + " " + member + "\n"
			}
		}
	}

	// To declare a chain empties it.
	declared, removals := slices.Clone(r.chains), []string{}
	for _, match := range ownChain.FindAllStringSubmatch(saved, -1) {
		if !slices.Contains(r.chains, match[1]) {
			declared, removals = append(declared, match[1]), append(removals, "-X "+match[1])
		}
	}
	lines := []string{"*filter"}
	for _, chain := range declared {
		lines = append(lines, ":"+chain+" - [0:0]")
	}
	for _, builtin := range builtinChains {
		lines = append(lines, hook(builtin, saved)...)
	}
	u.rules = strings.Join(slices.Concat(lines, r.rules, removals, []string{"COMMIT\n"}), "\n")
	return u
}

// hook puts the jump first in a built-in chain, and the accept behind the last of Kubernetes' rules.
// So a host's rule that was loaded at boot comes after the accept, and one that is inserted later comes before it.
func hook(chain, saved string) (commands []string) {
	var rules []string
	for line := range strings.Lines(saved) {
		if rule, found := strings.CutPrefix(strings.TrimSpace(line), "-A "+chain+" "); found {
			rules = append(rules, rule)
		}
	}
	place := func(rule string, index int) {
		if old := slices.Index(rules, rule); old >= 0 {
			commands, rules = append(commands, "-D "+chain+" "+rule), slices.Delete(rules, old, old+1)
			if old < index {
				index--
			}
		}
		commands, rules = append(commands, fmt.Sprintf("-I %s %d %s", chain, index+1, rule)), slices.Insert(rules, index, rule)
	}
	if jump := comment("kube-router netpol") + " -j " + topPrefix + chain; slices.Index(rules, jump) != 0 {
		place(jump, 0)
	}
	last := 0
	for i, rule := range rules {
		if strings.Contains(rule, "KUBE") {
			last = i
		}
	}
	if rules[last] != acceptAllowed {
		place(acceptAllowed, last+1)
	}
	return commands
}
