package hosttext

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const formatSets = "ipsets"

func isSetHeading(f []string) bool {
	if len(f) < 3 || f[0] != "create" {
		return false
	}
	method, _, hasDimensions := strings.Cut(f[2], ":")
	return hasDimensions && slices.Contains([]string{"hash", "bitmap", "list"}, method)
}

func startsSetLine(f []string) bool {
	isElement := len(f) > 2 && f[0] == "add" && f[2][0] >= '0' && f[2][0] <= '9'
	return isElement || isSetHeading(f)
}

// readSet reads ipset save.
func (p *Parser) readSet(line transcript.Line) bool {
	f := line.Fields
	if isSetHeading(f) {
		firewall := p.blockFor(formatSets, f[1]).firewall()
		_, dimensions, _ := strings.Cut(f[2], ":")
		unread := slices.ContainsFunc(strings.Split(dimensions, ","), func(dimension string) bool {
			return !slices.Contains([]string{"ip", "net", "port", "iface"}, dimension)
		})
		// With the netmask option, each element covers a whole network, which is not modelled.
		firewall.Sets = append(firewall.Sets, evidence.Set{Source: line.Source, Name: f[1], Unread: unread || slices.Contains(f, "netmask")})
		return true
	}
	if len(f) < 3 || f[0] != "add" || !p.continues(formatSets) || !p.open.has(f[1]) {
		return false
	}
	sets := p.open.Firewall.Sets
	set := &sets[len(sets)-1]
	if set.Name != f[1] {
		set = &sets[slices.IndexFunc(sets, func(s evidence.Set) bool { return s.Name == f[1] })]
	}
	var element evidence.Element
	for text := range strings.SplitSeq(f[2], ",") {
		element = append(element, parseSetValue(text))
	}
	set.Elements, set.Unread = append(set.Elements, element), set.Unread || slices.Contains(f[3:], "nomatch")
	return true
}

// parseSetValue reads addresses, ports with or without their protocol, or a name.
func parseSetValue(text string) evidence.Value {
	if addresses, ok := parseAddresses(text); ok {
		return addresses
	}
	protocol, ports, hasProtocol := strings.Cut(text, ":")
	if !hasProtocol {
		protocol, ports = "", text
	}
	if numbers, ok := parseNumbers(ports); ok {
		numbers.Name = protocol
		return numbers
	}
	return evidence.Value{Name: strings.Replace(strings.Trim(text, `"`), "*", "+", 1)}
}
