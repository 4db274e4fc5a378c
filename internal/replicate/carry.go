package replicate

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/internal/text/yamlslip"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// mostUnknown limits the unknown addresses that are noted, since a file may hold a long block list.
const mostUnknown = 100

// commonWords may be a node's name, but in a script they more often mean something else.
var commonWords = setOf("k3s k3s-agent k3s-server rke2 server agent master worker node host control-plane etcd ubuntu debian localhost")

func toAliases(names *namemap.Map, matches func(namemap.Entry) bool) *namemap.Replacer {
	return (&namemap.Map{Entries: lists.Filter(names.Entries, matches)}).ToAliases()
}

// Carrier translates a user's fixes from the source's names to the replica's, and back again for the runbook.
type Carrier struct {
	names    *namemap.Map
	scenario *scenario.Scenario
	toReal   *namemap.Replacer
	// written maps each translated text of a fix file to its original.
	written map[string]string
	// unknown are the addresses in the fixes that the lab does not have.
	unknown []string
}

// NewCarrier refuses a map that was not written with the scenario. With a nil map it only looks for addresses that the lab lacks.
func NewCarrier(names *namemap.Map, s *scenario.Scenario) (*Carrier, error) {
	c := &Carrier{names: &namemap.Map{}, scenario: s, written: map[string]string{}}
	if names == nil {
		return c, nil
	}
	if s.Replica == nil {
		return nil, fmt.Errorf("%s is not a replica, so it has no map", s.Name)
	}
	for _, entry := range names.Entries {
		if entry.Kind == namemap.Node && !slices.Contains(s.Cluster.NodeNames(), scenario.Target(entry.Alias)) {
			return nil, fmt.Errorf("the map has a node %q that %s lacks; give the map that replicate wrote with this file",
				entry.Alias, s.Name)
		}
	}
	c.names.Entries, c.toReal = slices.Clone(names.Entries), names.ToReal()
	s.Replica.InSourceWords = c.inSourceWords
	return c, nil
}

func (c *Carrier) inSourceWords(text string) string {
	if written, isKnown := c.written[text]; isKnown {
		return written
	}
	return c.toReal.Replace(text)
}

// Node returns the lab machine of a source's node. It leaves any other name as it is.
func (c *Carrier) Node(name string) string {
	if entry := find(c.names.Entries, func(e namemap.Entry) bool { return e.Kind == namemap.Node && e.Real == name }); entry != nil {
		return entry.Alias
	}
	return name
}

// untranslatedKeys hold prose, or the files and variables that Files translates.
var untranslatedKeys = setOf("summary file extraVars")

// FixFile translates a fix file, and notes its unknown addresses.
// A file that is not one YAML document is returned as it is, so that the loader reports the mistake.
func (c *Carrier) FixFile(data []byte) []byte {
	documents, _ := yamlslip.Parse(data)
	if documents = lists.Filter(documents, func(d *yaml.Node) bool { return d.Tag != "!!null" }); len(documents) != 1 {
		return data
	}
	isChanged := false
	var visit func(key string, node *yaml.Node)
	visit = func(key string, node *yaml.Node) {
		if untranslatedKeys[key] {
			return
		}
		if node.Kind == yaml.ScalarNode {
			// A range that the fix gives to the cluster is not an address of a machine.
			if !strings.Contains(strings.ToLower(key), "cidr") {
				c.noteAddresses("", node.Value)
			}
			carried := c.Node(node.Value)
			if carried == node.Value {
				carried = c.toLab().Replace(node.Value)
			}
			c.written[carried], isChanged = node.Value, isChanged || carried != node.Value
			node.Value = carried
		}
		for i, child := range node.Content {
			if node.Kind != yaml.MappingNode {
				visit(key, child)
			} else if i%2 == 1 {
				visit(node.Content[i-1].Value, child)
			}
		}
	}
	visit("", documents[0])
	if carried, err := yaml.Marshal(documents[0]); err == nil && isChanged {
		return carried
	}
	return data
}

// Files sets up the scripts and playbooks of a fix to be translated when they run. The runbook keeps their original text.
func (c *Carrier) Files(fix *scenario.Fix) {
	for _, step := range slices.Concat(fix.Steps, fix.Rollback) {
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

func (c *Carrier) toLab() *namemap.Replacer {
	return toAliases(c.names, func(e namemap.Entry) bool { return !commonWords[e.Real] })
}

// noteAddresses notes the addresses in a text that the lab lacks, with their lines if file is given. It also maps each network
// that holds all the nodes to the lab's network.
func (c *Carrier) noteAddresses(file, text string) {
	cluster := c.scenario.Cluster
	nodeRange, _ := netip.ParsePrefix(cmp.Or(string(cluster.NodeRange), defaultNodeRange.String()))
	ranges := slices.Clone(universalRanges)
	cidrs := cmp.Or(cluster.ClusterCIDR, k3s.ClusterCIDR) + "," + cmp.Or(cluster.ServiceCIDR, k3s.ServiceCIDR)
	for cidr := range strings.SplitSeq(string(cidrs), ",") {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			ranges = append(ranges, prefix)
		}
	}
	for i, line := range strings.Split(text, "\n") {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		for _, word := range ipv4Text.FindAllString(line, -1) {
			span, isRange := parseRange(word)
			prefix, _ := span.Prefix()
			entry := find(c.names.Entries, func(e namemap.Entry) bool { return e.Real == word || e.Real == formatRange(span) })
			// A network such as 10.0.0.0/8 is meant for the nodes too, unless it is the cluster's new range.
			isClusterRange := func(own netip.Prefix) bool {
				isNewRange := own.Overlaps(prefix) && strings.Contains(strings.ToLower(line), "cidr")
				return isNewRange || capacity.Contains(own, prefix)
			}
			isNetwork := span.From() != span.To()
			switch holdsNodes := isNetwork && c.holdsAllNodes(prefix); {
			case !isRange || strings.HasPrefix(word, "255."):
			case entry != nil:
				if isNetwork {
					// It may be written with host bits.
					c.names.Add(namemap.Network, word, entry.Alias)
				}
			case capacity.Contains(prefix, nodeRange):
			case holdsNodes && !slices.ContainsFunc(ranges, prefix.Overlaps):
				c.names.Add(namemap.Network, word, labNetwork)
			case len(c.unknown) >= mostUnknown:
			case holdsNodes, !slices.ContainsFunc(ranges, isClusterRange):
				if file != "" {
					word += fmt.Sprintf(" (%s, line %d)", file, i+1)
				}
				c.unknown = appendNew(c.unknown, word)
			}
		}
	}
}

func (c *Carrier) holdsAllNodes(prefix netip.Prefix) bool {
	isNode := func(e namemap.Entry) bool { return e.Kind == namemap.Address && strings.HasPrefix(e.Alias, "{{") }
	nodes := lists.Filter(c.names.Entries, isNode)
	return len(nodes) > 0 && !slices.ContainsFunc(nodes, func(e namemap.Entry) bool {
		address, _ := netip.ParseAddr(e.Real)
		return !prefix.Contains(address)
	})
}

// TakeWarning returns a warning about the unknown addresses seen since the last call, or "" if there are none.
func (c *Carrier) TakeWarning(fix scenario.Name) string {
	if len(c.unknown) == 0 {
		return ""
	}
	warning := fmt.Sprintf("The fix %s names %s, which the lab's machines do not have.", fix, say.List(say.Names(c.unknown)))
	if c.unknown = nil; c.toReal == nil && c.scenario.Replica != nil {
		warning += " To carry production's addresses into the lab, give --map to replicate and to run."
	}
	return warning
}
