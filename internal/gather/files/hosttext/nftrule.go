package hosttext

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// nftWord is a quoted string, a list in braces or a plain word.
var nftWord = regexp.MustCompile(`"[^"]*"|\{[^}]*\}|[^\s{;]+`)

// nftSelectors are the expressions that are modelled, without "meta".
var nftSelectors = map[string]evidence.PacketField{
	"ip saddr": evidence.FieldSource, "ip daddr": evidence.FieldDestination,
	"ip protocol": evidence.FieldProtocol, "l4proto": evidence.FieldProtocol,
	"nfproto": evidence.FieldFamily, "protocol": evidence.FieldFamily,
	"tcp sport": evidence.FieldSourcePort, "udp sport": evidence.FieldSourcePort, "th sport": evidence.FieldSourcePort,
	"tcp dport": evidence.FieldDestinationPort, "udp dport": evidence.FieldDestinationPort, "th dport": evidence.FieldDestinationPort,
	"iif": evidence.FieldIn, "iifname": evidence.FieldIn, "oif": evidence.FieldOut, "oifname": evidence.FieldOut,
	"ct state": evidence.FieldState, "mark": evidence.FieldMark, "length": evidence.FieldLength, "ip length": evidence.FieldLength,
	"fib saddr type": evidence.FieldSourceType, "fib daddr type": evidence.FieldDestinationType,
}

// nftProtocols are the headers whose mention limits a rule to their protocol.
var nftProtocols = []string{"tcp", "udp", "icmp", "icmpv6", "sctp", "igmp", "esp", "ah"}

// nftVerdicts maps the statements that end a rule to their names in iptables.
var nftVerdicts = map[string]string{
	"accept": "ACCEPT", "drop": "DROP", "reject": "REJECT", "return": "RETURN", "continue": "", "queue": "NFQUEUE",
	"masquerade": "MASQUERADE", "snat": "SNAT", "dnat": "DNAT", "redirect": "REDIRECT",
}

func startsNFTStatement(word string) bool {
	_, isVerdict := nftVerdicts[word]
	_, isSelector := nftSelectors[word]
	others := []string{
		"ip", "ip6", "th", "ct", "meta", "fib", "counter", "log", "limit", "jump", "goto", "type", "policy", "set", "elements", "}",
	}
	return isVerdict || isSelector || slices.Contains(nftProtocols, word) || slices.Contains(others, word)
}

// nftRule reads the words of one rule.
type nftRule struct {
	rule  evidence.Rule
	words []string
}

// parseNFTRule returns one rule, or one for each element of a verdict map.
func parseNFTRule(quote evidence.Quote, text string) []evidence.Rule {
	text, _, _ = strings.Cut(text, " # handle ")
	r := nftRule{rule: evidence.Rule{Quote: quote}, words: nftWord.FindAllString(text, -1)}
	for len(r.words) > 0 && !r.readVerdict() {
		if r.readStatement() {
			continue
		}
		match := r.readSelectors()
		switch {
		case r.take("vmap"):
			return r.expandMap(match)
		case isUnmodelled(match):
			addUnmodelled(&r.rule)
		case r.take("set"):
			r.readAssignment(match)
		default:
			addMatch(&r.rule, r.readComparison(match))
		}
	}
	return []evidence.Rule{r.rule}
}

func (r *nftRule) next() string {
	word := wordAt(r.words, 0)
	r.take(word)
	return word
}

// take consumes the words if they come next.
func (r *nftRule) take(words ...string) bool {
	found := len(r.words) >= len(words) && slices.Equal(r.words[:len(words)], words)
	if found {
		r.words = r.words[len(words):]
	}
	return found
}

func (r *nftRule) readVerdict() bool {
	if target, isVerdict := nftVerdicts[r.words[0]]; isVerdict {
		r.rule.Target = cmp.Or(target, r.rule.Target)
		return true
	}
	r.rule.Goto = r.take("goto")
	if r.rule.Goto || r.take("jump") {
		r.rule.Target = r.next()
		return true
	}
	return false
}

// readStatement reads statements such as counter and log, and the few matches that nftSelectors cannot describe.
func (r *nftRule) readStatement() bool {
	switch {
	case r.take("counter", "packets"):
		r.rule.Packets = parseCounter(r.next())
	case r.take("counter"), r.take("log"), r.take("meta"):
	case r.take("bytes"), r.take("name"), r.take("comment"), r.take("prefix"), r.take("level"), r.take("group"):
		r.next()
	case r.take("notrack"):
		r.rule.Target = "NOTRACK"
	case r.take("ct", "status", "dnat"):
		addMatch(&r.rule, matchOf(evidence.FieldState, false, "DNAT"))
	case r.take("pkttype"):
		negated := r.take("!=")
		if name := r.next(); strings.HasPrefix(name, "{") {
			addUnmodelled(&r.rule)
		} else {
			addMatch(&r.rule, matchOfPacketType(name, negated))
		}
	case r.take("ct", "original"), r.take("ct", "reply"), r.take("ct", "mark"), r.take("ct", "status"):
		// The next word is a property of the connection. It must not be read as one of the packet.
		r.next()
		addUnmodelled(&r.rule)
	case r.take("ip6"):
		addMatch(&r.rule, matchOf(evidence.FieldFamily, false, "ipv6"))
	default:
		return false
	}
	return true
}

// readSelectors reads a selector or a concatenation, and returns no fields if it is not modelled. It always takes a word.
func (r *nftRule) readSelectors() evidence.Match {
	var match evidence.Match
	for more := true; more; more = r.take(".") {
		r.take("meta")
		if header := wordAt(r.words, 0); slices.Contains(nftProtocols, header) {
			r.rule.Protocol = header
		}
		var field evidence.PacketField
		for n := min(3, len(r.words)); n > 0 && field == ""; n-- {
			if field = nftSelectors[strings.Join(r.words[:n], " ")]; field != "" {
				r.words = r.words[n:]
			}
		}
		if field == "" {
			r.skipExpression()
			return evidence.Match{}
		}
		match.Fields = append(match.Fields, field)
	}
	return match
}

// skipExpression passes over a word and whatever is joined to it.
func (r *nftRule) skipExpression() {
	isLookup := r.take("fib")
	for r.next(); r.take("."); {
		r.next()
	}
	if isLookup {
		// The result of a lookup has a selector's name: fib saddr . iif oif.
		r.next()
	}
}

func (r *nftRule) readComparison(match evidence.Match) evidence.Match {
	if r.take("&") || r.take("and") {
		mask, ok := parseUint32(r.next())
		match.Mask = mask
		if !ok || mask == 0 || match.Fields[0] != evidence.FieldMark {
			return evidence.Match{}
		}
	}
	// An inequality becomes a range. "> 5" is "not 0-5".
	switch operator := wordAt(r.words, 0); {
	case r.take("<="), r.take(">"):
		return matchOf(match.Fields[0], operator == ">", "0-"+r.next())
	case r.take(">="), r.take("<"):
		return matchOf(match.Fields[0], operator == "<", r.next()+"-"+allBits)
	}
	match.Negated = r.take("!=")
	r.take("==")
	list := r.next()
	if name, isSet := strings.CutPrefix(list, "@"); isSet {
		match.Set = name
		return match
	}
	for strings.HasSuffix(list, ",") && len(r.words) > 0 {
		list += r.next()
	}
	for r.take(".") {
		list += " . " + r.next()
	}
	return withElements(match, nftItems(list))
}

func withElements(match evidence.Match, items []string) evidence.Match {
	for _, item := range items {
		parts := nftParts(item)
		if len(parts) != len(match.Fields) {
			return evidence.Match{}
		}
		element := make(evidence.Element, len(parts))
		for i, part := range parts {
			var ok bool
			if element[i], ok = parseValue(match.Fields[i], part); !ok {
				return evidence.Match{}
			}
		}
		match.Elements = append(match.Elements, element)
	}
	return match
}

// readAssignment reads "meta mark set N" and "meta mark set meta mark | N".
func (r *nftRule) readAssignment(match evidence.Match) {
	adds := r.take("meta", "mark", "|") || r.take("mark", "|")
	if bits, ok := parseUint32(r.next()); ok && match.Fields[0] == evidence.FieldMark {
		r.rule.Mark = &evidence.MarkChange{Clear: math.MaxUint32, Flip: bits}
		if adds {
			r.rule.Mark.Clear = bits
		}
	}
}

func (r *nftRule) expandMap(match evidence.Match) []evidence.Rule {
	list := r.next()
	if !strings.HasPrefix(list, "{") {
		// A named map is not read. It is treated as a jump to an unknown chain.
		r.rule.Target = list
		return []evidence.Rule{r.rule}
	}
	var rules []evidence.Rule
	for _, item := range nftItems(list) {
		key, verdict, _ := strings.Cut(item, " : ")
		branch := nftRule{rule: r.rule, words: strings.Fields(verdict)}
		branch.rule.Matches = slices.Clone(r.rule.Matches)
		addMatch(&branch.rule, withElements(match, []string{key}))
		if len(branch.words) > 0 && branch.readVerdict() {
			rules = append(rules, branch.rule)
		}
	}
	return rules
}
