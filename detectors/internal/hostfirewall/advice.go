package hostfirewall

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Blame sets a finding's culprits, and adds a fix with the commands of the tool that owns each rule.
// For a rule with no known owner, it uses the plain fix and puts iptables or nft commands before that fix's own.
func Blame(found *detector.Finding, plain detector.Fix, drops ...Drop) {
	found.Fixes = nil
	byOwner := map[*owner][]Drop{}
	for i, drop := range drops {
		if !slices.ContainsFunc(drops[:i], drop.hasSameRule) {
			found.Culprits = append(found.Culprits, drop.Culprit())
		}
		for _, o := range drop.openings(drop.hasSameRule) {
			found.Openings = append(found.Openings, detector.Opening{
				Node: drop.Host.Node, Chain: *detector.RuleIn(o.Base, nil),
				Peers: o.peers, Outbound: o.toPeers, Protocol: o.Packet.Protocol, Port: o.port,
			})
		}
		byOwner[ownerOf(drop)] = append(byOwner[ownerOf(drop)], drop)
	}
	for _, tool := range owners {
		if len(byOwner[tool]) > 0 {
			found.Fixes = append(found.Fixes, tool.fix(byOwner[tool], len(byOwner) == 1))
		}
	}
	if unowned := byOwner[nil]; len(unowned) > 0 {
		scripts := scriptsFor(unowned, func(d Drop) []string { return lists.Map(d.openings(d.hasSameRule), plainCommand) })
		plain.Commands = append(printed(unowned[0].facts, scripts), plain.Commands...)
		found.Fixes = append(found.Fixes, plain)
	}
	if dropped := describe(drops[0].openings(drops[0].hasSameRule)); len(dropped) > 1 {
		found.Details = append(found.Details, fmt.Sprintf("That one rule drops %s.", say.List(dropped)))
	}
}

// placeholder matches a word that the user must fill in.
var placeholder = regexp.MustCompile(`\b[A-Z]+_NETWORK\b|\bNODE_ADDRESS\b`)

// fix allows all the cluster's traffic that the tool drops, so that all findings for one host have the same fix.
func (tool *owner) fix(drops []Drop, isWholeFix bool) detector.Fix {
	var opened []opening
	scripts := scriptsFor(drops, func(d Drop) []string {
		openings := d.openings(func(other Drop) bool { return ownerOf(other) == tool })
		opened = append(opened, openings...)
		return tool.commands(openings)
	})
	fix := detector.Fix{
		Summary:  fmt.Sprintf(tool.summary, say.List(slices.Sorted(slices.Values(describe(opened))))),
		Caution:  tool.caution,
		Commands: printed(drops[0].facts, scripts),
	}
	isIncomplete := func(script detector.Script) bool {
		return script.Node == "" || slices.ContainsFunc(script.Commands, placeholder.MatchString)
	}
	if isWholeFix && !slices.ContainsFunc(scripts, isIncomplete) {
		fix.Scripts = scripts
	}
	return fix
}

func describe(openings []opening) []string { return lists.Unique(lists.Map(openings, opening.String)) }

// scriptsFor returns one script for each node, with each command once.
func scriptsFor(drops []Drop, commandsOf func(Drop) []string) []detector.Script {
	return lists.Map(lists.GroupBy(drops, func(d Drop) string { return d.Host.Node }), func(ofNode []Drop) detector.Script {
		return detector.Script{Node: ofNode[0].Host.Node, Commands: lists.Unique(slices.Concat(lists.Map(ofNode, commandsOf)...))}
	})
}

// printed returns each command once, with all the nodes that it is for.
func printed(f *rule.Facts, scripts []detector.Script) []string {
	var commands []string
	nodes := map[string][]string{}
	for _, script := range scripts {
		for _, command := range script.Commands {
			commands, nodes[command] = append(commands, command), append(nodes[command], script.Node)
		}
	}
	return lists.Map(lists.Unique(commands), func(command string) string { return f.Distro().On(command, nodes[command]...) })
}

func sudo(words ...string) string { return "sudo " + shellescape.QuoteCommand(words) }

// plainCommand changes only the rules that are loaded now.
func plainCommand(o opening) string {
	if o.Base.Backend == evidence.NFTables {
		return sudo(append([]string{"nft"}, nftRule(o)...)...)
	}
	return iptablesCommand(o, "-I", o.Base.Name)
}

func nftRule(o opening) []string {
	address := map[bool]string{false: "saddr", true: "daddr"}[o.toPeers]
	words := slices.Concat([]string{"insert", "rule"}, strings.Fields(o.Table()), []string{o.Base.Name, "ip", address, o.network()})
	if o.port > 0 {
		words = append(words, o.Packet.Protocol, "dport", strconv.Itoa(o.port))
	}
	return append(words, "accept")
}

func iptablesCommand(o opening, place ...string) string {
	program := "iptables"
	if o.Base.Backend == evidence.IPTablesLegacy {
		program = "iptables-legacy"
	}
	return sudo(slices.Concat([]string{program, "-t", o.Table()}, place, iptablesRule(o))...)
}

func iptablesRule(o opening) []string {
	var words []string
	if o.port > 0 {
		words = []string{"-p", o.Packet.Protocol, "--dport", strconv.Itoa(o.port)}
	}
	address := map[bool]string{false: "-s", true: "-d"}[o.toPeers]
	return append(words, address, o.network(), "-j", "ACCEPT")
}
