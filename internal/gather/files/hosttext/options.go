package hosttext

import (
	"cmp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// option is one option of an iptables rule.
type option struct {
	name    string
	values  []string
	negated bool
	// module is the latest -m before it.
	module string
}

func (o option) value() string { return wordAt(o.values, 0) }

// comparingOptions compare a field with a list.
var comparingOptions = map[string]evidence.PacketField{
	"-p": evidence.FieldProtocol, "-i": evidence.FieldIn, "-o": evidence.FieldOut,
	"-s": evidence.FieldSource, "--src-range": evidence.FieldSource,
	"-d": evidence.FieldDestination, "--dst-range": evidence.FieldDestination,
	"--sport": evidence.FieldSourcePort, "--sports": evidence.FieldSourcePort, "--ports": evidence.FieldEitherPort,
	"--dport": evidence.FieldDestinationPort, "--dports": evidence.FieldDestinationPort,
	"--ctstate": evidence.FieldState, "--state": evidence.FieldState, "--length": evidence.FieldLength,
	"--src-type": evidence.FieldSourceType, "--dst-type": evidence.FieldDestinationType,
}

// plainModules are the modules that match only on their options, and have no effect without one.
var plainModules = []string{
	"comment", "tcp", "udp", "multiport", "conntrack", "state", "mark", "set", "iprange", "length", "addrtype", "pkttype", "nfacct",
}

// readOptions reads the words of a rule that follow its chain.
func readOptions(rule *evidence.Rule, words []string) {
	var o option
	for len(words) > 0 {
		o.negated = words[0] == "!" && len(words) > 1
		if o.negated {
			words = words[1:]
		}
		end := 1
		for end < len(words) && words[end][0] != '-' && words[end] != "!" {
			end++
		}
		o.name, o.values, words = words[0], words[1:end], words[end:]
		switch {
		case o.name == "-c":
			rule.Packets = parseCounter(o.value())
		case o.name == "-j" || o.name == "-g":
			rule.Target, rule.Goto = o.value(), o.name == "-g"
		case o.name == "-m":
			if o.module = o.value(); !slices.Contains(plainModules, o.module) {
				addUnmodelled(rule)
			}
		case o.name == "--comment" || o.name == "--nfacct-name" || setPlainField(rule, o) || readTargetOption(rule, o):
		default:
			// An unknown option after the target belongs to the target.
			if match := matchOfOption(o); !isUnmodelled(match) || rule.Target == "" {
				addMatch(rule, match)
			}
		}
	}
}

// setPlainField stores an option if the rule has a field for it, and reports whether it did.
func setPlainField(rule *evidence.Rule, o option) bool {
	if o.negated {
		return false
	}
	ok := true
	switch value := o.value(); {
	case o.name == "-p":
		rule.Protocol = value
	case o.name == "-s":
		rule.From, ok = parsePrefix(value)
	case o.name == "-d":
		rule.To, ok = parsePrefix(value)
	case o.name == "-i":
		rule.In = value
	case o.name == "-o":
		rule.Out = value
	case (o.name == "--dport" || o.name == "--dports") && rule.Ports == nil:
		rule.Ports, ok = parsePorts(value)
	case (o.name == "--ctstate" || o.name == "--state") && rule.States == nil:
		rule.States = strings.Split(value, ",")
	default:
		ok = false
	}
	return ok
}

func readTargetOption(rule *evidence.Rule, o option) bool {
	switch {
	case o.name == "--to-source" || o.name == "--to-destination":
		rule.NATAddress = parseNATAddress(o.value())
	case o.name == "--notrack":
		rule.Target = "NOTRACK"
	case rule.Target == "MARK" && (o.name == "--set-xmark" || o.name == "--set-mark"):
		if bits, mask, ok := parseMark(o.value()); ok {
			rule.Mark = &evidence.MarkChange{Clear: mask, Flip: bits}
		}
	default:
		return false
	}
	return true
}

func matchOfOption(o option) evidence.Match {
	if field, compares := comparingOptions[o.name]; compares {
		return matchOf(field, o.negated, strings.Split(o.value(), ",")...)
	}
	switch {
	case o.name == "--pkt-type":
		return matchOfPacketType(o.value(), o.negated)
	case o.name == "--mark" && o.module == "mark":
		if bits, mask, ok := parseMark(o.value()); ok && mask != 0 {
			return evidence.Match{
				Fields: []evidence.PacketField{evidence.FieldMark}, Negated: o.negated, Mask: mask,
				Elements: []evidence.Element{{{Low: bits, High: bits}}},
			}
		}
	case o.name == "--match-set" && len(o.values) > 1:
		match := evidence.Match{Set: o.values[0], Negated: o.negated}
		for side := range strings.SplitSeq(o.values[1], ",") {
			field := evidence.FieldDestination
			if side == "src" {
				field = evidence.FieldSource
			}
			match.Fields = append(match.Fields, field)
		}
		return match
	}
	return evidence.Match{}
}

// matchOfPacketType expresses a packet type as a match on the destination's address type.
func matchOfPacketType(name string, negated bool) evidence.Match {
	if name == "unicast" || name == "host" {
		return matchOf(evidence.FieldDestinationType, negated, "LOCAL", "UNICAST")
	}
	return matchOf(evidence.FieldDestinationType, negated, name)
}

// parseMark reads bits[/mask].
func parseMark(text string) (bits, mask uint32, ok bool) {
	bitsText, maskText, _ := strings.Cut(text, "/")
	bits, bitsOK := parseUint32(bitsText)
	mask, maskOK := parseUint32(cmp.Or(maskText, allBits))
	return bits, mask, bitsOK && maskOK
}

const allBits = "0xffffffff"
