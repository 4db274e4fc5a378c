// Package configtext reads ranges and versions from command lines, logs,
// configuration files and flannel's keys in etcd.
package configtext

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// LogPhrases has a phrase from every log line that ReadLog can use.
var LogPhrases = []string{
	"--cluster-cidr", "--allocate-node-cidrs", "--node-cidr-mask-size", "--service-cluster-ip-range", "FLAG: --cloud-provider=",
	"Starting k3s", "kubeletVersion=",
}

// Parser keeps the latest settings and version of each program on each node, since a log spans restarts.
type Parser struct {
	t        *transcript.Transcript
	settings map[place]int
	versions map[program]int
	// leases has the position of each lease in flannel's store, counting from 1.
	leases map[netip.Prefix]int

	// program is the program whose flags are being read.
	program evidence.SettingOrigin
	// openFlag is a flag whose value is on the next line.
	openFlag string
	// listKey is the key of config.yaml whose items are being read.
	listKey   configKey
	listItems []string
	// versionOf is the component that the next gitVersion belongs to.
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

// New returns a Parser for one text.
func New(t *transcript.Transcript) *Parser {
	return &Parser{t: t, settings: map[place]int{}, versions: map[program]int{}, leases: map[netip.Prefix]int{}}
}

// Starts reports whether a line is the start of one that Read knows.
func Starts(line transcript.Line) bool {
	name, _, _ := strings.Cut(line.Fields[0], ":")
	_, isSetting := keyNamed(name)
	_, isVersion := versionLine(line.Text)
	isFlannelJSON := strings.HasPrefix(line.Text, `{"Network"`) || strings.HasPrefix(line.Text, `{"PublicIP"`)
	if isSetting || isFlannelJSON || isVersion || etcdKey(line.Fields[0]) != nil {
		return true
	}
	isIndented := line.Text[0] <= ' '
	return isIndented && (loneFlag(line) != "" || strings.HasSuffix(line.Text, ` \`))
}

// Read reports whether it recognised a line. It must be given every line, in order.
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

// IsUsefulLog reports whether ReadLog may find something in a line.
func IsUsefulLog(text string) bool {
	return slices.ContainsFunc([]string{"Running ", "FLAG: ", "Starting k3s", "kubeletVersion="}, func(word string) bool {
		return strings.Contains(text, word)
	})
}

// End is called when the output of one command ends.
func (p *Parser) End() {
	p.program, p.openFlag, p.listKey, p.versionOf, p.flannel = "", "", configKey{}, "", flannelState{}
}

func (p *Parser) node() string { return cmp.Or(p.t.Input.Node, p.t.Machine) }

// setting returns the Setting of a program on a node, and adds it if it is new.
func (p *Parser) setting(origin evidence.SettingOrigin, node string, source evidence.Source) *evidence.Setting {
	ev, at := p.t.Evidence, place{origin, node}
	i, seen := p.settings[at]
	if !seen {
		i, p.settings[at] = len(ev.Settings), len(ev.Settings)
		ev.Settings = append(ev.Settings, evidence.Setting{Source: source, Origin: origin, Node: node})
	}
	return &ev.Settings[i]
}
