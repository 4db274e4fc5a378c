package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/pkg/scenario"
)

// Configure changes the keys that a step names in a node's config.yaml, and keeps the rest as it finds it.
// k3s reads the file when it next starts.
func (c *Cluster) Configure(ctx context.Context, node *Machine, change scenario.Configure) error {
	present, err := node.Exec(ctx, nil, Script(`[ ! -e "$1" ] || cat "$1"`, configPath)...)
	if err != nil {
		return err
	}
	changed := node.config.Load().with(change.Network, change.Set, change.Unset)
	text, err := editConfig([]byte(present), change, changed.allKeys(node.Name, node.Role, c.options.Spec.Addons))
	if err != nil {
		return fmt.Errorf("%s on %s: %w", configPath, node.Name, err)
	}
	node.config.Store(changed)
	return node.WriteFile(ctx, configPath, string(text))
}

// editConfig applies a change to a file. wanted is all that the lab would write on a new machine.
func editConfig(text []byte, change scenario.Configure, wanted scenario.Config) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	file := configFile{&yaml.Node{Kind: yaml.MappingNode}}
	if len(document.Content) > 0 {
		file.Node = document.Content[0]
	}
	if file.Kind != yaml.MappingNode {
		return nil, errors.New("it does not hold keys with values")
	}

	for _, key := range change.Unset {
		file.set(key, wanted[key])
	}
	for _, key := range sortedKeys(change.Set) {
		if base, appends := strings.CutSuffix(key, "+"); appends {
			file.set(base, slices.Concat(file.get(base), change.Set[key]))
		} else {
			file.set(key, wanted[key])
		}
	}
	for key, values := range networkKeys(change.Network) {
		if values[0] != "" {
			file.set(key, values)
		}
	}
	if change.NodeMask != 0 || change.NodeMaskIPv6 != 0 || change.ClusterCIDR != "" {
		isMask := func(argument string) bool { return strings.HasPrefix(argument, maskFlag) }
		masks := slices.DeleteFunc(slices.Clone(wanted[managerArguments]), func(argument string) bool { return !isMask(argument) })
		if len(masks) > 0 {
			file.set(managerArguments, slices.Concat(masks, slices.DeleteFunc(file.get(managerArguments), isMask)))
		}
	}
	return yaml.Marshal(file.Node)
}

// configFile is the mapping of a config.yaml, with its order and comments.
type configFile struct{ *yaml.Node }

// get takes the last of a key that is given twice, as k3s does.
func (f configFile) get(key string) (values scenario.List) {
	for pair := range slices.Chunk(f.Content, 2) {
		if pair[0].Value == key && pair[1].Decode(&values) != nil {
			values = nil
		}
	}
	return values
}

// set removes a key that is given no value.
func (f configFile) set(key string, values scenario.List) {
	var content []*yaml.Node
	name := &yaml.Node{Kind: yaml.ScalarNode, Value: key}
	for pair := range slices.Chunk(f.Content, 2) {
		if pair[0].Value == key {
			name = pair[0]
		} else {
			content = append(content, pair...)
		}
	}
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, value := range values {
		tag := "!!str"
		if value == "true" || value == "false" {
			tag = "!!bool"
		}
		if value != "" {
			list.Content = append(list.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: value})
		}
	}
	if len(list.Content) == 1 {
		content = append(content, name, list.Content[0])
	} else if len(list.Content) > 1 {
		content = append(content, name, list)
	}
	f.Content = content
}
