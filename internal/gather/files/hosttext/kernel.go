package hosttext

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const formatOffloads = "offloads"

// sysctlLine matches sysctl's output. Configuration files, which do not show the present value, seldom have the spaces.
var sysctlLine = regexp.MustCompile(`^(net\.(?:ipv4|ipv6|bridge|netfilter)\.[\w./-]+) = ([\d\s-]+)$`)

func startsKernelLine(line transcript.Line) bool {
	f := line.Fields
	_, isFDB := parseFDB(f)
	return isFDB || isRoutingRule(f) || isOffloadHeading(f) || sysctlLine.MatchString(line.Text)
}

func (p *Parser) readSysctl(line transcript.Line) bool {
	printsFile := p.t.Command.Has("cat", "grep") && !p.t.Command.Has("sysctl")
	if printsFile || !strings.HasPrefix(line.Fields[0], "net.") {
		return false
	}
	match := sysctlLine.FindStringSubmatch(strings.TrimSpace(line.Text))
	if match != nil {
		b := p.blockFor("sysctls", "")
		// The last value counts, because people paste a value and then the command that changed it.
		b.Sysctls = slices.DeleteFunc(b.Sysctls, func(earlier evidence.HostValue) bool { return earlier.Name == match[1] })
		b.Sysctls = append(b.Sysctls, evidence.HostValue{Source: line.Source, Name: match[1], Value: match[2]})
	}
	return match != nil
}

// parseFDB reads a tunnel's entry in bridge fdb.
func parseFDB(f []string) (entry evidence.FDBEntry, ok bool) {
	if entry.Destination, ok = parseAddr(after(f, "dst")); ok {
		entry.MAC, entry.Device = parseMAC(f[0]), after(f, "dev")
	}
	return entry, entry.MAC != ""
}

func (p *Parser) readFDB(line transcript.Line) bool {
	entry, ok := parseFDB(line.Fields)
	// ip -f bridge neigh prints the same entries in the form of neighbours.
	if n, isNeighbour := parseNeighbour(line.Fields); isNeighbour && p.t.Command.Has("bridge") {
		entry, ok = evidence.FDBEntry{MAC: n.MAC, Device: n.Device, Destination: n.Address}, true
	}
	if !ok {
		return false
	}
	entry.Source, entry.Device = line.Source, cmp.Or(entry.Device, p.t.Command.After("dev"))
	b := p.blockFor("forwarding database", "")
	b.FDB = append(b.FDB, entry)
	return true
}

func isRoutingRule(f []string) bool {
	priority, hasColon := strings.CutSuffix(f[0], ":")
	return len(f) > 3 && (f[1] == "from" || f[1] == "not") && hasColon && parseCounter(priority) != nil
}

func (p *Parser) readRoutingRule(line transcript.Line) bool {
	f := line.Fields
	if !isRoutingRule(f) {
		return false
	}
	rule := evidence.RoutingRule{Source: line.Source}
	rule.Priority, _ = strconv.Atoi(f[0][:len(f[0])-1])
	for i := 1; i < len(f); i++ {
		switch word, value := f[i], wordAt(f, i+1); {
		case slices.Contains(rejectTypes, word):
			rule.Type = word
			continue
		case word == "from":
			rule.From, _ = parsePrefix(value)
		case word == "to":
			rule.To, _ = parsePrefix(value)
		case word == "lookup":
			rule.Table = value
		case word != "proto":
			rule.OtherMatches = true
			continue
		}
		i++
	}
	b := p.blockFor("routing rules", "")
	b.RoutingRules = append(b.RoutingRules, rule)
	return true
}

func isOffloadHeading(f []string) bool {
	return len(f) == 3 && f[0] == "Features" && f[1] == "for" && strings.HasSuffix(f[2], ":")
}

// readOffload reads ethtool -k, and keeps the features that concern checksums and tunnels.
func (p *Parser) readOffload(line transcript.Line) bool {
	f := line.Fields
	if isOffloadHeading(f) {
		name := strings.TrimSuffix(f[2], ":")
		b := p.blockFor(formatOffloads, name)
		b.Interfaces = append(b.Interfaces, evidence.Interface{Source: line.Source, Name: name, Offloads: map[string]bool{}})
		return true
	}
	feature, isFeature := strings.CutSuffix(f[0], ":")
	hasState := len(f) > 1 && (f[1] == "on" || f[1] == "off")
	if !p.continues(formatOffloads) || !isFeature || !hasState {
		return false
	}
	if strings.Contains(feature, "checksum") || strings.Contains(feature, "udp_tnl") {
		p.open.Interfaces[len(p.open.Interfaces)-1].Offloads[feature] = f[1] == "on"
	}
	return true
}
