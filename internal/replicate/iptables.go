package replicate

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var (
	iptablesWord  = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'|\S+`)
	iptablesTable = regexp.MustCompile(`^\*(filter|nat|mangle|raw|security)$`)
	iptablesChain = regexp.MustCompile(`^:(\S+)\s+(-|ACCEPT|DROP)(\s|$)`)

	builtInChains = setOf("PREROUTING INPUT FORWARD OUTPUT POSTROUTING")
	// kubernetesName matches the chains, tables and sets that the lab's nodes make for themselves.
	kubernetesName = regexp.MustCompile(`^(KUBE-|FLANNEL-|CNI-|cali|CILIUM|WEAVE|DOCKER_(OUTPUT|POSTROUTING)$|` +
		`(ip6?|inet) (kube-|flannel|cni_))`)
	// kubernetesComment matches the rules that kube-router and Calico put straight into built-in chains.
	kubernetesComment = regexp.MustCompile(`--comment "?(cali:|kube-router |KUBE-ROUTER |rule to explicitly ACCEPT traffic that compl)`)
)

func isKubernetes(name string) bool { return kubernetesName.MatchString(name) }

// isKubernetesRule reports whether a line of iptables-save belongs to Kubernetes or its network plugin.
func isKubernetesRule(text string) bool {
	words := iptablesWord.FindAllString(strings.TrimPrefix(text, ":"), -1)
	return kubernetesComment.MatchString(text) || slices.ContainsFunc(words, isKubernetes)
}

// iptablesMap translates lines of iptables-save for the lab.
type iptablesMap struct {
	*hostMap
	// chains and sets are the names that the lab will have.
	chains, sets map[string]bool
}

// options translates the matches and the target of a rule. It returns several lines if one address becomes several.
func (t iptablesMap) options(words []string) ([]string, skipReason) {
	var line choices
	for i := 0; i < len(words); i++ {
		option, value := words[i], ""
		if i+1 < len(words) {
			value = words[i+1]
		}
		var values []string
		switch option {
		case "--comment", "--log-prefix":
			i++
			continue
		case "-m", "-p":
			if value == "comment" || value == "iprange" {
				i++
			} else {
				line = append(line, []string{option})
			}
			continue
		case "-s", "-d", "--source", "--destination", "--src-range", "--dst-range":
			option, values = "-"+strings.TrimLeft(option, "-")[:1], t.addresses(value)
			isRepeat := slices.ContainsFunc(line, func(earlier []string) bool { return earlier[0] == option })
			if negatesSeveral := i > 0 && words[i-1] == "!" && len(values) > 1; isRepeat || negatesSeveral {
				return nil, unknownAddress
			}
		case "--to-source", "--to", "--ctorigsrc", "--ctorigdst":
			values = t.endpoint(value)
		case "-i", "-o":
			values = []string{t.device(value)}
		case "-j", "-g", "--match-set", "--name", "--hashlimit-name":
			if value == "DNAT" || value == "REDIRECT" {
				return nil, unknownListener
			}
			if values = t.reference(option, value); values == nil {
				return nil, unknownWord
			}
		case "--mask":
			if !strings.HasPrefix(value, "255.") || strings.Trim(value, "0123456789.") != "" {
				return nil, unknownWord
			}
			values = []string{value}
		default:
			if option != "!" && option != "-f" && !isSafeWord(option) {
				return nil, unknownWord
			}
			line = append(line, []string{option})
			continue
		}
		if len(values) == 0 {
			return nil, unknownAddress
		}
		line, i = append(line, []string{option}, values), i+1
	}
	return line.lines()
}

var iptablesTargets = setOf("ACCEPT DROP REJECT RETURN LOG MARK CONNMARK TCPMSS NOTRACK CT MASQUERADE SNAT")

// reference returns nil for a chain or a set that the lab will not have.
func (t iptablesMap) reference(option, name string) []string {
	isTarget := option == "-j" || option == "-g"
	switch {
	case isTarget && iptablesTargets[name]:
		return []string{name}
	case isTarget && !t.chains[name], option == "--match-set" && !t.sets[name]:
		return nil
	}
	return []string{t.name(name)}
}

// endpoint translates ADDRESS, ADDRESS:PORTS and :PORTS. It returns nil unless the address is a single one in the lab.
func (m *labMap) endpoint(text string) []string {
	address, ports, hasPorts := strings.Cut(text, ":")
	words := []string{""}
	if address != "" {
		words = m.addresses(address)
	}
	if badPorts := hasPorts && !isSafeWord(ports); badPorts || len(words) != 1 || words[0] == labNetwork {
		return nil
	}
	return []string{words[0] + text[len(address):]}
}

// ruleOptions returns the options of a rule. For a row of iptables -L it rebuilds them, which works only for common matches.
func ruleOptions(rule *evidence.Rule) (words []string, isKnown bool) {
	words = iptablesWord.FindAllString(rule.Quote.Text, -1)
	if at := slices.Index(words, "-A"); at >= 0 && at < 2 && len(words) > at+1 {
		return words[at+2:], true
	}
	ports := lists.Map(rule.Ports, func(r evidence.PortRange) string { return formatPorts(r.First, ":", r.Last) })
	words = nil
	add := func(isSet bool, more ...string) {
		if isSet {
			words = append(words, more...)
		}
	}
	add(rule.From.IsValid(), "-s", rule.From.String())
	add(rule.To.IsValid(), "-d", rule.To.String())
	add(rule.In != "", "-i", rule.In)
	add(rule.Out != "", "-o", rule.Out)
	add(rule.Protocol != "", "-p", rule.Protocol)
	add(len(ports) > 0, "-m", "multiport", "--dports", strings.Join(ports, ","))
	add(len(rule.States) > 0, "-m", "conntrack", "--ctstate", strings.Join(rule.States, ","))
	add(rule.Goto, "-g", rule.Target)
	add(!rule.Goto && rule.Target != "", "-j", rule.Target)
	needsOptions := setOf("MARK CONNMARK TCPMSS CT SNAT")[rule.Target]
	return words, !rule.OtherMatches && !needsOptions
}

// declaredChains names the chains of files for iptables-restore.
func declaredChains(files ...evidence.ConfigFile) map[string]bool {
	chains := map[string]bool{}
	for _, file := range files {
		for _, line := range file.Lines {
			if f := strings.Fields(line); len(f) > 1 && f[0] == "-N" {
				chains[f[1]] = true
			} else if chain := iptablesChain.FindStringSubmatch(line); chain != nil {
				chains[chain[1]] = true
			}
		}
	}
	return chains
}

// file translates a file for iptables-restore, and drops the rules of Kubernetes that were saved in it.
func (t iptablesMap) file(source evidence.ConfigFile) (lines []string) {
	for _, text := range source.Lines {
		text = strings.TrimSpace(text)
		words, chain := iptablesWord.FindAllString(text, -1), iptablesChain.FindStringSubmatch(text)
		if len(words) > 0 && words[0][0] == '[' {
			words = words[1:]
		}
		switch {
		case len(words) == 0, isKubernetesRule(text):
		case text == "COMMIT" || iptablesTable.MatchString(text):
			lines = append(lines, text)
		case chain != nil:
			lines = append(lines, fmt.Sprintf(":%s %s [0:0]", t.name(chain[1]), chain[2]))
		case strings.HasPrefix(text, tupleMark):
			tuples, why := t.tuple(text)
			lines = append(lines, tuples...)
			t.skip(text, why)
		case len(words) > 1 && slices.Contains([]string{"-A", "-I", "-N", "-F", "-P"}, words[0]):
			rules, why := t.options(words[2:])
			for _, rule := range rules {
				lines = append(lines, strings.TrimSpace(words[0]+" "+t.name(words[1])+" "+rule))
			}
			t.skip(text, why)
		default:
			t.skip(text, unknownWord)
		}
	}
	return lines
}

// ipset returns a set as lines for ipset restore. The type comes from its first element, or from its use if it is empty.
func (t iptablesMap) ipset(set *evidence.Set, dimensions int) []string {
	kinds := []string{"net", "port", "net"}[:min(max(dimensions, 1), 3)]
	if len(set.Elements) > 0 {
		kinds = nil
		for _, value := range set.Elements[0] {
			switch {
			case value.First.IsValid():
				kinds = append(kinds, "net")
			case value.High > 0:
				kinds = append(kinds, "port")
			default:
				kinds = append(kinds, "iface")
			}
		}
	}
	kind := "hash:" + strings.Join(kinds, ",")
	if kind == "hash:port" {
		kind = "bitmap:port range 0-65535"
	}
	name := t.name(set.Name)
	return append([]string{"create " + name + " " + kind}, formatEach("add "+name+" %s", t.elements(set, ","))...)
}
