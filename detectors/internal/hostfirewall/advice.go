package hostfirewall

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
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
			found.Openings = append(found.Openings, o.Opening)
		}
		byOwner[ownerOf(drop)] = append(byOwner[ownerOf(drop)], drop)
	}
	for _, tool := range owners {
		if len(byOwner[tool]) > 0 {
			found.Fixes = append(found.Fixes, tool.fix(byOwner[tool], len(byOwner) == 1))
		}
	}
	if unowned := byOwner[nil]; len(unowned) > 0 {
		scripts := scriptsFor(unowned, func(d Drop) []string { return acceptAll(d.openings(d.hasSameRule)) })
		plain.Commands = append(printed(unowned[0].facts, scripts), plain.Commands...)
		found.Fixes = append(found.Fixes, plain)
	}
	if dropped := describe(drops[0].openings(drops[0].hasSameRule)); len(dropped) > 1 {
		found.Details = append(found.Details, fmt.Sprintf("That one rule drops %s.", say.List(dropped)))
	}
}

// fix allows all the cluster's traffic that the tool drops, so that all findings for one host have the same fix.
func (tool *owner) fix(drops []Drop, isWholeFix bool) detector.Fix {
	var opened []opening
	var managed []detector.Opening
	scripts := scriptsFor(drops, func(d Drop) []string {
		openings := d.openings(func(other Drop) bool { return ownerOf(other) == tool })
		opened = append(opened, openings...)
		if tool.manager == nil {
			return tool.commands(openings)
		}
		for i, o := range openings {
			openings[i].Manager = tool.manager(o)
			managed = append(managed, openings[i].Opening)
		}
		return acceptAll(openings)
	})
	fix := detector.Fix{
		Summary:  fmt.Sprintf(tool.summary, say.List(slices.Sorted(slices.Values(describe(opened))))),
		Caution:  tool.caution,
		Commands: printed(drops[0].facts, scripts),
	}
	isIncomplete := func(o opening) bool { return o.Node == "" || tool.hasPlaceholder(o) }
	if isWholeFix && !slices.ContainsFunc(opened, isIncomplete) {
		fix.Scripts, fix.Openings = scripts, managed
	}
	return fix
}

func acceptAll(openings []opening) (commands []string) {
	for _, o := range openings {
		commands = append(commands, o.accept().Commands()...)
	}
	return commands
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
