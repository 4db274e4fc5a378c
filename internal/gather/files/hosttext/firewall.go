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
		p.blockFor(formatFirewall, f[0]).firewall()
	case f[0][0] == ':':
		if chain := p.declareChain(line, f[0][1:], strings.Trim(f[1], "-")); chain.Policy != "" {
			chain.Packets = parseCounters(f[len(f)-1])
		}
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
	switch isRouting := strings.HasSuffix(chain, "ROUTING"); {
	case isRouting && target == "DROP":
		// The nat table refuses such a rule.
		guess = "mangle"
	case isRouting || slices.Contains([]string{"SNAT", "DNAT", "MASQUERADE"}, target):
		guess = "nat"
	}
	return cmp.Or(p.table, p.t.Command.After("-t", "--table"), guess)
}

func (p *Parser) declareChain(line transcript.Line, name, policy string) *evidence.Chain {
	if p.continues(formatFirewall) && p.open.has("declared "+p.table+" "+name) {
		p.table = ""
	}
	table := p.tableOf(name, "")
	// Where tables go unnamed, the chains after this one are not the filter table's.
	if name == "PREROUTING" {
		p.table = table
	}
	chain := p.blockFor(formatFirewall, "declared "+table+" "+name).chain(line, p.backend(), table, name)
	chain.Policy = policy
	return chain
}

func (b *block) firewall() *evidence.Firewall {
	if b.Firewall == nil {
		b.Firewall = &evidence.Firewall{}
	}
	return b.Firewall
}

func (b *block) chain(line transcript.Line, backend evidence.FirewallBackend, table, name string) *evidence.Chain {
	b.firewall()
	key := table + " " + name
	if !b.has(key) {
		b.seen[key] = len(b.Firewall.Chains)
		b.Firewall.Chains = append(b.Firewall.Chains, evidence.Chain{Source: line.Source, Backend: backend, Table: table, Name: name})
	}
	return &b.Firewall.Chains[b.seen[key]]
}

func (p *Parser) addRule(line transcript.Line) {
	words := joinQuoted(line.Fields)
	rule := evidence.Rule{Quote: quoteOf(line)}
	if words[0][0] == '[' {
		rule.Packets, words = parseCounters(words[0]), words[1:]
	}
	if len(words) < 2 || words[0] != "-A" {
		return
	}
	readOptions(&rule, words[2:])
	chain := p.blockFor(formatFirewall, "").chain(line, p.backend(), p.tableOf(words[1], rule.Target), words[1])
	chain.Rules = append(chain.Rules, rule)
}

// backend is known only from the command, since iptables-legacy-save does not name itself.
func (p *Parser) backend() evidence.FirewallBackend {
	if p.t.Command.Mentions("-legacy") {
		return evidence.IPTablesLegacy
	}
	return evidence.IPTables
}

func quoteOf(line transcript.Line) evidence.Quote {
	return evidence.Quote{Source: line.Source, Text: safetext.Clean(strings.TrimSpace(line.Text))}
}

// parseCounters reads the packets of [packets:bytes].
func parseCounters(text string) *uint64 {
	packets, _, _ := strings.Cut(strings.TrimPrefix(text, "["), ":")
	return parseCounter(packets)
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
