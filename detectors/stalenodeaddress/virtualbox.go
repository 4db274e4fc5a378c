package stalenodeaddress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// virtualBoxNAT is the address that every VirtualBox guest has on its first device.
var virtualBoxNAT = netip.MustParseAddr("10.0.2.15")

const virtualBoxDetail = "Every VirtualBox and Vagrant guest has this address, on the device of its default route, which flannel takes unless it is told otherwise."

// A flannel that exits gives out no address at all.
var flannelFailed = evidence.Sign{ID: "flannel-failed", Phrases: []string{"Error registering network", "failed to register network", "Failed to create SubnetManager"}}

func onNAT(c clue.Clue) bool { return c.Fields["address"] == virtualBoxNAT.String() }

// ofNATDevice finds flannel on VirtualBox's NAT device where only one node's choice was pasted.
// That suits a cluster of one node, and a node whose own address it is.
func ofNATDevice(ev *evidence.Evidence) []detector.Finding {
	elsewhere := slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool {
		return len(n.InternalIPs) > 0 && !slices.Contains(n.InternalIPs, virtualBoxNAT)
	})
	onPurpose := slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool { return slices.Contains(n.InternalIPs, virtualBoxNAT) })
	alone := facts.Complete(ev, evidence.NodeList) && len(ev.Nodes) == 1
	if !elsewhere || onPurpose || alone || facts.Live(ev) || clue.Seen(ev, flannelFailed) {
		return nil
	}
	choices := clue.With("address", clue.Find(ev, facts.FlannelAddress))
	choices, _ = clue.Split(choices, func(c clue.Clue) bool {
		return onNAT(c) && !slices.ContainsFunc(choices, func(later clue.Clue) bool { return later.Node == c.Node && !onNAT(later) && later.Follows(c) })
	})
	nodes, quotes := clue.Nodes(choices), clue.Quotes(choices)
	for i := range ev.Nodes {
		if node := &ev.Nodes[i]; node.Flannel != nil && node.Flannel.PublicIP == virtualBoxNAT {
			nodes, quotes = append(nodes, node.Name), append(quotes, say.Quote(node.Source, "flannel's public IP is %s", virtualBoxNAT))
		}
	}
	if len(quotes) == 0 {
		return nil
	}
	return []detector.Finding{{
		Severity: detector.Warning,
		Message:  fmt.Sprintf("flannel on %s gives out %s, though the cluster's nodes are on another network, so their traffic cannot arrive.", say.Nodes(nodes...), virtualBoxNAT),
		Details:  []string{virtualBoxDetail},
		Objects:  say.NodeRefs(nodes...),
		Evidence: clue.Few(quotes),
		Fixes:    []detector.Fix{nameDevice(ev, nodes)},
	}}
}

// sharedByPods reads a wide table, in which a pod on the host's network shows its node's address.
func sharedByPods(ev *evidence.Evidence) (sharing, bool) {
	s := sharing{address: virtualBoxNAT, what: "their InternalIP"}
	for i := range ev.Pods {
		pod := &ev.Pods[i]
		if slices.Contains(pod.IPs, virtualBoxNAT) && (facts.IsFlannelPod(*pod) || strings.HasPrefix(pod.Name, "kube-proxy-")) {
			s.nodes, s.quotes = append(s.nodes, pod.Node), append(s.quotes, say.Quote(pod.Source, "%s on %s has %s", pod.Name, pod.Node, virtualBoxNAT))
		}
	}
	s.count = len(say.Names(s.nodes))
	return s, s.count > 1
}
