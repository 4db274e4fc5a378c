package hosttext

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// addUnmodelled records that a rule has a match that k3repro does not model.
func addUnmodelled(rule *evidence.Rule) { addMatch(rule, evidence.Match{}) }

func isUnmodelled(match evidence.Match) bool { return len(match.Fields) == 0 }

// addMatch keeps only one of a rule's unmodelled matches.
func addMatch(rule *evidence.Rule, match evidence.Match) {
	if !isUnmodelled(match) || !slices.ContainsFunc(rule.Matches, isUnmodelled) {
		rule.Matches, rule.OtherMatches = append(rule.Matches, match), true
	}
}

// matchOf compares one field with a list of values. It is not modelled if one of them cannot be read.
func matchOf(field evidence.PacketField, negated bool, texts ...string) evidence.Match {
	return withElements(evidence.Match{Fields: []evidence.PacketField{field}, Negated: negated}, texts)
}

// parseValue reads a value in the spelling of iptables or of nft.
func parseValue(field evidence.PacketField, text string) (evidence.Value, bool) {
	text = strings.Trim(text, `"`)
	if text == "" || text[0] == '$' {
		return evidence.Value{}, false
	}
	switch field {
	case evidence.FieldSource, evidence.FieldDestination:
		return parseAddresses(text)
	case evidence.FieldSourcePort, evidence.FieldDestinationPort, evidence.FieldEitherPort:
		return parseNumbers(portNames.Replace(text))
	case evidence.FieldMark, evidence.FieldLength:
		return parseNumbers(text)
	case evidence.FieldIn, evidence.FieldOut:
		return evidence.Value{Name: strings.Replace(text, "*", "+", 1)}, true
	case evidence.FieldState, evidence.FieldSourceType, evidence.FieldDestinationType:
		return evidence.Value{Name: strings.ToUpper(text)}, text[0] > '9'
	case evidence.FieldFamily:
		return evidence.Value{Name: cmp.Or(map[string]string{"ip": "ipv4"}[text], text)}, true
	default:
		return evidence.Value{Name: cmp.Or(protocolNumbers[text], text)}, true
	}
}

// parseAddresses reads an address, a network or a range.
func parseAddresses(text string) (evidence.Value, bool) {
	addresses, err := netipx.ParseIPRange(text)
	if err != nil {
		var network netip.Prefix
		network, _ = parsePrefix(text)
		addresses = netipx.RangeOfPrefix(network)
	}
	return evidence.Value{First: addresses.From(), Last: addresses.To()}, addresses.IsValid()
}

// parseNumbers reads a number, or a range with a dash or a colon.
func parseNumbers(text string) (evidence.Value, bool) {
	first, last, _ := strings.Cut(strings.Replace(text, ":", "-", 1), "-")
	low, lowOK := parseUint32(first)
	high, highOK := parseUint32(cmp.Or(last, first))
	return evidence.Value{Low: low, High: high}, lowOK && highOK
}

func parseUint32(text string) (uint32, bool) {
	n, err := strconv.ParseUint(text, 0, 32)
	return uint32(n), err == nil
}
