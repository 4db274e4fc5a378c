package replicate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/text/yamlslip"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// commonWords may be a node's name, but in a script they more often mean something else.
var commonWords = setOf("k3s k3s-agent k3s-server rke2 server agent master worker node host control-plane etcd ubuntu debian localhost")

// Carrier translates a user's fixes from the source's names to the replica's, and back again for the runbook.
type Carrier struct {
	names    *namemap.Map
	scenario *scenario.Scenario
	hasMap   bool
	// uplinks are the source's names for its nodes' uplinks.
	uplinks []string
	// written pairs each text of the latest fix file with its translation, if that differs.
	written namemap.Map
	// unknown are the addresses in the fixes that the lab does not have.
	unknown []string
	// refusals say what the lab cannot rehearse as it is written.
	refusals []error
}

// NewCarrier refuses a map that was not written with the scenario. With a nil map it only looks for addresses that the lab lacks.
func NewCarrier(names *namemap.Map, s *scenario.Scenario) (*Carrier, error) {
	c := &Carrier{names: &namemap.Map{}, scenario: s, hasMap: names != nil}
	if names == nil {
		return c, nil
	}
	if s.Replica == nil {
		return nil, fmt.Errorf("%s is not a replica, so it has no map", s.Name)
	}
	for _, entry := range names.Entries {
		switch {
		case entry.Kind == namemap.Node && !slices.Contains(s.Cluster.NodeNames(), scenario.Target(entry.Alias)):
			return nil, fmt.Errorf("the map has a node %q that %s lacks; give the map that replicate wrote with this file",
				entry.Alias, s.Name)
		case entry.Kind == namemap.Device && entry.Alias == labUplink:
			c.uplinks = append(c.uplinks, entry.Real)
		}
	}
	c.names.Entries, c.names.NodeAddresses = slices.Clone(names.Entries), names.NodeAddresses
	// If production's uplink has another name, a fix that names the lab's uplink means some other device.
	if len(c.uplinks) > 0 && !slices.ContainsFunc(names.Entries, func(e namemap.Entry) bool { return e.Real == labUplink }) {
		c.names.Add(namemap.Device, labUplink, "other0")
	}
	for _, device := range lists.Filter(c.names.Entries, func(e namemap.Entry) bool { return e.Kind == namemap.Device }) {
		c.names.Add(namemap.Other, "ansible_"+device.Real, "ansible_"+device.Alias) // Ansible has a fact for each device.
	}
	if len(c.uplinks) > 1 {
		c.written.Add(namemap.Device, "THE_UPLINK", labUplink)
	}
	s.Replica.InSourceWords = c.takeWayBack()
	return c, nil
}

// takeWayBack returns a translation to the source's names. It restores each text that noteWritten recorded since the last call.
func (c *Carrier) takeWayBack() func(string) string {
	back := namemap.Map{Entries: slices.Concat(c.written.Entries, c.names.Entries)}
	c.written = namemap.Map{}
	return back.ToReal().Replace
}

func (c *Carrier) refuse(format string, args ...any) {
	c.refusals = append(c.refusals, fmt.Errorf(format, args...))
}

// noteWritten records a translation, so that the runbook can give the user's text back. A step may quote that text.
func (c *Carrier) noteWritten(written, carried string) {
	if written, carried = strings.TrimSpace(written), strings.TrimSpace(carried); written == carried {
		return
	}
	if other := lists.Find(c.written.Entries, func(e namemap.Entry) bool { return e.Alias == carried && e.Real != written }); other != nil {
		c.refuse("%q and %q become the same text in the lab, so the runbook could not tell them apart; use one of them, or a script",
			other.Real, written)
	}
	c.written.Add(namemap.Other, written, carried)
	if strings.Contains(carried, "'") {
		c.written.Add(namemap.Other, quoteEscaper.Replace(written), quoteEscaper.Replace(carried))
	}
}

// quoteEscaper writes a text as it stands between a shell's single quotes.
var quoteEscaper = strings.NewReplacer(`'`, `'"'"'`)

// InLabWords translates a text from the source's names to the replica's.
func (c *Carrier) InLabWords(text string) string { return c.toLab().Replace(text) }

// Node returns the lab machine of a source's node. It leaves any other name as it is.
func (c *Carrier) Node(name string) string { return cmp.Or(c.names.AliasOf(namemap.Node, name), name) }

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
				carried = c.InLabWords(node.Value)
			}
			c.noteWritten(node.Value, carried)
			node.Value, isChanged = carried, isChanged || carried != node.Value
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
	if c.hasMap {
		fix.InSourceWords = c.takeWayBack()
	}
	for _, step := range slices.Concat(fix.Steps, fix.Rollback) {
		sources := step.Sources()
		for _, name := range slices.Sorted(maps.Keys(sources)) {
			c.noteAddresses(name, string(sources[name]))
		}
		if step.Playbook != nil {
			c.noteAddresses("", strings.Join(slices.Sorted(maps.Values(step.Playbook.ExtraVars)), " "))
		}
		switch {
		case !c.hasMap:
		case step.Script != nil:
			step.Script.InLabWords = c.toLab().Replace
		case step.Playbook != nil:
			step.Playbook.InLabWords = c.toLab().Replace
		}
	}
}

func (c *Carrier) toLab() *namemap.Replacer {
	names := namemap.Map{Entries: lists.Filter(c.names.Entries, func(e namemap.Entry) bool { return !commonWords[e.Real] })}
	return names.ToAliases()
}
