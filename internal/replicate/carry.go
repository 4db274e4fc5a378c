package replicate

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// mostLacking bounds the search in a file that holds a block list.
const mostLacking = 100

// everydayWords may be a node's name, but in a script they more often mean something else.
var everydayWords = setOf("k3s k3s-agent k3s-server rke2 server agent master worker node host control-plane etcd ubuntu debian localhost")

func filtered(names *namemap.Map, keep func(namemap.Entry) bool) *namemap.Map {
	return &namemap.Map{Entries: slices.DeleteFunc(slices.Clone(names.Entries), func(e namemap.Entry) bool { return !keep(e) })}
}

func withoutAddresses(names *namemap.Map) *namemap.Map {
	return filtered(names, func(e namemap.Entry) bool { return e.Kind == namemap.Firewall || e.Kind == namemap.Other })
}

// Carrier takes the words of a source's fixes into its replica, and the replica's words back for the runbook.
type Carrier struct {
	names    *namemap.Map
	scenario *scenario.Scenario
	toReal   *namemap.Replacer
	// written has each text of a fix file as its author wrote it.
	written map[string]string
	// lacking are the addresses in the texts that are nowhere in the lab.
	lacking []string
}

// NewCarrier refuses a map that was not written with the scenario. With a nil map it only looks for addresses that the lab lacks.
func NewCarrier(names *namemap.Map, s *scenario.Scenario) (*Carrier, error) {
	if names == nil {
		return &Carrier{names: &namemap.Map{}, scenario: s}, nil
	}
	if s.Replica == nil {
		return nil, fmt.Errorf("%s is not a replica, so it has no map", s.Name)
	}
	for _, entry := range names.Entries {
		if entry.Kind == namemap.Node && !hasMachine(s.Cluster, scenario.Target(entry.Alias)) {
			return nil, fmt.Errorf("the map has a node %q that %s lacks; give the map that replicate wrote with this file", entry.Alias, s.Name)
		}
	}
	c := &Carrier{names: &namemap.Map{Entries: slices.Clone(names.Entries)}, scenario: s, toReal: names.ToReal(), written: map[string]string{}}
	s.Replica.InSourceWords = c.inSourceWords
	return c, nil
}

func hasMachine(cluster scenario.Cluster, name scenario.Target) bool {
	for i := range max(cluster.ServerCount(), cluster.Agents) {
		if i < cluster.ServerCount() && name == scenario.NthServer(i) || i < cluster.Agents && name == scenario.Agent(i) {
			return true
		}
	}
	return false
}

func (c *Carrier) inSourceWords(text string) string {
	if written, isKnown := c.written[text]; isKnown {
		return written
	}
	return c.toReal.Replace(text)
}

// Node gives the machine that stands for a node. It leaves any other name as it is.
func (c *Carrier) Node(name string) string {
	if entry := find(c.names.Entries, func(e namemap.Entry) bool { return e.Kind == namemap.Node && e.Real == name }); entry != nil {
		return entry.Alias
	}
	return name
}

// FixFile gives a fix file in the lab's words. One that is not YAML stays as it is, for its reader to refuse.
func (c *Carrier) FixFile(data []byte) []byte {
	var root yaml.Node
	if c.toReal == nil || yaml.Unmarshal(data, &root) != nil || root.IsZero() || bytes.Contains(data, []byte("\n---\n")) {
		return data
	}
	isChanged := false
	var visit func(node *yaml.Node)
	visit = func(node *yaml.Node) {
		if node.Kind == yaml.ScalarNode {
			c.noteAddresses("", node.Value)
			carried := c.Node(node.Value)
			if carried == node.Value {
				carried = c.toLab().Replace(node.Value)
			}
			c.written[carried], isChanged = node.Value, isChanged || carried != node.Value
			node.Value = carried
		}
		for i, child := range node.Content {
			// The steps for scripts and playbooks carry their own files and variables.
			isKept := node.Kind == yaml.MappingNode && (i%2 == 0 || slices.Contains([]string{"file", "extraVars", "summary"}, node.Content[i-1].Value))
			if !isKept {
				visit(child)
			}
		}
	}
	visit(&root)
	if carried, err := yaml.Marshal(&root); err == nil && isChanged {
		return carried
	}
	return data
}

// Files has the scripts and playbooks of a fix put in the lab's words when they run. Their own text stays, for the runbook.
func (c *Carrier) Files(fix *scenario.Fix) {
	for _, steps := range [][]scenario.Step{fix.Steps, fix.Rollback} {
		for i := range steps {
			step := &steps[i]
			sources := step.Sources()
			for _, name := range slices.Sorted(maps.Keys(sources)) {
				c.noteAddresses(name, string(sources[name]))
			}
			if step.Playbook != nil {
				c.noteAddresses("", strings.Join(slices.Sorted(maps.Values(step.Playbook.ExtraVars)), " "))
			}
			switch {
			case c.toReal == nil:
			case step.Script != nil:
				step.Script.InLabWords = c.toLab().Replace
			case step.Playbook != nil:
				step.Playbook.InLabWords = c.toLab().Replace
			}
		}
	}
}

func (c *Carrier) toLab() *namemap.Replacer {
	return filtered(c.names, func(e namemap.Entry) bool { return !everydayWords[e.Real] }).ToAliases()
}

// noteAddresses adds to the map any network that holds all the nodes, and notes the addresses that the lab lacks.
// If the text is a whole file, they are noted with their lines.
func (c *Carrier) noteAddresses(file, text string) {
	cluster := c.scenario.Cluster
	nodeRange, _ := netip.ParsePrefix(cmp.Or(string(cluster.NodeRange), defaultNodeRange.String()))
	ranges := slices.Clone(sameEverywhere)
	for cidr := range strings.SplitSeq(fmt.Sprint(cmp.Or(cluster.ClusterCIDR, "10.42.0.0/16"), ",", cmp.Or(cluster.ServiceCIDR, "10.43.0.0/16")), ",") {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			ranges = append(ranges, prefix)
		}
	}
	for i, line := range strings.Split(text, "\n") {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		for _, word := range ipv4Text.FindAllString(line, -1) {
			span, isSpan := parseSpan(word)
			prefix, _ := span.Prefix()
			entry := find(c.names.Entries, func(e namemap.Entry) bool { return e.Real == word || e.Real == spell(span) })
			// A network such as 10.0.0.0/8 is meant for the nodes too, unless it is the cluster's new range.
			isClusters := func(own netip.Prefix) bool {
				return capacity.Contains(own, prefix) || own.Overlaps(prefix) && strings.Contains(strings.ToLower(line), "cidr")
			}
			isNetwork := span.From() != span.To()
			switch holdsNodes := isNetwork && c.holdsAllNodes(prefix); {
			case !isSpan || strings.HasPrefix(word, "255."):
			case entry != nil:
				if isNetwork {
					// It may be written with host bits.
					c.names.Add(namemap.Network, word, entry.Alias)
				}
			case capacity.Contains(prefix, nodeRange):
			case holdsNodes && !slices.ContainsFunc(ranges, prefix.Overlaps):
				c.names.Add(namemap.Network, word, labNetwork)
			case len(c.lacking) >= mostLacking:
			case holdsNodes, !slices.ContainsFunc(ranges, isClusters):
				if file != "" {
					word += fmt.Sprintf(" (%s, line %d)", file, i+1)
				}
				c.lacking = appendNew(c.lacking, word)
			}
		}
	}
}

func (c *Carrier) holdsAllNodes(prefix netip.Prefix) bool {
	nodes := filtered(c.names, func(e namemap.Entry) bool { return e.Kind == namemap.Address && strings.HasPrefix(e.Alias, "{{") }).Entries
	return len(nodes) > 0 && !slices.ContainsFunc(nodes, func(e namemap.Entry) bool {
		address, _ := netip.ParseAddr(e.Real)
		return !prefix.Contains(address)
	})
}

// TakeWarning names the addresses that the lab lacks, of those seen since the last call. It is empty if there are none.
func (c *Carrier) TakeWarning(fix scenario.Name) string {
	if len(c.lacking) == 0 {
		return ""
	}
	warning := fmt.Sprintf("The fix %s names %s, which the lab's machines do not have.", fix, say.List(say.Names(c.lacking)))
	if c.lacking = nil; c.toReal == nil && c.scenario.Replica != nil {
		warning += " To carry production's addresses into the lab, give --map to replicate and to run."
	}
	return warning
}
