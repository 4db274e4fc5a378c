package probe

import (
	"fmt"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// endKind is the sort of thing at one end of a path.
type endKind string

const (
	// standingPod is the bystander that each node runs from the start.
	standingPod endKind = "pod"
	freshPod    endKind = "fresh"
	// service leads to one node's standing pod, so that its result does not depend on luck.
	service  endKind = "service"
	nodeSelf endKind = "node"
	sideHost endKind = "host"
)

type end struct {
	kind    endKind
	machine scenario.Target
	// round tells the fresh pods of one judgement from those of the next.
	round int
}

// id names an end on the wire, and is the name of a probe pod.
func (e end) id() string { return fmt.Sprintf("%s%d-%s", e.kind, e.round, e.machine) }

func (e end) String() string {
	switch e.kind {
	case standingPod:
		return "pod on " + string(e.machine)
	case freshPod:
		return "fresh pod on " + string(e.machine)
	case service:
		return "Service on " + string(e.machine)
	}
	return string(e.machine)
}

type path struct{ from, to end }

func (p path) name() Name { return Name(p.from.String() + " to " + p.to.String()) }
func (p path) id() string { return p.from.id() + "," + p.to.id() }

// paths lists all that should work among the machines. Round 0 has no fresh pods.
func paths(machines []*cluster.Machine, round int) []path {
	var nodes, hosts []scenario.Target
	for _, m := range machines {
		if m.RunsKubelet() && !m.Dead() {
			nodes = append(nodes, m.Name)
		} else if m.Service.PingPort != 0 {
			hosts = append(hosts, m.Name)
		}
	}
	var all []path
	for i, node := range nodes {
		standing, fresh := end{kind: standingPod, machine: node}, end{freshPod, node, round}
		for _, peer := range nodes {
			peerPod := end{kind: standingPod, machine: peer}
			// A pod reaches its own Service only where the host has loaded br_netfilter.
			if peer != node {
				all = append(all, path{standing, peerPod}, path{standing, end{kind: service, machine: peer}})
			}
			if round > 0 {
				all = append(all, path{fresh, peerPod}, path{peerPod, fresh})
			}
		}
		if len(nodes) == 1 {
			all = append(all, path{end{kind: nodeSelf, machine: node}, end{kind: service, machine: node}})
		} else if round > 0 {
			all = append(all, path{fresh, end{kind: service, machine: nodes[(i+1)%len(nodes)]}})
		}
		for _, host := range hosts {
			to := end{kind: sideHost, machine: host}
			all = append(all, path{standing, to}, path{end{kind: nodeSelf, machine: node}, to})
		}
	}
	return all
}

// evidenceKind is empty for the paths that detectors are not told of.
func (p path) evidenceKind() evidence.ProbeKind {
	return map[[2]endKind]evidence.ProbeKind{
		{standingPod, standingPod}: evidence.PodToPod,
		{standingPod, service}:     evidence.PodToService,
		{standingPod, sideHost}:    evidence.PodToURL,
		{nodeSelf, sideHost}:       evidence.NodeToURL,
	}[[2]endKind{p.from.kind, p.to.kind}]
}
