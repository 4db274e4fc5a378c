package firewall

import (
	"cmp"
	"math"
	"net/netip"
	"regexp"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// certainty is whether a rule matches. It is ordered, so that min is "and" and max is "or".
type certainty int

const (
	never certainty = iota
	maybe
	always
)

func known(matches bool) certainty {
	if matches {
		return always
	}
	return never
}

var protocolNames = map[string]string{"all": "", "0": "", "1": "icmp", "6": "tcp", "17": "udp"}

var byChanceOrRate = regexp.MustCompile(`-m (?:statistic|hashlimit|limit) |numgen |limit rate `)

// MatchesOnlySome reports whether a rule picks among equal packets, by chance or by their rate.
func MatchesOnlySome(rule *evidence.Rule) bool { return byChanceOrRate.MatchString(rule.Quote.Text) }

// Conditions returns all that a rule asks of a packet, in one form.
func Conditions(rule *evidence.Rule) []evidence.Match {
	var all []evidence.Match
	add := func(field evidence.PacketField, values ...evidence.Value) {
		match := evidence.Match{Fields: []evidence.PacketField{field}}
		for _, value := range values {
			if value != (evidence.Value{}) {
				match.Elements = append(match.Elements, evidence.Element{value})
			}
		}
		if len(match.Elements) > 0 {
			all = append(all, match)
		}
	}
	protocol := strings.ToLower(rule.Protocol)
	if name, isAlias := protocolNames[protocol]; isAlias {
		protocol = name
	}
	var ports, states []evidence.Value
	for _, r := range rule.Ports {
		ports = append(ports, evidence.Value{Low: number(r.First), High: number(r.Last)})
	}
	for _, name := range rule.States {
		states = append(states, evidence.Value{Name: name})
	}
	add(evidence.FieldProtocol, evidence.Value{Name: protocol})
	add(evidence.FieldSource, addressesOf(rule.From))
	add(evidence.FieldDestination, addressesOf(rule.To))
	add(evidence.FieldIn, evidence.Value{Name: rule.In})
	add(evidence.FieldOut, evidence.Value{Name: rule.Out})
	add(evidence.FieldDestinationPort, ports...)
	add(evidence.FieldState, states...)
	if rule.OtherMatches && len(rule.Matches) == 0 {
		return append(all, evidence.Match{})
	}
	return append(all, rule.Matches...)
}

func addressesOf(network netip.Prefix) evidence.Value {
	r := netipx.RangeOfPrefix(network)
	return evidence.Value{First: r.From(), Last: r.To()}
}

func number(n int) uint32 { return uint32(min(max(n, 0), math.MaxInt32)) }

// matches also reports whether a negated match is what makes the result uncertain.
func (w *walk) matches(chain *evidence.Chain, rule *evidence.Rule, s state) (result certainty, byNegation bool) {
	result = always
	for _, match := range Conditions(rule) {
		c := w.holds(chain, match, s)
		if c == never {
			return never, false
		}
		result, byNegation = min(result, c), byNegation || c == maybe && match.Negated
	}
	return result, byNegation
}

func (w *walk) holds(chain *evidence.Chain, match evidence.Match, s state) certainty {
	elements, isKnown := w.Elements(chain, match)
	if !isKnown {
		return maybe
	}
	if match.Mask != 0 {
		s.mark &= match.Mask
	}
	found := never
	for _, element := range elements {
		// iptables never matches a set with fewer sides than it has dimensions.
		all := known(len(element) <= len(match.Fields))
		for i := 0; i < len(element) && all != never; i++ {
			all = min(all, w.packet.has(match.Fields[i], element[i], s))
		}
		if found = max(found, all); found == always {
			break
		}
	}
	if match.Negated {
		return always - found
	}
	return found
}

// The kernel's default range of ephemeral ports, which VXLAN's source ports come from too.
const firstEphemeral, lastEphemeral = 32768, 60999

func (p Packet) has(field evidence.PacketField, value evidence.Value, s state) certainty {
	switch field {
	case evidence.FieldFamily:
		return known(value.Name == "ipv4")
	case evidence.FieldProtocol:
		return known(value.Name == p.Protocol)
	case evidence.FieldSource:
		return p.hasOnSide(p.From, value, s, evidence.FieldSourcePort, evidence.FieldIn)
	case evidence.FieldDestination:
		return p.hasOnSide(p.To, value, s, evidence.FieldDestinationPort, evidence.FieldOut)
	case evidence.FieldSourcePort:
		return within(value, cmp.Or(p.SourcePort, firstEphemeral), cmp.Or(p.SourcePort, lastEphemeral))
	case evidence.FieldDestinationPort:
		return within(value, max(p.Port, 1), cmp.Or(p.Port, math.MaxUint16))
	case evidence.FieldEitherPort:
		return max(p.has(evidence.FieldSourcePort, value, s), p.has(evidence.FieldDestinationPort, value, s))
	case evidence.FieldIn:
		return min(known(p.Direction != Outbound), isDevice(p.In, value.Name))
	case evidence.FieldOut:
		return min(known(p.Direction != Inbound), isDevice(p.Out, value.Name))
	case evidence.FieldState:
		return known(value.Name == p.connectionState(s))
	case evidence.FieldMark:
		return known(value.Low <= s.mark && s.mark <= value.High)
	case evidence.FieldLength:
		return within(value, p.Length, cmp.Or(p.Length, math.MaxUint16))
	case evidence.FieldSourceType:
		return isAddressType(value.Name, p.Direction == Outbound)
	case evidence.FieldDestinationType:
		return isAddressType(value.Name, p.Direction == Inbound)
	default:
		return maybe
	}
}

// hasOnSide compares an address, or the port or device that an ipset holds in its place.
func (p Packet) hasOnSide(address netip.Addr, value evidence.Value, s state, port, device evidence.PacketField) certainty {
	switch {
	case value.First.IsValid():
		return isAmong(address, netipx.IPRangeFrom(value.First, value.Last))
	case value.High > 0:
		return min(known(value.Name == "" || value.Name == p.Protocol), p.has(port, value, s))
	}
	return p.has(device, value, s)
}

// within compares a number that is known only to lie between low and high.
func within(value evidence.Value, low, high int) certainty {
	switch {
	case number(high) < value.Low || number(low) > value.High:
		return never
	case value.Low <= number(low) && number(high) <= value.High:
		return always
	}
	return maybe
}

func isAmong(address netip.Addr, addresses netipx.IPRange) certainty {
	switch prefix, _ := addresses.Prefix(); {
	case address.IsValid():
		return known(addresses.Contains(address))
	case addresses.From().Is6():
		return never
	case prefix.Bits() == 0:
		return always
	case !addresses.From().IsGlobalUnicast() && !addresses.To().IsGlobalUnicast():
		return never
	}
	return maybe
}

func isDevice(device, pattern string) certainty {
	prefix, isWildcard := strings.CutSuffix(pattern, "+")
	switch {
	case prefix == "":
		return always
	case device != "":
		fitsWildcard := isWildcard && strings.HasPrefix(device, prefix)
		return known(device == pattern || fitsWildcard)
	case isNoUplink(prefix):
		return never
	}
	return maybe
}

func isNoUplink(device string) bool {
	return device == "lo" || facts.IsPodDevice(device) || facts.HasPrefix(device, "docker", "virbr")
}

func (p Packet) connectionState(s state) string {
	switch {
	case s.untracked:
		return "UNTRACKED"
	case p.Established:
		return "ESTABLISHED"
	}
	return "NEW"
}

func isAddressType(name string, isLocal bool) certainty {
	if isLocal {
		return known(name == "LOCAL")
	}
	return known(name == "UNICAST")
}

// Applies reports whether a rule is sure to match a packet that no other rule has marked.
func (r *Rules) Applies(chain *evidence.Chain, rule *evidence.Rule, packet Packet) bool {
	match, _ := (&walk{Rules: r, packet: packet}).matches(chain, rule, state{})
	return match == always
}
