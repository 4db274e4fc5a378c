package network

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// kubeletOf gives the node whose kubelet an attempt was aimed at.
func kubeletOf(result evidence.SweepResult) string { return cmp.Or(result.To, result.From) }

func quoteKubelet(result evidence.SweepResult) evidence.Quote {
	source := evidence.Source{Name: "sweep"}
	if result.Part == evidence.SweepExec {
		return say.Quote(source, "exec into a pod on %s: %s", result.From, result.Detail)
	}
	return say.Quote(source, "the kubelet's port on %s, from a pod on %s: %s", result.To, result.From, result.Detail)
}

// drop is a rule of one host that stops a failed attempt's packet.
type drop struct {
	node    string
	verdict firewall.Verdict
	packet  firewall.Packet
	// peers is the network that the packet should be let through from, or to.
	peers netip.Prefix
}

func kubeletInSweep(f *rule.Facts) []detector.Finding {
	podsCutOff := map[string]bool{}
	for _, result := range f.Sweep {
		if result.Status == evidence.SweepFailed && (result.Check == evidence.SweepPodTraffic || result.Check == evidence.SweepPodToAPI) {
			podsCutOff[result.From] = true
		}
	}
	walls := firewalls{f, map[string]*firewall.Rules{}, map[string][]firewall.Link{}}
	drops, stopped := map[string]drop{}, map[string][]evidence.SweepResult{}
	var unexplained []evidence.SweepResult
	for _, result := range f.Sweep {
		if result.Check != evidence.SweepKubelet || result.Status != evidence.SweepFailed {
			continue
		}
		d, found := walls.dropOf(result)
		switch {
		case found:
			key := d.node + " " + d.verdict.Quote().Text
			// Where a host's own pods are stopped too, the opening for other nodes is the one to show.
			if _, known := drops[key]; !known || result.From != result.To {
				drops[key] = d
			}
			stopped[key] = append(stopped[key], result)
		case result.Part == evidence.SweepExec || !podsCutOff[result.From]:
			unexplained = append(unexplained, result)
		}
	}
	var findings []detector.Finding
	for _, key := range slices.Sorted(maps.Keys(drops)) {
		findings = append(findings, kubeletBlocked(f, drops[key], stopped[key]))
	}
	if len(unexplained) > 0 {
		findings = append(findings, kubeletFailing(f, unexplained))
	}
	return findings
}

// firewalls indexes each host's rules when they are first walked.
type firewalls struct {
	*rule.Facts
	rules map[string]*firewall.Rules
	links map[string][]firewall.Link
}

// dropOf walks the attempt's packet into the kubelet's host, and out of the sender's.
func (w firewalls) dropOf(result evidence.SweepResult) (drop, bool) {
	node := kubeletOf(result)
	for _, link := range w.linksOf(node) {
		sender := w.Node(link.Peer)
		switch {
		case result.Part == evidence.SweepExec:
			if d, dropped := w.walk(node, link.Kubelet(firewall.Inbound), link.Network); dropped && sender != nil && sender.Server {
				return d, true
			}
		case result.From == node:
			return w.walk(node, link.PodToKubelet(), ownPods(w.Node(node)))
		case result.From == link.Peer:
			if d, dropped := w.walk(node, link.Kubelet(firewall.Inbound), link.Network); dropped {
				return d, true
			}
		}
	}
	if result.Part == evidence.SweepExec {
		return w.dropOnServers(node)
	}
	return w.dropOnSender(result)
}

func (w firewalls) dropOnServers(node string) (drop, bool) {
	for i := range w.Nodes {
		if server := &w.Nodes[i]; server.Server {
			if link, linked := w.link(server.Name, node); linked {
				if d, dropped := w.walk(server.Name, link.Kubelet(firewall.Outbound), link.Network); dropped {
					return d, true
				}
			}
		}
	}
	return drop{}, false
}

// dropOnSender leaves rules that stop all forwarding to forward-dropped.
func (w firewalls) dropOnSender(result evidence.SweepResult) (drop, bool) {
	link, linked := w.link(result.From, result.To)
	if !linked {
		return drop{}, false
	}
	packet := link.Pods(firewall.Outbound)
	packet.Out, packet.To, packet.Port = link.Device, link.PeerAddress, firewall.KubeletPort
	d, dropped := w.walk(result.From, packet, netip.Prefix{})
	return d, dropped && d.verdict.NamesPort()
}

func (w firewalls) link(node, peer string) (firewall.Link, bool) {
	links := w.linksOf(node)
	at := slices.IndexFunc(links, func(link firewall.Link) bool { return link.Peer == peer })
	if at < 0 {
		return firewall.Link{}, false
	}
	return links[at], true
}

func (w firewalls) linksOf(node string) []firewall.Link {
	if host := w.Host(node); host != nil && w.rules[node] == nil {
		w.rules[node], w.links[node] = firewall.Of(host), firewall.Links(w.Evidence, host)
	}
	return w.links[node]
}

func (w firewalls) walk(node string, packet firewall.Packet, peers netip.Prefix) (drop, bool) {
	verdict := w.rules[node].Evaluate(packet)
	return drop{node, verdict, packet, peers}, verdict.Outcome == firewall.Dropped
}

func ownPods(node *evidence.Node) netip.Prefix {
	if node == nil || len(node.PodCIDRs) == 0 {
		return netip.Prefix{}
	}
	return node.PodCIDRs[0]
}

func whatFails(results []evidence.SweepResult) string {
	has := func(part evidence.SweepPart) bool {
		return slices.ContainsFunc(results, func(result evidence.SweepResult) bool { return result.Part == part })
	}
	switch {
	case !has(evidence.SweepExec):
		return "pods such as metrics-server cannot reach"
	case !has(evidence.SweepKubeletPort):
		return "logs and exec cannot reach"
	}
	return "logs, exec and metrics-server cannot reach"
}

func describeKubelets(results []evidence.SweepResult) (kubelets []string, quotes []evidence.Quote) {
	for _, result := range results {
		kubelets, quotes = append(kubelets, kubeletOf(result)), append(quotes, quoteKubelet(result))
	}
	return say.Names(kubelets), quotes
}

func kubeletBlocked(f *rule.Facts, d drop, results []evidence.SweepResult) detector.Finding {
	kubelets, quotes := describeKubelets(results)
	fix := detector.Fix{
		Summary: "Let the nodes and the pods reach TCP 10250 on every node, or remove the rule.",
		Caution: "Keep the port closed to other networks. Make the change in whatever writes these rules too, or a reboot undoes it.",
	}
	if d.packet.Path != firewall.Forward {
		fix.Commands = []string{f.Distro().On(d.verdict.Opening(d.packet, d.peers), d.node)}
	}
	fromOwnPods := func(result evidence.SweepResult) bool { return result.From == result.To }
	if pods := ownPods(f.Node(d.node)); pods != d.peers && d.packet.Path == firewall.Input && slices.ContainsFunc(results, fromOwnPods) {
		fix.Commands = append(fix.Commands, f.Distro().On(d.verdict.Opening(d.packet, pods), d.node))
	}
	return detector.Finding{
		Reason: "port-blocked", Severity: detector.Error, Attributes: d.verdict.Attributes(),
		Message: fmt.Sprintf("node %s drops %s TCP 10250 in %s, so %s the kubelet of %s.",
			d.node, d.verdict.Direction(), d.verdict.Place(), whatFails(results), say.Nodes(kubelets...)),
		Objects:  say.NodeRefs(d.node),
		Culprits: []detector.Culprit{d.verdict.Culprit(f.Host(d.node))},
		Evidence: message.Few(append([]evidence.Quote{d.verdict.Quote()}, quotes...)),
		Fixes:    []detector.Fix{fix},
	}
}

func kubeletFailing(f *rule.Facts, results []evidence.SweepResult) detector.Finding {
	kubelets, quotes := describeKubelets(results)
	found := detector.Finding{
		Reason: "check-failed", Severity: detector.Error,
		Message: fmt.Sprintf("%s the kubelet of %s.", whatFails(results), say.Nodes(kubelets...)),
		Objects: say.NodeRefs(kubelets...), Evidence: message.Few(quotes),
	}
	onTheNode := detector.PossibleCause{Summary: "The node's own firewall drops TCP 10250.", Command: "k3repro check --hosts"}
	if slices.ContainsFunc(kubelets, func(node string) bool { return f.Host(node) == nil }) {
		found.PossibleCauses = append(found.PossibleCauses, onTheNode)
	}
	found.PossibleCauses = append(found.PossibleCauses,
		detector.PossibleCause{Summary: "A security group or a firewall between the nodes drops TCP 10250."},
		detector.PossibleCause{
			Detector: "stale-node-address", Summary: "The kubelet listens on another address than its Node shows.",
			Command: f.Distro().On("sudo ss -lntp 'sport = :10250'", kubelets...),
		},
	)
	if f.Distro().IsRancher() && slices.ContainsFunc(results, func(r evidence.SweepResult) bool { return r.Part == evidence.SweepExec }) {
		noTunnel := detector.PossibleCause{
			Detector: "server-unreachable", Summary: "The node has no tunnel to the server that answered.",
			Command: f.Distro().Log("proxy|tunnel", kubelets...),
		}
		found.PossibleCauses = slices.Insert(found.PossibleCauses, 0, noTunnel)
	}
	return found
}
