package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const configPath = "/etc/rancher/k3s/config.yaml"

var packagedAddons = []string{"coredns", "servicelb", "traefik", "local-storage", "metrics-server"}

// nodeConfig is what a scenario has set on a node.
type nodeConfig struct {
	network scenario.Network
	keys    scenario.Config
}

// with returns a changed copy. As in k3s's own files, a key that ends in + appends.
func (n nodeConfig) with(network scenario.Network, set scenario.Config, unset []string) *nodeConfig {
	changed := &nodeConfig{keys: scenario.Config{}, network: scenario.Network{
		ClusterCIDR:    cmp.Or(network.ClusterCIDR, n.network.ClusterCIDR),
		ServiceCIDR:    cmp.Or(network.ServiceCIDR, n.network.ServiceCIDR),
		NodeMask:       cmp.Or(network.NodeMask, n.network.NodeMask),
		NodeMaskIPv6:   cmp.Or(network.NodeMaskIPv6, n.network.NodeMaskIPv6),
		FlannelBackend: cmp.Or(network.FlannelBackend, n.network.FlannelBackend),
	}}
	maps.Copy(changed.keys, n.keys)
	for _, key := range unset {
		delete(changed.keys, key)
	}
	for _, key := range slices.Sorted(maps.Keys(set)) {
		if base, appends := strings.CutSuffix(key, "+"); appends {
			changed.keys[base] = slices.Concat(changed.keys[base], set[key])
		} else {
			changed.keys[key] = set[key]
		}
	}
	return changed
}

// render gives the node's config.yaml.
func (n nodeConfig) render(name scenario.Target, role Role, addons []string) ([]byte, error) {
	keys := scenario.Config{"node-name": {string(name)}, "pause-image": {images.PauseRef}}
	if role == Server {
		keys["disable"] = slices.DeleteFunc(slices.Clone(packagedAddons), func(addon string) bool { return slices.Contains(addons, addon) })
		if !slices.Contains(addons, "network-policy") {
			keys["disable-network-policy"] = scenario.List{"true"}
		}
		keys["cluster-cidr"] = scenario.List{string(n.network.ClusterCIDR)}
		keys["service-cidr"] = scenario.List{string(n.network.ServiceCIDR)}
		keys["flannel-backend"] = scenario.List{n.network.FlannelBackend}
		keys["kube-controller-manager-arg"] = maskArguments(n.network)
	}
	// k3s's own limits evict pods when the engine's disk, shared with all else, is 95% full.
	keys["kubelet-arg"] = scenario.List{"eviction-hard=imagefs.available<100Mi,nodefs.available<100Mi", "image-gc-high-threshold=100"}
	for key, values := range n.keys {
		if strings.HasSuffix(key, "-arg") {
			values = slices.Concat(keys[key], values)
		}
		keys[key] = values
	}

	document := map[string]*yaml.Node{}
	for key, values := range keys {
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
			document[key] = list.Content[0]
		} else if len(list.Content) > 1 {
			document[key] = list
		}
	}
	return yaml.Marshal(document)
}

// maskArguments uses the flags of each family on a dual-stack cluster, which refuses the plain one.
func maskArguments(network scenario.Network) scenario.List {
	var arguments scenario.List
	for suffix, mask := range map[string]int{"-ipv4": network.NodeMask, "-ipv6": network.NodeMaskIPv6} {
		if !strings.Contains(string(network.ClusterCIDR), ":") && suffix == "-ipv4" {
			suffix = ""
		}
		if mask != 0 {
			arguments = append(arguments, fmt.Sprintf("node-cidr-mask-size%s=%d", suffix, mask))
		}
	}
	slices.Sort(arguments)
	return arguments
}

// Configure rewrites a node's config.yaml. k3s reads it when it next starts.
func (c *Cluster) Configure(ctx context.Context, node *Machine, change scenario.Configure) error {
	changed := node.config.Load().with(change.Network, change.Set, change.Unset)
	text, err := changed.render(node.Name, node.Role, c.options.Spec.Addons)
	if err != nil {
		return err
	}
	node.config.Store(changed)
	return node.WriteFile(ctx, configPath, string(text))
}
