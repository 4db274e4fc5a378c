// Package hosttext reads what network tools print on a node.
package hosttext

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/merge"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// mostLines bounds memory. A large cluster's iptables-save has 100,000.
const mostLines = 300_000

// Parser reads addresses, routes, neighbours, firewalls and flannel's files.
type Parser struct {
	t      *transcript.Transcript
	blocks []*block
	// open is the block that the next line of its kind goes into.
	open  *block
	lines int

	table, listedChain string
	isIPv6             bool
	nft                nftPlace
}

// A block is consecutive output of one tool, and so certainly comes from one machine.
type block struct {
	evidence.Host
	format  string
	section int
	// seen holds the keys that come once in a listing, with their positions.
	seen map[string]int
}

// New returns a Parser for one text.
func New(t *transcript.Transcript) *Parser { return &Parser{t: t} }

// Starts reports whether a line is the start of one that Read knows.
func Starts(line transcript.Line) bool {
	_, isRoute := parseRoute(line.Fields)
	_, isNeighbour := parseNeighbour(line.Fields)
	return isRoute || isNeighbour || startsInterfaceLine(line) || startsFirewallLine(line.Fields) ||
		startsListingLine(line.Fields) || startsFileLine(line) || startsNFTLine(line) || startsSetLine(line.Fields) || startsKernelLine(line)
}

// Read reports whether it recognised a line. It must be given every line, in order.
func (p *Parser) Read(line transcript.Line) bool {
	if p.lines > mostLines {
		return false
	}
	known := p.readNFT(line) || p.readFirewall(line) || p.readListing(line) || p.readSet(line) || p.readInterface(line) ||
		p.readFDB(line) || p.readNeighbour(line) || p.readRoute(line) || p.readRoutingRule(line) || p.readSysctl(line) ||
		p.readOffload(line) || p.readSubnetEnv(line) || p.readReservations(line)
	if !known {
		return false
	}
	if p.lines++; p.lines > mostLines {
		// Half a firewall would mislead.
		p.blocks = slices.DeleteFunc(p.blocks, func(b *block) bool { return b == p.open })
		p.t.Evidence.AddGap("network state in "+p.t.Input.Name, fmt.Sprintf("it has more than %d lines", mostLines))
	}
	return true
}

// End is called when the output of one command ends.
func (p *Parser) End() {
	if p.open != nil && p.open.format == formatAddresses {
		p.open.AllInterfaces = p.listsAllInterfaces(p.open.Interfaces)
	}
	p.open, p.table, p.listedChain, p.isIPv6, p.nft = nil, "", "", false, nftPlace{}
}

// blockFor returns the block that a line belongs to. A repeated key starts a new block, since it shows a second listing.
// A collector's file has only one listing.
func (p *Parser) blockFor(format, key string) *block {
	isSameListing := p.continues(format) && (p.t.FromCollector || !p.open.has(key))
	if !isSameListing {
		p.open = &block{format: format, section: p.t.Section, seen: map[string]int{}}
		p.open.Node = cmp.Or(p.t.Input.Node, p.t.Machine)
		if p.t.Input.Node != "" {
			p.open.section = 0
		}
		if !p.inPod() {
			p.blocks = append(p.blocks, p.open)
		}
		p.t.NoteFormat(format)
	}
	if key != "" {
		p.open.seen[key] = 0
	}
	return p.open
}

func (b *block) has(key string) bool {
	_, seen := b.seen[key]
	return seen
}

func (p *Parser) continues(format string) bool {
	return p.open != nil && p.open.format == format && (p.t.Input.Node != "" || p.open.section == p.t.Section)
}

// inPod reports whether the command ran in a pod's network. Flannel's pods use the host's.
func (p *Parser) inPod() bool {
	command := p.t.Command
	return command.Has("exec") && !command.Has("docker") && !command.Mentions("flannel-") && !command.Mentions("canal-")
}

// Finish adds the hosts to the evidence. The blocks of a section make one host. If they contradict each other they come from
// several machines, and each block stays a host of its own.
func (p *Parser) Finish() {
	var hosts []evidence.Host
	for blocks := p.blocks; len(blocks) > 0; {
		n, whole, agree := 1, blocks[0].Host, true
		for ; n < len(blocks) && blocks[n].section == blocks[0].section; n++ {
			agree = agree && merge.CombineHost(&whole, blocks[n].Host)
		}
		if agree {
			hosts = append(hosts, whole)
		} else {
			for _, b := range blocks[:n] {
				hosts = append(hosts, b.Host)
			}
		}
		blocks = blocks[n:]
	}
	if p.t.Input.Node == "" {
		hosts = slices.DeleteFunc(hosts, isPodNetwork)
	}
	unnamed := 0
	for _, host := range hosts {
		if host.Node == "" {
			host.Input = p.t.Input.Name
			if unnamed++; unnamed > 1 {
				host.Input += fmt.Sprintf(" (part %d)", unnamed)
			}
		}
		p.t.Evidence.Hosts = append(p.t.Evidence.Hosts, host)
	}
}

// isPodNetwork recognises output from inside a pod. Its eth0 would otherwise look like a host network that overlaps the pod
// range.
func isPodNetwork(host evidence.Host) bool {
	var gateway netip.Addr
	toOtherPods := false
	for _, route := range host.Routes {
		switch {
		case route.Device != "eth0":
			return false
		case route.Destination.Bits() == 0:
			gateway = route.Via
		case route.Via == gateway && route.Destination.Contains(gateway):
			toOtherPods = true
		}
	}
	podDevice := false
	for _, device := range host.Interfaces {
		if device.Name != "lo" && device.Name != "eth0" {
			return false
		}
		podDevice = podDevice || slices.Contains(overlayMTUs, device.MTU)
	}
	return toOtherPods || podDevice
}

// overlayMTUs are the MTUs that flannel's backends give a pod when the host's is 1500 or 9001.
var overlayMTUs = []int{1450, 1472, 1420, 8951}

func parseAddr(text string) (netip.Addr, bool) {
	// A failed parse allocates its error, and most words are not addresses.
	if len(text) < 2 || !strings.ContainsAny(text[:min(len(text), 5)], ".:") {
		return netip.Addr{}, false
	}
	addr, err := netip.ParseAddr(text)
	return addr.WithZone(""), err == nil
}

// parsePrefix takes a bare address as a prefix of full length.
func parsePrefix(text string) (netip.Prefix, bool) {
	address, _, hasLength := strings.Cut(text, "/")
	addr, ok := parseAddr(address)
	if !ok || !hasLength {
		return netip.PrefixFrom(addr, addr.BitLen()), ok
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
}

// after returns the word that follows a keyword, or "".
func after(fields []string, keyword string) string {
	if i := slices.Index(fields, keyword); i >= 0 {
		return wordAt(fields, i+1)
	}
	return ""
}

// wordAt returns a word, or "" past the end.
func wordAt(words []string, i int) string {
	if i < len(words) {
		return words[i]
	}
	return ""
}
