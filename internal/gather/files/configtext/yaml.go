package configtext

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// ReadYAML reads the settings at any depth of a parsed document. sourceOf turns the document's line numbers into sources.
func (p *Parser) ReadYAML(node *yaml.Node, sourceOf func(line int) evidence.Source) {
	for i, child := range node.Content {
		if isValue := node.Kind == yaml.MappingNode && i%2 == 1; isValue {
			name := node.Content[i-1]
			if key, known := keyNamed(name.Value); known {
				p.apply(key.origin, p.node(), sourceOf(name.Line), objects.Flags{key.flag: itemsOf(child)}, false)
			}
		}
		p.ReadYAML(child, sourceOf)
	}
}

// itemsOf returns a value or a list of values.
func itemsOf(value *yaml.Node) []string {
	values := []*yaml.Node{value}
	if value = unaliased(value); value.Kind == yaml.SequenceNode {
		values = value.Content
	}
	return lists.Map(values, func(item *yaml.Node) string { return strings.Join(strings.Fields(unaliased(item).Value), " ") })
}

func unaliased(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// IsConfig reports whether a document has a setting of k3s at its top level.
func IsConfig(root *yaml.Node) bool {
	for i := 0; i < len(root.Content); i += 2 {
		if key, _ := keyNamed(root.Content[i].Value); key.origin == evidence.FromK3sConfig {
			return true
		}
	}
	return false
}
