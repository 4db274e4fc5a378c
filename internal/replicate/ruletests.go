package replicate

import (
	"fmt"
	"math"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// mostAlternatives bounds the rules that one of the source's becomes.
const mostAlternatives = 64

// test is a match in the lab's terms. Its values are numbers, the lab's addresses, or words from fixed lists.
type test struct {
	field   evidence.PacketField
	negated bool
	mask    uint32
	values  []string
}

// knownWords are all the names that are copied.
var knownWords = map[evidence.PacketField][]string{
	evidence.FieldProtocol:        {"tcp", "udp", "icmp"},
	evidence.FieldFamily:          {"ipv4"},
	evidence.FieldState:           {"NEW", "ESTABLISHED", "RELATED", "INVALID", "UNTRACKED", "DNAT"},
	evidence.FieldSourceType:      {"LOCAL", "UNICAST", "BROADCAST", "MULTICAST"},
	evidence.FieldDestinationType: {"LOCAL", "UNICAST", "BROADCAST", "MULTICAST"},
}

// testsOf gives the lists of tests of which a packet must pass one. It is false if the rule cannot be told in the lab's terms.
func (c *firewallCopy) testsOf(chain *evidence.Chain, rule *evidence.Rule) ([][]test, bool) {
	all, isKnown := [][]test{nil}, true
	for _, match := range firewall.Conditions(rule) {
		choices, ok := c.choicesOf(chain, match)
		if isKnown = isKnown && ok && len(all)*len(choices) <= mostAlternatives; ok && len(choices) == 0 {
			return nil, true
		}
		if isKnown {
			all = crossed(all, choices)
		}
	}
	return all, isKnown && !slices.ContainsFunc(all, func(tests []test) bool { return !c.canSpell(tests) })
}

func crossed(lists, choices [][]test) [][]test {
	var product [][]test
	for _, list := range lists {
		for _, choice := range choices {
			product = append(product, slices.Concat(list, choice))
		}
	}
	return product
}

// choicesOf gives no choice for a match that never holds in the lab, and an empty one for a match that always does.
func (c *firewallCopy) choicesOf(chain *evidence.Chain, match evidence.Match) ([][]test, bool) {
	elements, isKnown := c.rules.Elements(chain, match)
	if !isKnown {
		return nil, false
	}
	isList := !slices.ContainsFunc(elements, func(e evidence.Element) bool { return len(e) != 1 || e[0].High > 0 && e[0].Name != "" })
	if isList {
		return c.choicesOfList(match, match.Fields[0], slices.Concat(elements...))
	}
	var choices [][]test
	for _, element := range elements {
		if match.Negated || len(element) > len(match.Fields) {
			return nil, false
		}
		ofElement := [][]test{nil}
		for i, value := range element {
			parts, ok := c.choicesOfList(match, match.Fields[i], []evidence.Value{value})
			if !ok {
				return nil, false
			}
			if ofElement = crossed(ofElement, parts); value.High > 0 && value.Name != "" {
				parts, _ = c.choicesOfList(match, evidence.FieldProtocol, []evidence.Value{{Name: value.Name}})
				ofElement = crossed(ofElement, parts)
			}
		}
		choices = append(choices, ofElement...)
	}
	return choices, true
}

func (c *firewallCopy) choicesOfList(match evidence.Match, field evidence.PacketField, values []evidence.Value) ([][]test, bool) {
	if len(values) > 0 {
		field = comparedField(field, values[0])
	}
	words, ok := c.wordsOf(field, values)
	switch {
	case !ok:
		return nil, false
	case len(words) == 0 || field == evidence.FieldFamily:
		if holds := len(words) > 0; holds != match.Negated {
			return [][]test{nil}, true
		}
		return nil, true
	}
	whole := test{field: field, negated: match.Negated, mask: match.Mask, values: words}
	if match.Negated || c.takesList(whole) {
		return [][]test{{whole}}, true
	}
	var choices [][]test
	for _, word := range words {
		choices = append(choices, []test{{field: field, mask: match.Mask, values: []string{word}}})
	}
	return choices, true
}

// comparedField tells what an ipset's side stands for by what the set holds.
func comparedField(field evidence.PacketField, value evidence.Value) evidence.PacketField {
	port, device := evidence.FieldDestinationPort, evidence.FieldOut
	if field == evidence.FieldSource {
		port, device = evidence.FieldSourcePort, evidence.FieldIn
	}
	switch {
	case field != evidence.FieldSource && field != evidence.FieldDestination, value.First.IsValid():
		return field
	case value.High > 0:
		return port
	}
	return device
}

// wordsOf leaves out the values that nothing in the lab has.
func (c *firewallCopy) wordsOf(field evidence.PacketField, values []evidence.Value) (words []string, ok bool) {
	if field == evidence.FieldSource || field == evidence.FieldDestination {
		return c.lab.addresses(values)
	}
	for _, value := range values {
		word := ""
		switch known, isNamed := knownWords[field]; {
		case field == evidence.FieldIn || field == evidence.FieldOut:
			word = c.lab.device(c.host, value.Name)
		case isNamed && slices.Contains(known, value.Name):
			word = value.Name
		case isNamed:
		case value.Low == value.High:
			word = fmt.Sprint(value.Low)
		default:
			word = fmt.Sprintf("%d-%d", value.Low, min(value.High, highestOf(field)))
		}
		if word != "" && !slices.Contains(words, word) {
			words = append(words, word)
		}
	}
	return words, true
}

func highestOf(field evidence.PacketField) uint32 {
	if field == evidence.FieldMark {
		return math.MaxUint32
	}
	return math.MaxUint16
}
