package hosttext

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// optColumn finds the "--" of an iptables -L row, which has the protocol before
// it and the addresses after.
func optColumn(f []string) int {
	const latest = 6
	i := slices.Index(f[:min(len(f), latest)], "--")
	if i < 1 || i+2 >= len(f) {
		return -1
	}
	protocol := strings.TrimPrefix(f[i-1], "!")
	if !slices.Contains([]string{"all", "tcp", "udp", "icmp", "sctp", "esp"}, protocol) && parseCounter(protocol) == nil {
		return -1
	}
	return i
}

func isChainHeading(f []string) bool { return len(f) > 2 && f[0] == "Chain" && f[2][0] == '(' }

func startsListingLine(f []string) bool {
	isColumnHeader := slices.Contains([]string{"target", "pkts", "num"}, f[0]) && slices.Contains(f, "prot")
	return isColumnHeader || isChainHeading(f) || optColumn(f) > 0
}

// readListing reads iptables -L.
func (p *Parser) readListing(line transcript.Line) bool {
	f := line.Fields
	switch opt := optColumn(f); {
	case !startsListingLine(f):
		return false
	case p.t.Command.Mentions("ip6tables"):
	case isChainHeading(f):
		p.listedChain = f[1]
		p.declareChain(line, f[1], strings.TrimSuffix(after(f, "(policy"), ")"))
	case opt > 0 && p.listedChain != "":
		rule := parseListedRule(f, opt)
		rule.Quote = quoteOf(line)
		chain := p.blockFor(formatFirewall, "").chain(line, p.backend(), p.tableOf(p.listedChain, ""), p.listedChain)
		chain.Rules = append(chain.Rules, rule)
	}
	return true
}

var protocolNumbers = map[string]string{"all": "", "0": "", "1": "icmp", "6": "tcp", "17": "udp"}

func parseListedRule(f []string, opt int) evidence.Rule {
	rule := evidence.Rule{Protocol: f[opt-1]}
	if name, known := protocolNumbers[rule.Protocol]; known {
		rule.Protocol = name
	}
	counters, rest := f[:opt-1], f[opt+1:]
	if n := len(counters); n > 0 && (counters[n-1][0] < '0' || counters[n-1][0] > '9') {
		rule.Target, counters = counters[n-1], counters[:n-1]
	}
	verbose := len(counters) > 1 && len(rest) > 3
	if verbose {
		rule.Packets = parseCounter(strings.NewReplacer("K", "000", "M", "000000", "G", "000000000").Replace(counters[len(counters)-2]))
		rule.In, rule.Out, rest = listedDevice(&rule, rest[0]), listedDevice(&rule, rest[1]), rest[2:]
	}
	if strings.HasPrefix(rule.Protocol, "!") {
		readOptions(&rule, []string{"!", "-p", rule.Protocol[1:]})
		rule.Protocol = ""
	}
	rule.From, rule.To = listedAddress(&rule, rest[0]), listedAddress(&rule, rest[1])
	readListedMatches(&rule, rest[2:])
	// Without -v, "-i lo -j ACCEPT" looks like a rule that accepts everything.
	bare := rule.Protocol == "" && rule.States == nil && !rule.From.IsValid() && !rule.To.IsValid()
	if !verbose && bare && slices.Contains([]string{"ACCEPT", "DROP", "RETURN"}, rule.Target) && !rule.OtherMatches {
		addUnmodelled(&rule)
	}
	return rule
}

func listedDevice(rule *evidence.Rule, cell string) string {
	if cell[0] == '!' {
		addUnmodelled(rule)
	} else if cell != "*" && cell != "any" {
		return cell
	}
	return ""
}

func listedAddress(rule *evidence.Rule, cell string) netip.Prefix {
	if cell == "anywhere" || cell == "0.0.0.0/0" {
		return netip.Prefix{}
	}
	prefix, ok := parsePrefix(cell)
	if !ok {
		addUnmodelled(rule)
	}
	return prefix
}

// Without -n, ports have the names of /etc/services.
var portNames = strings.NewReplacer("otv", strconv.Itoa(k3s.VXLANPort), "vxlan", "4789")

func readListedMatches(rule *evidence.Rule, f []string) {
	for i := 0; i < len(f); i++ {
		word, next := f[i], wordAt(f, i+1)
		name, value, _ := strings.Cut(word, ":")
		modelled := true
		switch name {
		case "/*":
			for i < len(f) && f[i] != "*/" {
				i++
			}
		case "dpt", "dpts":
			rule.Ports, modelled = parsePorts(portNames.Replace(value))
		case "dports":
			rule.Ports, modelled = parsePorts(portNames.Replace(next))
			i++
		case "state", "ctstate":
			rule.States = strings.Split(next, ",")
			i++
		case "to":
			rule.NATAddress = parseNATAddress(value)
		case "reject-with":
			i++
		case "[goto]":
			rule.Goto = true
		case "mark", "match-set", "ADDRTYPE":
			if modelled = i+2 < len(f) && f[i+2] != "!"; modelled {
				i += readListedModule(rule, f[i:])
			}
		default:
			modelled = slices.Contains([]string{"tcp", "udp", "multiport", "random-fully"}, word)
		}
		if !modelled {
			addUnmodelled(rule)
			if word == "!" {
				// The rest of the rule is skipped, so that a negated match is not read as a plain one.
				return
			}
		}
	}
}

// readListedModule reads a match of at least three words, and returns how many it took after the first.
func readListedModule(rule *evidence.Rule, f []string) int {
	switch {
	case f[0] == "mark":
		readOptions(rule, []string{"-m", "mark", "--mark", f[2]})
	case f[0] == "match-set":
		readOptions(rule, []string{"--match-set", f[1], f[2]})
	case len(f) > 3:
		readOptions(rule, []string{"--" + f[2], f[3]})
		return 3
	default:
		addUnmodelled(rule)
	}
	return 2
}
