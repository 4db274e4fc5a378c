// Package configtext reads ranges and versions from command lines, logs,
// configuration files and flannel's keys in etcd.
package configtext

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// LogPhrases are in every log line that ReadLog can use.
var LogPhrases = []string{
	"--cluster-cidr", "--allocate-node-cidrs", "--node-cidr-mask-size", "--service-cluster-ip-range", "FLAG: --cloud-provider=",
	"Starting k3s", "kubeletVersion=",
}

// Parser keeps the last word of each program on each node, since a log spans
// restarts with other flags and other versions.
type Parser struct {
	t        *transcript.Transcript
	settings map[place]int
	versions map[program]int

	// program is whose flags the lines being read are.
	program evidence.SettingOrigin
	// openFlag waits for its value.
	openFlag string
	// listKey is the key of config.yaml whose items are being read.
	listKey   configKey
	listItems []string
	// versionOf is whose gitVersion comes next.
	versionOf evidence.Component
	flannel   flannelState
}

type place struct {
	origin evidence.SettingOrigin
	node   string
}

type program struct {
	component evidence.Component
	node      string
}

// New starts on a transcript.
func New(t *transcript.Transcript) *Parser {
	return &Parser{t: t, settings: map[place]int{}, versions: map[program]int{}}
}

// Starts reports whether a line is the start of one that Read knows.
func Starts(line transcript.Line) bool {
	name, _, _ := strings.Cut(line.Fields[0], ":")
	_, isSetting := keyNamed(name)
	return isSetting || startsVersion(line.Text) || etcdKey(line.Fields[0]) != nil || strings.HasPrefix(line.Text, `{"Network"`) ||
		strings.HasPrefix(line.Text, `{"PublicIP"`) || line.Text[0] <= ' ' && (loneFlag(line) != "" || strings.HasSuffix(line.Text, ` \`))
}

// Read implements transcript.Parser.
func (p *Parser) Read(line transcript.Line) bool {
	return p.readVersion(line) || p.readFlannel(line) || p.readConfigKey(line) || p.readFlags(line, p.node())
}

// ReadTyped reads the line of a prompt, whose command may set ranges.
func (p *Parser) ReadTyped(line transcript.Line) {
	if !p.readFlannel(line) {
		p.readFlags(line, p.node())
	}
}

// ReadLog reads a log entry of a node.
func (p *Parser) ReadLog(line transcript.Line, node string) {
	if !p.readLoggedVersion(line, node) && (strings.Contains(line.Text, "Running ") || strings.Contains(line.Text, "FLAG: ")) {
		p.readFlags(line, node)
	}
}

// IsUsefulLog is false of a line that ReadLog would pass over.
func IsUsefulLog(text string) bool {
	return slices.ContainsFunc([]string{"Running ", "FLAG: ", "Starting k3s", "kubeletVersion="}, func(word string) bool {
		return strings.Contains(text, word)
	})
}

// End implements transcript.Parser.
func (p *Parser) End() {
	p.program, p.openFlag, p.listKey, p.versionOf, p.flannel = "", "", configKey{}, "", flannelState{}
}

func (p *Parser) node() string {
	if p.t.Input.Node != "" {
		return p.t.Input.Node
	}
	return p.t.Machine
}

// setting gives what a place has stated so far.
func (p *Parser) setting(origin evidence.SettingOrigin, node string, source evidence.Source) *evidence.Setting {
	ev, at := p.t.Evidence, place{origin, strings.Clone(node)}
	i, seen := p.settings[at]
	if !seen {
		i, p.settings[at] = len(ev.Settings), len(ev.Settings)
		ev.Settings = append(ev.Settings, evidence.Setting{Source: source, Origin: origin, Node: at.node})
	}
	return &ev.Settings[i]
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(` ,[]"'\`, r) })
}

func appendPrefixes(prefixes []netip.Prefix, list string) []netip.Prefix {
	for _, item := range splitList(list) {
		if prefix, err := netip.ParsePrefix(item); err == nil && !slices.Contains(prefixes, prefix.Masked()) {
			prefixes = append(prefixes, prefix.Masked())
		}
	}
	return prefixes
}

func appendAddresses(addresses []netip.Addr, list string) []netip.Addr {
	for _, item := range splitList(list) {
		if address, err := netip.ParseAddr(item); err == nil && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
