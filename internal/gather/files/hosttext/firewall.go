package hosttext

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const formatFirewall = "iptables rules"

var tables = []string{"*filter", "*nat", "*mangle", "*raw", "*security"}

func startsFirewallLine(f []string) bool {
	switch first := f[0]; {
	case len(f) == 1:
		return first == "COMMIT" || slices.Contains(tables, first)
	case first == "-A" || first == "-P" || first == "-N":
		return true
	case first == "#":
		return len(f) > 2 && (f[1] == "Generated" && f[2] == "by" || f[1] == "Completed" && f[2] == "on")
	case first[0] == ':':
		return len(first) > 1 && (f[1] == "-" || f[1] == "ACCEPT" || f[1] == "DROP")
	default:
		return first[0] == '[' && f[1] == "-A"
	}
}

// readFirewall reads iptables-save and iptables -S.
func (p *Parser) readFirewall(line transcript.Line) bool {
	f := line.Fields
	if !startsFirewallLine(f) {
		return false
	}
	switch {
	case f[0] == "#":
		p.isIPv6 = strings.Contains(line.Text, "ip6tables")
	case p.isIPv6 || p.t.Command.Mentions("ip6tables"):
	case f[0] == "COMMIT":
		p.table = ""
	case f[0][0] == '*':
		p.table = f[0][1:]
		if b := p.blockFor(formatFirewall, f[0]); b.Firewall == nil {
			b.Firewall = &evidence.Firewall{}
		}
	case f[0][0] == ':':
		p.declareChain(line, f[0][1:], strings.Trim(f[1], "-"))
	case f[0] == "-P" && len(f) > 2:
		p.declareChain(line, f[1], f[2])
	case f[0] == "-N":
		p.declareChain(line, f[1], "")
	default:
		p.addRule(line)
	}
	return true
}

// tableOf guesses for iptables -S and for excerpts, which do not name the table.
func (p *Parser) tableOf(chain, target string) string {
	guess := "filter"
	if strings.HasSuffix(chain, "ROUTING") || slices.Contains([]string{"SNAT", "DNAT", "MASQUERADE"}, target) {
		guess = "nat"
	}
	return cmp.Or(p.table, p.t.Command.After("-t", "--table"), guess)
}

func (p *Parser) declareChain(line transcript.Line, name, policy string) {
	if p.continues(formatFirewall) && p.open.has("declared "+p.table+" "+name) {
		p.table = ""
	}
	table := p.tableOf(name, "")
	// Where tables go unnamed, the chains after this one are not the filter table's.
	if name == "PREROUTING" {
		p.table = table
	}
	p.blockFor(formatFirewall, "declared "+table+" "+name).chain(line, table, name).Policy = policy
}

func (b *block) chain(line transcript.Line, table, name string) *evidence.Chain {
	if b.Firewall == nil {
		b.Firewall = &evidence.Firewall{}
	}
	key := table + " " + name
	if !b.has(key) {
		b.seen[key] = len(b.Firewall.Chains)
		b.Firewall.Chains = append(b.Firewall.Chains, evidence.Chain{Source: line.Source, Table: table, Name: name})
	}
	return &b.Firewall.Chains[b.seen[key]]
}

func (p *Parser) addRule(line transcript.Line) {
	words := joinQuoted(line.Fields)
	rule := evidence.Rule{Quote: evidence.Quote{Source: line.Source, Text: safetext.Clean(strings.TrimSpace(line.Text))}}
	if words[0][0] == '[' {
		packets, _, _ := strings.Cut(words[0][1:], ":")
		rule.Packets, words = parseCounter(packets), words[1:]
	}
	if len(words) < 2 || words[0] != "-A" {
		return
	}
	for i := 2; i < len(words); i++ {
		option, value := words[i], ""
		if option == "!" {
			// A negated match must not pass for the match itself.
			rule.OtherMatches = true
			i += 2
			continue
		}
		if i+1 < len(words) && words[i+1][0] != '-' && words[i+1] != "!" {
			i++
			value = words[i]
		}
		if strings.HasPrefix(option, "-") && !applyOption(&rule, option, value) && rule.Target == "" {
			rule.OtherMatches = true
		}
	}
	chain := p.blockFor(formatFirewall, "").chain(line, p.tableOf(words[1], rule.Target), words[1])
	chain.Rules = append(chain.Rules, rule)
}

// applyOption reports whether the option is one that Rule models.
func applyOption(rule *evidence.Rule, option, value string) (modelled bool) {
	modelled = true
	switch option {
	case "-p":
		rule.Protocol = value
	case "-s":
		rule.From, modelled = parsePrefix(value)
	case "-d":
		rule.To, modelled = parsePrefix(value)
	case "-i":
		rule.In = value
	case "-o":
		rule.Out = value
	case "--dport", "--dports":
		rule.Ports, modelled = parsePorts(value)
	case "--ctstate", "--state":
		rule.States = strings.Split(value, ",")
	case "-j", "-g":
		rule.Target = value
	case "--to-source", "--to-destination":
		rule.NATAddress = parseNATAddress(value)
	case "-c":
		rule.Packets = parseCounter(value)
	case "-m":
		modelled = slices.Contains([]string{"comment", "tcp", "udp", "multiport", "conntrack", "state"}, value)
	default:
		modelled = option == "--comment"
	}
	return modelled
}

func parseCounter(text string) *uint64 {
	if count, err := strconv.ParseUint(text, 10, 64); err == nil {
		return &count
	}
	return nil
}

func parsePorts(list string) ([]evidence.PortRange, bool) {
	var ports []evidence.PortRange
	for item := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(item, ":")
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(cmp.Or(to, from))
		if firstErr != nil || lastErr != nil {
			return nil, false
		}
		ports = append(ports, evidence.PortRange{First: first, Last: last})
	}
	return ports, true
}

// parseNATAddress takes the first address of address[-address][:port[-port]].
func parseNATAddress(text string) netip.Addr {
	text, _, _ = strings.Cut(text, "-")
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		return withPort.Addr()
	}
	address, _ := parseAddr(text)
	return address
}

// joinQuoted makes one word of each quoted comment, which may mention options.
func joinQuoted(fields []string) []string {
	words := make([]string, 0, len(fields))
	quoted := false
	for _, field := range fields {
		if !quoted {
			words = append(words, field)
		}
		if (strings.Count(field, `"`)-strings.Count(field, `\"`))%2 == 1 {
			quoted = !quoted
		}
	}
	return words
}
