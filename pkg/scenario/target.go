package scenario

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// Target names one node or host.
type Target string

// Targets are nodes, hosts and groups. A file may give a single one without a list.
type Targets []Target

// The first server, and the groups. Groups hold the real nodes that are running.
const (
	Server   Target = "server-0"
	Servers  Target = "servers"
	Agents   Target = "agents"
	AllNodes Target = "all"
)

// Outside is the lab's own host beyond the cluster, in {{address outside}}, unless a file gives that name to a machine.
const Outside Target = "outside"

// Operator is where k3repro's own requests to the API come from, in {{address operator}}, unless a machine has that name.
const Operator Target = "operator"

// NodeNetwork and PodNetwork give whole ranges in {{address NAME}}: the /24 of the machines, and the IPv4 pod range at the start.
const (
	NodeNetwork Target = "node-network"
	PodNetwork  Target = "pod-network"
)

// NthServer names one of the servers, counted from 0.
func NthServer(index int) Target { return Target(fmt.Sprintf("server-%d", index)) }

// Agent names one of the agents that a cluster starts with.
func Agent(index int) Target { return Target(fmt.Sprintf("agent-%d", index)) }

// UnmarshalYAML accepts one target or a list.
func (t *Targets) UnmarshalYAML(node *yaml.Node) error { return decodeOneOrMany(node, (*[]Target)(t)) }

// List is the value of a configuration key. A file may give a single item without a list.
type List []string

// UnmarshalYAML accepts one item or a list.
func (l *List) UnmarshalYAML(node *yaml.Node) error { return decodeOneOrMany(node, (*[]string)(l)) }

func decodeOneOrMany[T ~string](node *yaml.Node, into *[]T) error {
	if node.Kind == yaml.ScalarNode {
		*into = []T{T(node.Value)}
		return nil
	}
	return node.Decode(into)
}
