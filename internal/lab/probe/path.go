package probe

import (
	"fmt"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// endKind is the sort of thing at one end of a path.
type endKind string

const (
	// probePod is the standing pod that each node runs from the start.
	probePod endKind = "pod"
	// service leads to one node's probe pod, so that its result does not depend on luck.
	service  endKind = "service"
	nodeSelf endKind = "node"
	sideHost endKind = "host"
)

type end struct {
	kind    endKind
	machine scenario.Target
}

// id names an end on the wire, and is the name of a probe pod.
func (e end) id() string { return fmt.Sprintf("%s-%s", e.kind, e.machine) }

func (e end) String() string {
	switch e.kind {
	case probePod:
		return "pod on " + string(e.machine)
	case service:
		return "Service on " + string(e.machine)
	default:
		return string(e.machine)
	}
}

type path struct{ from, to end }

func (p path) name() Name { return Name(p.from.String() + " to " + p.to.String()) }
func (p path) id() string { return p.from.id() + "," + p.to.id() }

// paths lists all that should work among the machines.
func paths(machines []*cluster.Machine) []path {
	var nodes, hosts []scenario.Target
	for _, m := range machines {
		if m.RunsKubelet() && !m.Dead() {
			nodes = append(nodes, m.Name)
		} else if m.Service.PingPort != 0 {
			hosts = append(hosts, m.Name)
		}
	}
	var all []path
	for _, node := range nodes {
		own := end{kind: probePod, machine: node}
		for _, peer := range nodes {
			peerPod := end{kind: probePod, machine: peer}
			// A pod reaches its own Service only where the host has loaded br_netfilter.
			if peer != node {
				all = append(all, path{own, peerPod}, path{own, end{kind: service, machine: peer}})
			}
		}
		if len(nodes) == 1 {
			all = append(all, path{end{kind: nodeSelf, machine: node}, end{kind: service, machine: node}})
		}
		for _, host := range hosts {
			to := end{kind: sideHost, machine: host}
			all = append(all, path{own, to}, path{end{kind: nodeSelf, machine: node}, to})
		}
	}
	return all
}
