package hosttext

import (
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	formatSubnetEnv = "subnet.env"
	reservationsDir = "/cni/networks"
)

var (
	subnetEnvValue   = regexp.MustCompile(`FLANNEL_(?:IPV6_)?(NETWORK|SUBNET)=["']?([\da-fA-F.:/,]+)`)
	subnetEnvMissing = regexp.MustCompile(`^\s*(?:\S*/)?(?:cat|ls|stat|head|more): ` +
		`[^/]*(?:/var)?/run/flannel(?:/|/subnet\.env)?['"]?: No such file`)
)

func startsFileLine(line transcript.Line) bool {
	first := line.Fields[0]
	return strings.HasPrefix(first, "FLANNEL_") || first == "cat:" || first == "ls:" ||
		strings.HasPrefix(first, k3s.ReservationsDir)
}

func (p *Parser) readSubnetEnv(line transcript.Line) bool {
	if strings.Contains(line.Text, "No such file") && subnetEnvMissing.MatchString(line.Text) {
		p.blockFor(formatSubnetEnv, "FLANNEL_SUBNET").SubnetEnv = &evidence.SubnetEnv{Source: line.Source, Missing: true}
		p.open = nil
		return true
	}
	if !strings.Contains(line.Text, "FLANNEL_") {
		return false
	}
	if mtu, isMTU := strings.CutPrefix(line.Fields[0], "FLANNEL_MTU="); isMTU && p.continues(formatSubnetEnv) && p.open.SubnetEnv != nil {
		p.open.SubnetEnv.MTU, _ = strconv.Atoi(mtu)
	}
	values := subnetEnvValue.FindAllStringSubmatch(line.Text, -1)
	for _, value := range values {
		key, _, _ := strings.Cut(value[0], "=")
		b := p.blockFor(formatSubnetEnv, key)
		if b.SubnetEnv == nil {
			b.SubnetEnv = &evidence.SubnetEnv{Source: line.Source}
		}
		for text := range strings.SplitSeq(value[2], ",") {
			switch prefix, err := netip.ParsePrefix(text); {
			case err != nil:
			case value[1] == "NETWORK":
				b.SubnetEnv.Networks = append(b.SubnetEnv.Networks, prefix.Masked())
			default:
				b.SubnetEnv.Subnets = append(b.SubnetEnv.Subnets, prefix)
			}
		}
	}
	return len(values) > 0 || strings.HasPrefix(line.Fields[0], "FLANNEL_")
}

// readReservations reads find or ls of host-local's folder, which has a file
// named for each address.
func (p *Parser) readReservations(line transcript.Line) bool {
	listing := p.t.Command.Mentions(reservationsDir) && p.t.Command.Has("ls", "ll", "find")
	isLonePath := len(line.Fields) == 1 && strings.Contains(line.Text, reservationsDir+"/")
	if !listing && !isLonePath {
		return false
	}
	b := p.blockFor("pod address reservations", "")
	if b.Reservations == nil {
		b.Reservations = &evidence.Reservations{Source: line.Source}
	}
	found := !listing
	for _, word := range line.Fields {
		name := path.Base(word)
		if address, ok := parseAddr(name); ok && !b.has(name) {
			b.Reservations.Addresses = append(b.Reservations.Addresses, address)
			b.seen[name], found = 0, true
		}
	}
	return found
}
