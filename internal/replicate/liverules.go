package replicate

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// liveRules are the rules in a host's kernel, without those of Kubernetes, translated for the lab.
type liveRules struct {
	*hostMap
	index  *firewall.Rules
	chains []*evidence.Chain
	copies map[*evidence.Rule]ruleCopy
	// ipsets are lines for ipset restore, and nftSets the lines that declare each table's sets.
	ipsets  []string
	nftSets map[string][]string
	// loadedEarlier selects the rules that a manager loads before the others are added.
	loadedEarlier selection
}

// ruleCopy is a translated rule without the name of its chain, or the reason why it was skipped.
type ruleCopy struct {
	lines []string
	why   skipReason
}

// selection reports whether a rule is selected. With a nil rule it reports whether the chain itself is.
type selection func(*evidence.Chain, *evidence.Rule) bool

func (h *hostMap) liveRules() *liveRules {
	l := &liveRules{hostMap: h, index: firewall.Of(h.host), copies: map[*evidence.Rule]ruleCopy{}, nftSets: map[string][]string{}}
	if h.host.Firewall == nil {
		return l
	}
	// names holds the chains and sets of each table. The key of the ipsets is "".
	names := map[string]map[string]bool{"": {}}
	for i := range h.host.Firewall.Chains {
		chain := &h.host.Firewall.Chains[i]
		if isKubernetes(chain.Table) || isKubernetes(chain.Name) || l.index.MirrorsIPTables(chain) {
			continue
		}
		if names[tableOf(chain)] == nil {
			names[tableOf(chain)] = map[string]bool{}
		}
		names[tableOf(chain)][chain.Name] = true
		l.chains = append(l.chains, chain)
	}
	l.copySets(names)
	for chain, rule := range l.rules(func(_ *evidence.Chain, rule *evidence.Rule) bool { return isHostRule(*rule) }) {
		l.copies[rule] = l.copyRule(chain, rule, names[tableOf(chain)], names[""])
	}
	return l
}

// rules yields the selected rules, each with its chain.
func (l *liveRules) rules(selected selection) iter.Seq2[*evidence.Chain, *evidence.Rule] {
	return func(yield func(*evidence.Chain, *evidence.Rule) bool) {
		for _, chain := range l.chains {
			for i := range chain.Rules {
				if rule := &chain.Rules[i]; selected(chain, rule) && !yield(chain, rule) {
					return
				}
			}
		}
	}
}

func tableOf(chain *evidence.Chain) string { return cmp.Or(chain.Table, "filter") }

func isBuiltIn(chain *evidence.Chain) bool { return builtInChains[chain.Name] }

func isIPTablesFilter(chain *evidence.Chain) bool {
	return chain.Backend != evidence.NFTables && tableOf(chain) == "filter"
}

// copySets copies the sets that rules use, and adds their names to names.
func (l *liveRules) copySets(names map[string]map[string]bool) {
	uses := map[[2]string][]evidence.PacketField{}
	for _, chain := range l.chains {
		table := ""
		if chain.Backend == evidence.NFTables {
			table = chain.Table
		}
		for _, rule := range chain.Rules {
			for _, match := range rule.Matches {
				uses[[2]string{table, match.Set}] = match.Fields
			}
		}
	}
	for i := range l.host.Firewall.Sets {
		set := &l.host.Firewall.Sets[i]
		switch fields := uses[[2]string{set.Table, set.Name}]; {
		case fields == nil || set.Unread || isKubernetes(set.Name):
		case set.Table == "":
			l.ipsets = append(l.ipsets, iptablesMap{hostMap: l.hostMap}.ipset(set, len(fields))...)
			names[""][set.Name] = true
		default:
			lines := nftMap{hostMap: l.hostMap}.set(set, fields, l.isFilledByRules(set))
			l.nftSets[set.Table] = append(l.nftSets[set.Table], lines...)
			names[set.Table][set.Name] = lines != nil
		}
	}
}

// isFilledByRules reports whether a rule adds to an nft set, as one that limits a rate does.
func (l *liveRules) isFilledByRules(set *evidence.Set) bool {
	adds := func(rule evidence.Rule) bool {
		return strings.Contains(rule.Quote.Text, "add @"+set.Name+" ") || strings.Contains(rule.Quote.Text, "update @"+set.Name+" ")
	}
	return slices.ContainsFunc(l.chains, func(c *evidence.Chain) bool { return c.Table == set.Table && slices.ContainsFunc(c.Rules, adds) })
}

func (l *liveRules) copyRule(chain *evidence.Chain, rule *evidence.Rule, names, ipsets map[string]bool) ruleCopy {
	if chain.Backend != evidence.NFTables {
		words, isKnown := ruleOptions(rule)
		if !isKnown || !iptablesTable.MatchString("*"+tableOf(chain)) {
			return ruleCopy{why: unknownWord}
		}
		lines, why := iptablesMap{l.hostMap, names, ipsets}.options(words)
		return ruleCopy{lines, why}
	}
	if _, canHook := l.nftHook(chain); !canHook {
		return ruleCopy{why: unknownHook}
	}
	tokens := nftTokens(rule.Quote.Text)
	// The source's counters are not copied, since a rule that has dropped nothing in the lab could be blamed.
	if at := slices.Index(tokens, "counter"); at >= 0 && at+4 < len(tokens) && tokens[at+1] == "packets" {
		tokens = slices.Delete(tokens, at+1, at+5)
	}
	line, why := nftMap{l.hostMap, names}.statement(tokens)
	if why != "" || !isBalanced(tokens) {
		return ruleCopy{why: cmp.Or(why, unknownWord)}
	}
	return ruleCopy{lines: []string{line}}
}

// isBalanced reports whether a rule is one statement with balanced braces, and so cannot end its chain's block.
func isBalanced(tokens []string) bool {
	depth := 0
	for _, token := range tokens {
		if depth += nftNesting[token]; depth < 0 || token == ";" {
			return false
		}
	}
	return depth == 0
}

var nftHooks = setOf("prerouting input forward output postrouting")

// nftHook returns the line that attaches a base chain. canHook is false for a NAT chain, whose hook the evidence lacks.
func (l *liveRules) nftHook(chain *evidence.Chain) (line string, canHook bool) {
	hook, policy := chain.Hook, "accept"
	if chain.Policy == "DROP" {
		policy = "drop"
	}
	onUplink := len(chain.Rules) > 0 && l.labDevice(cmp.Or(chain.Rules[0].In, chain.Rules[0].Out)) == labUplink
	isDeviceHook := hook == "ingress" || hook == "egress"
	switch {
	case hook == "":
		return "", chain.Policy == ""
	case isDeviceHook && onUplink:
		hook += ` device "` + labUplink + `"`
	case !nftHooks[hook]:
		return "", false
	}
	return fmt.Sprintf("type filter hook %s priority %d; policy %s;", hook, chain.Priority, policy), true
}

// nftTable returns a table's family and name. A table that iptables also uses is renamed, since iptables may fail on nft's rules.
func (l *liveRules) nftTable(source string) string {
	family, name, _ := strings.Cut(source, " ")
	if !nftFamilies[family] {
		family = "inet"
	}
	isShared := slices.ContainsFunc(l.chains, func(c *evidence.Chain) bool { return c.Table == source && isBuiltIn(c) })
	if family == "ip" && iptablesTable.MatchString("*"+name) && isShared {
		name += "_rule"
	}
	return family + " " + l.name(name)
}

func (l *liveRules) noteSkippedRules(selected selection) {
	for _, rule := range l.rules(selected) {
		l.skip(rule.Quote.Text, l.copies[rule].why)
	}
}

// load returns the commands that add the selected rules to a node's firewall.
func (l *liveRules) load(selected selection) (commands []string) {
	if lines := l.forIPTables(selected); len(lines) > 0 {
		commands = append(commands, heredoc("iptables-restore --wait --noflush", lines))
	}
	if lines := l.forNFT(selected); len(lines) > 0 {
		commands = append(commands, heredoc("nft -f -", lines))
	}
	return commands
}

// heredoc passes lines to a command without expansion. No line can end it early, because END is not in the vocabulary.
func heredoc(command string, lines []string) string {
	return command + " <<'END'\n" + strings.Join(append(lines, "END"), "\n")
}

func (l *liveRules) forIPTables(selected selection) (lines []string) {
	for _, table := range []string{"raw", "mangle", "nat", "filter", "security"} {
		var declared, rules []string
		for _, chain := range l.chains {
			if chain.Backend == evidence.NFTables || tableOf(chain) != table {
				continue
			}
			switch {
			case !selected(chain, nil):
			case !isBuiltIn(chain):
				declared = lists.AppendNew(declared, ":"+l.name(chain.Name)+" - [0:0]")
			case chain.Policy == "DROP":
				declared = lists.AppendNew(declared, ":"+chain.Name+" DROP [0:0]")
			}
			rules = append(rules, l.iptablesRules(chain, selected)...)
		}
		if len(declared)+len(rules) > 0 {
			lines = slices.Concat(lines, []string{"*" + table}, declared, rules, []string{"COMMIT"})
		}
	}
	return lines
}

// iptablesRules inserts the rules that come before Kubernetes' own or a manager's, and appends the rest.
func (l *liveRules) iptablesRules(chain *evidence.Chain, selected selection) (lines []string) {
	ahead := l.rulesBeforeKubernetes(chain)
	// In FORWARD, Kubernetes accepts the pods' packets, so no rule may move ahead of its own.
	if isBuiltIn(chain) && chain.Name != "FORWARD" {
		ahead = max(ahead, slices.IndexFunc(chain.Rules, func(rule evidence.Rule) bool {
			return isHostRule(rule) && l.loadedEarlier(chain, &rule) && !selected(chain, &rule)
		}))
	}
	for i := range chain.Rules {
		if rule := &chain.Rules[i]; selected(chain, rule) {
			for _, options := range l.copies[rule].lines {
				command := "-A " + l.name(chain.Name)
				if i < ahead {
					command = fmt.Sprintf("-I %s %d", chain.Name, len(lines)+1)
				}
				lines = append(lines, command+" "+options)
			}
		}
	}
	return lines
}

// rulesBeforeKubernetes counts the rules of a built-in iptables chain that come before Kubernetes' last jump. If the chain has no
// such jump, as in an excerpt, it counts all the rules.
func (l *liveRules) rulesBeforeKubernetes(chain *evidence.Chain) int {
	if !isBuiltIn(chain) {
		return 0
	}
	for i, rule := range slices.Backward(chain.Rules) {
		if isKubernetes(rule.Target) {
			return i
		}
	}
	return len(chain.Rules)
}

func (l *liveRules) forNFT(selected selection) (lines []string) {
	var tables []string
	blocks := map[string][]string{}
	for _, chain := range l.chains {
		if chain.Backend != evidence.NFTables || !selected(chain, nil) {
			continue
		}
		block := []string{"\tchain " + l.name(chain.Name) + " {"}
		if hook, _ := l.nftHook(chain); hook != "" {
			block = append(block, "\t\t"+hook)
		}
		for i := range chain.Rules {
			// Each element of a verdict map is a Rule with the whole map's text.
			if rule := &chain.Rules[i]; i == 0 || rule.Quote != chain.Rules[i-1].Quote {
				block = append(block, formatEach("\t\t%s", l.copies[rule].lines)...)
			}
		}
		tables = lists.AppendNew(tables, chain.Table)
		blocks[chain.Table] = slices.Concat(blocks[chain.Table], block, []string{"\t}"})
	}
	for _, table := range tables {
		lines = slices.Concat(lines, []string{"table " + l.nftTable(table) + " {"}, l.nftSets[table], blocks[table], []string{"}"})
	}
	return lines
}

// reaches reports whether packets in the lab can reach a blamed rule or policy, and match it.
func (l *liveRules) reaches(blamed *evidence.Chain, position int) bool {
	seen := map[*evidence.Chain]bool{}
	var visit func(*evidence.Chain) bool
	visit = func(chain *evidence.Chain) bool {
		if chain == nil || seen[chain] {
			return false
		}
		seen[chain] = true
		rules := chain.Rules
		if isIPTablesFilter(chain) && chain.Name == "FORWARD" {
			// The lab's flannel accepts its pods' packets here, and puts that rule back if it is removed.
			rules = rules[:l.rulesBeforeKubernetes(chain)]
		} else if chain == blamed && position == 0 {
			return true
		}
		for i := range rules {
			isBlamed := chain == blamed && i+1 == position
			if l.canMatch(&rules[i]) && (isBlamed || visit(l.index.Called(chain, &rules[i]))) {
				return true
			}
		}
		return false
	}
	return slices.ContainsFunc(l.chains, func(chain *evidence.Chain) bool {
		hook, _ := firewall.Hook(chain)
		return hook != "" && visit(chain)
	})
}

// canMatch is false for a skipped rule, and for one that matches only addresses or devices that the lab lacks.
func (l *liveRules) canMatch(rule *evidence.Rule) bool {
	neverHolds := func(match evidence.Match) bool {
		isLacking := func(value evidence.Value) bool {
			lacksDevice := isOfDevice(match) && l.labDevice(value.Name) == ""
			return lacksDevice || l.isOutsideLab(value)
		}
		isInLab := func(element evidence.Element) bool { return !slices.ContainsFunc(element, isLacking) }
		return !match.Negated && len(match.Elements) > 0 && !slices.ContainsFunc(match.Elements, isInLab)
	}
	return len(l.copies[rule].lines) > 0 && !slices.ContainsFunc(firewall.Conditions(rule), neverHolds)
}

func isOfDevice(match evidence.Match) bool {
	return isOnField(match, evidence.FieldIn) || isOnField(match, evidence.FieldOut)
}

func isOnField(match evidence.Match, field evidence.PacketField) bool {
	return len(match.Fields) == 1 && match.Fields[0] == field
}
