// Package need holds the sources of evidence that detectors ask for, and tells whether each was read.
package need

import (
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Any is the need that any one of several meets.
func Any(needs ...detector.Need) detector.Need { return slices.Concat(needs...) }

// The needs that are not logs.
var (
	// Events are Kubernetes Events, in any form.
	Events = Fact("pod events", func(ev *evidence.Evidence) bool {
		return len(ev.Events) > 0 || facts.Complete(ev, evidence.EventList)
	})
	// AllEvents is the whole list of Events. Use it for an Event that a user would not paste, such as a Node's when a pod fails.
	AllEvents = Fact("the cluster's events", func(ev *evidence.Evidence) bool { return facts.Complete(ev, evidence.EventList) })
	// PodCIDRs are those of every Node.
	PodCIDRs = OfNodes("every node's podCIDR (kubectl get nodes -o json)", func(ev *evidence.Evidence) bool {
		unseen := func(node evidence.Node) bool { return !node.PodCIDRsSeen && len(node.PodCIDRs) == 0 }
		return len(ev.Nodes) > 0 && !slices.ContainsFunc(ev.Nodes, unseen)
	})
	// SubnetEnv is flannel's file on each node.
	SubnetEnv = OnHosts("subnet.env", func(h *evidence.Host) bool { return h.SubnetEnv != nil })
	// Pods is the whole list of pods.
	Pods = Fact("the list of pods", func(ev *evidence.Evidence) bool { return facts.Complete(ev, evidence.PodList) })
	// Nodes is at least one Node.
	Nodes = OfNodes("the list of nodes", func(ev *evidence.Evidence) bool { return len(ev.Nodes) > 0 })
	// Interfaces are the network devices of each node.
	Interfaces = OnHosts("ip addr", func(h *evidence.Host) bool { return len(h.Interfaces) > 0 })

	// NodeLogOrEvents suits what the kubelet both logs and reports as an Event.
	NodeLogOrEvents = Any(NodeLog, Events)
)

// Fact is a need for something that holds for the whole cluster.
func Fact(name string, known func(*evidence.Evidence) bool) detector.Need {
	read := func(ev *evidence.Evidence) (bool, []string) { return known(ev), nil }
	return detector.Need{{Name: name, Command: detector.ReadAPI, Signs: distro.Signs, Read: read}}
}

// OfNodes is a Fact that rests on the list of nodes.
func OfNodes(name string, known func(*evidence.Evidence) bool) detector.Need {
	need := Fact(name, known)
	need[0].PerNode = true
	return need
}

// Excuse is a fact that can rule a fault out but cannot show it. No command is advised to collect it.
func Excuse(name string, holds func(*evidence.Evidence) bool) detector.Need {
	need := Fact(name, holds)
	need[0].Command = ""
	return need
}

// OnHosts is a need for something that is captured on each node.
func OnHosts(name string, captured func(*evidence.Host) bool) detector.Need {
	read := func(ev *evidence.Evidence) (bool, []string) {
		var from []string
		for i := range ev.Hosts {
			if captured(&ev.Hosts[i]) {
				from = append(from, ev.Hosts[i].Node)
			}
		}
		return len(from) > 0, missed(ev, from, anyNode)
	}
	return detector.Need{{Name: name, Command: detector.ReadHosts, PerNode: true, Signs: distro.Signs, Read: read}}
}

func anyNode(*evidence.Node) bool { return true }

// missed returns the wanted nodes that have no input.
// An input with no known node may be from any node, so none is missed if there are enough such inputs.
func missed(ev *evidence.Evidence, from []string, wanted func(*evidence.Node) bool) []string {
	nodes, unplaced := ev.NodesByName(), 0
	covered := map[string]bool{}
	for _, name := range from {
		if nodes[name] == nil && (name == "" || !covered[name]) {
			unplaced++
		}
		covered[name] = true
	}
	var names []string
	for name, node := range nodes {
		if wanted(node) && !covered[name] {
			names = append(names, name)
		}
	}
	if len(names) <= unplaced {
		return nil
	}
	return names
}

// Named picks the pods whose names begin with one of the prefixes.
func Named(prefixes ...string) func(evidence.Pod) bool {
	return func(pod evidence.Pod) bool { return facts.HasPrefix(pod.Name, prefixes...) }
}
