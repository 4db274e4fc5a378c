package need

import (
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// The logs.
var (
	// NodeLog is the log of k3s, RKE2 or the kubelet, from each node.
	NodeLog = nodeLog("a node's log", anyNode)
	// ServerLog is that of each server.
	ServerLog = nodeLog("a server's log", func(node *evidence.Node) bool { return node.Server })

	// FlannelLog is a pod's log or, since k3s runs flannel itself, the node's.
	FlannelLog = Any(podLog("flannel's log", "flannel", isFlannel, evidence.Sign{
		ID:      "log-of-flannel",
		Phrases: []string{"Starting kube subnet manager", "Created subnet manager", "vxlan_network.go:", "local_manager.go:"},
	}), NodeLog)
	CoreDNSLog = PodLog("CoreDNS's log", Named("coredns-", "rke2-coredns-rke2-coredns-"), evidence.Sign{
		ID: "log-of-coredns", Phrases: []string{"CoreDNS-1.", "] plugin/"},
	})
	RancherLog = PodLog("the log of Rancher or its agent", isRancher, evidence.Sign{
		ID: "log-of-rancher", Phrases: []string{"CATTLE_SERVER=", "Rancher agent version", "Rancher version v"},
	})
	FleetLog = PodLog("Fleet's log", Named("fleet-agent", "fleet-controller"), evidence.Sign{
		ID: "log-of-fleet", Phrases: []string{"fleet.cattle.io/v1alpha1, Kind=", `"controllerGroup":"fleet.cattle.io"`},
	})
)

func isFlannel(pod evidence.Pod) bool {
	return facts.IsFlannelPod(pod) || strings.Contains(pod.Name, "flannel")
}

func isRancher(pod evidence.Pod) bool {
	isServer := pod.Namespace == "cattle-system" && Named("rancher-")(pod) && !Named("rancher-webhook")(pod)
	return isServer || pod.ManagementURL != "" || Named("cattle-cluster-agent", "cattle-node-agent")(pod)
}

// PodLog is a need for the log of a program that runs in pods. The marks are messages that identify a pasted log as this program's.
// A cluster with no such pod meets the need.
func PodLog(name string, picks func(evidence.Pod) bool, marks ...evidence.Sign) detector.Need {
	log := podLog(name, "", picks, marks...)
	wasRead := log[0].Read
	log[0].Read = func(ev *evidence.Evidence) (bool, []string) {
		if facts.Complete(ev, evidence.PodList) && !slices.ContainsFunc(ev.Pods, picks) {
			return true, nil
		}
		return wasRead(ev)
	}
	return log
}

// ExtraLog has the logs of some pods fetched. It is never met, since their silence proves nothing, so use it inside Any.
func ExtraLog(name string, picks func(evidence.Pod) bool) detector.Need {
	return detector.Need{{Name: name, Pod: picks, Read: func(*evidence.Evidence) (bool, []string) { return false, nil }}}
}

func podLog(name, container string, picks func(evidence.Pod) bool, marks ...evidence.Sign) detector.Need {
	read := func(ev *evidence.Evidence) (bool, []string) {
		if slices.ContainsFunc(ev.Sightings, func(s evidence.Sighting) bool { return s.Pod.Name == "" && isOneOf(s.Sign, marks) }) {
			return true, nil // A pasted log may be any pod's.
		}
		anyLogged := slices.ContainsFunc(ev.Inputs, func(input evidence.Input) bool {
			return picks(evidence.Pod{Namespace: input.Pod.Namespace, Name: input.Pod.Name})
		})
		var missedNodes []string
		for _, pod := range lists.Filter(ev.Pods, picks) {
			if slices.ContainsFunc(ev.Inputs, func(input evidence.Input) bool { return NamesPod(input.Pod, pod) }) {
				anyLogged = true
			} else if pod.Status == "Running" {
				missedNodes = append(missedNodes, pod.Node)
			}
		}
		return anyLogged, missedNodes
	}
	return detector.Need{{
		Name: name, Command: detector.ReadAPI, Pod: picks, Container: container, Signs: slices.Concat(marks, distro.Signs), Read: read,
	}}
}

// NamesPod reports whether a reference is to a pod. A paste may give the namespace for one command and not for another.
func NamesPod(ref evidence.Ref, pod evidence.Pod) bool {
	sameNamespace := ref.Namespace == pod.Namespace || ref.Namespace == "" || pod.Namespace == ""
	return ref.Kind == "Pod" && ref.Name == pod.Name && sameNamespace
}

func isOneOf(id evidence.SignID, signs []evidence.Sign) bool {
	return slices.ContainsFunc(signs, func(sign evidence.Sign) bool { return sign.ID == id })
}

// nodeMarks are lines that only k3s, RKE2 or a kubelet writes. They are chosen to be rare, since a line with a sign is slower to read.
var nodeMarks = []evidence.Sign{facts.NodeUp, {ID: "log-of-node", Phrases: []string{
	"Starting k3s", "Starting rke2", "Running kube", "Started kubelet", "kubelet_node_status.go:",
	"k3s.service:", "k3s-agent.service:", "rke2-server.service:", "rke2-agent.service:", "kubelet.service:",
}}}

// nodeHeader is the header of such a line, in the journal or from the kubelet's own files.
var nodeHeader = regexp.MustCompile(` (?:k3s|rke2|kubelet)(?:\[\d+\])?: |(?:kubelet|pod_workers|kuberuntime)\w*\.go:`)

func nodeLog(name string, wanted func(*evidence.Node) bool) detector.Need {
	read := func(ev *evidence.Evidence) (bool, []string) {
		nodes := ev.NodesByName()
		from := slices.DeleteFunc(writersOfNodeLogs(ev), func(name string) bool {
			return nodes[name] != nil && !wanted(nodes[name])
		})
		return len(from) > 0, missed(ev, from, wanted)
	}
	return detector.Need{{
		Name: name, Command: detector.ReadHosts, PerNode: true, Signs: slices.Concat(nodeMarks, distro.Signs), Read: read,
	}}
}

func isNodeProgram(name string) bool { return name == "k3s" || name == "rke2" || name == "kubelet" }

// writersOfNodeLogs returns the node of each log that is a node's, or "" where that is unknown.
func writersOfNodeLogs(ev *evidence.Evidence) []string {
	type log struct{ input, node string }
	seen, marked := map[log]bool{}, map[string]bool{}
	var writers []string
	for i := range ev.Sightings {
		s := &ev.Sightings[i]
		l := log{s.Quote.Source.Name, s.Node}
		if s.Pod.Name != "" || seen[l] {
			continue
		}
		if isOneOf(s.Sign, nodeMarks) || nodeHeader.MatchString(s.Quote.Text) {
			seen[l], marked[l.input], writers = true, true, append(writers, s.Node)
		}
	}
	for _, input := range ev.Inputs {
		if !marked[input.Name] && input.Pod.Name == "" && slices.ContainsFunc(input.Programs, isNodeProgram) {
			writers = append(writers, input.Node)
		}
	}
	return writers
}
