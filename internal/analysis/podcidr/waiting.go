// Package podcidr finds the nodes that wait for a pod subnet, and the room that could be made for them.
package podcidr

import (
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	notAssigned = evidence.Sign{
		ID: "podcidr-not-assigned",
		Phrases: []string{
			"pod cidr not assigned", `" pod cidr not`, "required IPv4 PodCIDR not available", "no podCidr for node",
			"node.Spec.PodCIDR not set for node",
		},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`node "(?P<node>[^"\s]+)" pod cidr`),
			regexp.MustCompile(`(?:podCidr|PodCIDR not set) for node:? (?P<node>[\w.-]*\w)`),
		},
	}
	// k3s logs nothing while it waits, and logs this only when it stops.
	waitEnded = evidence.Sign{ID: "podcidr-wait-ended", Phrases: []string{"failed to wait for PodCIDR assignment"}}
	assigned  = evidence.Sign{
		ID:      "podcidr-assigned",
		Phrases: []string{"Flannel found PodCIDR assigned for node", "Set node PodCIDR"},
		Details: []*regexp.Regexp{regexp.MustCompile(`(?:assigned for node |PodCIDR" .*node=")(?P<node>[\w.-]*\w)`)},
	}
	noneLeft = evidence.Sign{
		ID:      "no-cidr-left",
		Phrases: []string{"CIDRNotAvailable", "no remaining CIDRs left to allocate"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`Node (?P<node>[\w.-]+) status is now: CIDRNot`),
			regexp.MustCompile(`error syncing '(?P<node>[\w.-]+)'`),
		},
	}

	// Signs tell that a node waits.
	Signs = []evidence.Sign{notAssigned, waitEnded, noneLeft}
	// Context are the other signs that Read reads.
	Context = append([]evidence.Sign{assigned, facts.FlannelUp, facts.NodeListRefused}, facts.PluginSigns...)
)

// joinGrace is how long the allocator is given to serve a new node.
const joinGrace = 15 * time.Second

// Waiting is what the evidence shows of nodes without a podCIDR.
type Waiting struct {
	// Bare are the Nodes that were seen to have no podCIDR. Joining are those of them that were only just created.
	Bare, Joining []*evidence.Node
	// Seen counts the Nodes whose podCIDRs were seen, and Whole means that they are all the cluster's.
	Seen  int
	Whole bool
	// Complaints are the network plugin's messages that a node has no podCIDR. Refusals are the allocator's messages that none is left.
	Complaints, Refusals message.List
	// PastComplaints and PastRefusals are those that the evidence shows to be over.
	PastComplaints, PastRefusals message.List
	Plugin                       facts.Plugin
	// Needed means that a bare Node alone shows a fault. Many plugins need no podCIDR.
	Needed bool

	// unused means that pods get their addresses although no node has a podCIDR.
	unused bool
}

// Read finds the nodes that wait. A Node's own state counts before any message about it.
func Read(ev *evidence.Evidence) Waiting {
	w := Waiting{Plugin: facts.PluginOf(ev), unused: worksWithout(ev)}
	for i := range ev.Nodes {
		node := &ev.Nodes[i]
		if node.PodCIDRsSeen || len(node.PodCIDRs) > 0 {
			w.Seen++
		}
		if node.PodCIDRsSeen && len(node.PodCIDRs) == 0 {
			w.Bare = append(w.Bare, node)
			if facts.Live(ev) && ev.CollectedAt.Sub(node.Created) < joinGrace {
				w.Joining = append(w.Joining, node)
			}
		}
	}
	w.Whole = facts.Complete(ev, evidence.NodeList) && w.Seen == len(ev.Nodes)
	flannelNeedsThem := w.Plugin == facts.Flannel && ev.FlannelStore == nil && !w.unused
	w.Needed = flannelNeedsThem || w.Plugin == facts.UnknownPlugin && w.SomeHaveOne()
	w.readMessages(ev)
	return w
}

// readMessages separates the messages about nodes that still wait from those that are over.
func (w *Waiting) readMessages(ev *evidence.Evidence) {
	nodes, index := ev.NodesByName(), message.NewIndex(ev)
	timeline := index.Timeline(facts.FlannelUp, assigned)
	assignedAt := map[string]time.Time{}
	for _, msg := range index.Find(assigned).With("node") {
		assignedAt[msg.Node] = msg.Last
	}
	stillWaits := func(msg message.Message) bool {
		isRefusal := msg.Sign == noneLeft.ID
		// A controller manager's log comes from a server, but is about whichever node waits.
		aboutAnyNode := isRefusal && subject(msg) == ""
		switch node := nodes[msg.Node]; {
		case node != nil && len(node.PodCIDRs) > 0:
			unseenMayWait := !w.Whole && !timeline.Quiet(msg)
			otherWaits := len(w.Bare) > 0 || unseenMayWait
			return aboutAnyNode && msg.Event == nil && otherWaits
		case node != nil && node.PodCIDRsSeen:
			return true
		case w.Whole:
			fromUnknownNode := msg.Node == "" && subject(msg) == ""
			return len(w.Bare) > 0 && (aboutAnyNode || fromUnknownNode)
		case aboutAnyNode:
			return !timeline.Quiet(msg)
		case isRefusal && !msg.Last.IsZero() && msg.Last.Sub(assignedAt[msg.Node]) < joinGrace:
			// The node that takes the last subnet can be refused a second one a moment later.
			return false
		}
		return !timeline.Recovered(msg) && !timeline.Quiet(msg)
	}
	complaints := index.Find(notAssigned)
	// An agent that may not list nodes cannot see a podCIDR that it has.
	if !index.Seen(facts.NodeListRefused) {
		complaints = append(complaints, index.Find(waitEnded)...)
	}
	w.Complaints, w.PastComplaints = complaints.Split(stillWaits)
	w.Refusals, w.PastRefusals = index.Find(noneLeft).Split(stillWaits)
}

// subject returns the node that a refusal is about, if it says.
func subject(refusal message.Message) string {
	if refusal.Object.Kind == "Node" {
		return refusal.Object.Name
	}
	return refusal.Fields["node"]
}

// Matters reports whether the cluster's plugin can be taken to need podCIDRs.
func (w Waiting) Matters() bool {
	return (w.Plugin != facts.OtherPlugin && !w.unused) || len(w.Complaints) > 0
}

// SomeHaveOne reports whether any Node was seen to have a podCIDR.
func (w Waiting) SomeHaveOne() bool { return len(w.Bare) < w.Seen }

// Names returns every node that is known to wait.
func (w Waiting) Names() []string {
	names := w.Complaints.Nodes()
	for _, node := range w.Bare {
		names = append(names, node.Name)
	}
	for _, refusal := range w.Refusals {
		names = append(names, subject(refusal))
	}
	return say.Names(names)
}

// Any reports whether some node waits, named or not.
func (w Waiting) Any() bool {
	return len(w.Bare)+len(w.Complaints)+len(w.Refusals) > 0
}

// BareQuotes quotes a few of the Nodes that have no podCIDR, those that run first.
func (w Waiting) BareQuotes() []evidence.Quote {
	var running, dead []evidence.Quote
	for _, node := range w.Bare {
		quote := say.Quote(node.Source, "%s has no spec.podCIDR", say.Nodes(node.Name))
		if capacity.Dead(node) {
			dead = append(dead, quote)
		} else {
			running = append(running, quote)
		}
	}
	return slices.Concat(running, dead)
}

// ListCommand shows every node's podCIDR.
const ListCommand = "kubectl get nodes -o custom-columns=NAME:.metadata.name,PODCIDR:.spec.podCIDR"

// worksWithout reports whether no node has a podCIDR and none needs one, as when flannel leases subnets from etcd.
// The flannel in k3s has no such mode.
func worksWithout(ev *evidence.Evidence) bool {
	d := distro.Of(ev)
	if isK3s := !d.Assumed && d.IsK3s(); isK3s || len(capacity.Held(ev.Nodes)) > 0 {
		return false
	}
	var leased []netip.Prefix
	for _, host := range ev.Hosts {
		if host.SubnetEnv != nil {
			leased = append(leased, host.SubnetEnv.Subnets...)
		}
	}
	nodes := ev.NodesByName()
	return ev.FlannelStore != nil || slices.ContainsFunc(ev.Pods, func(pod evidence.Pod) bool {
		if !pod.Ready || len(pod.IPs) == 0 || pod.HostNetwork {
			return false
		}
		// A table does not say which pods use the host's network, but their addresses do.
		node := nodes[pod.Node]
		hasOwnAddress := node != nil && len(node.InternalIPs) > 0 &&
			!slices.Contains(slices.Concat(node.InternalIPs, node.ExternalIPs), pod.IPs[0])
		return hasOwnAddress || slices.ContainsFunc(leased, func(subnet netip.Prefix) bool { return subnet.Contains(pod.IPs[0]) })
	})
}
