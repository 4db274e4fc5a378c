package network

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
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

func kubeletInSweep(f *rule.Facts) []detector.Finding {
	podsCutOff := f.Tried(evidence.SweepPodTraffic, evidence.SweepPodToAPI).Failed().Senders()
	drops, stopped := map[string][]hostfirewall.Drop{}, map[string]rule.Attempts{}
	var unexplained rule.Attempts
	for _, result := range f.Tried(evidence.SweepKubelet).Failed() {
		drop, found := kubeletDrop(f, result)
		_, isCutOff := slices.BinarySearch(podsCutOff, result.From)
		switch {
		case found:
			key := drop.Host.Node + " " + drop.Quote().Text
			drops[key], stopped[key] = append(drops[key], drop), append(stopped[key], result)
		case result.Part == evidence.SweepExec || !isCutOff:
			unexplained = append(unexplained, result)
		}
	}
	var findings []detector.Finding
	for _, key := range slices.Sorted(maps.Keys(drops)) {
		findings = append(findings, kubeletBlocked(drops[key], stopped[key]))
	}
	if len(unexplained) > 0 {
		findings = append(findings, kubeletFailing(f, unexplained))
	}
	return findings
}

// kubeletDrop follows the attempt's packet into the kubelet's host, and out of the sender's.
func kubeletDrop(f *rule.Facts, result evidence.SweepResult) (hostfirewall.Drop, bool) {
	node := kubeletOf(result)
	switch {
	case result.Part == evidence.SweepExec:
		for i := range f.Nodes {
			if server := &f.Nodes[i]; server.Server {
				if drop, found := hostfirewall.Between(f, server.Name, node, firewall.KubeletPort); found {
					return drop, true
				}
			}
		}
		return hostfirewall.Drop{}, false
	case result.From == node:
		return hostfirewall.On(f, node, "", firewall.Link.PodToKubelet)
	}
	inbound := func(link firewall.Link) firewall.Packet { return link.Kubelet(firewall.Inbound) }
	if drop, found := hostfirewall.On(f, node, result.From, inbound); found {
		return drop, true
	}
	drop, found := hostfirewall.On(f, result.From, node, func(link firewall.Link) firewall.Packet { return link.PodToPeer(firewall.KubeletPort) })
	// Rules that stop all forwarding are left to forward-dropped.
	return drop, found && drop.NamesPort()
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

func kubeletBlocked(drops []hostfirewall.Drop, results rule.Attempts) detector.Finding {
	drop := drops[0]
	kubelets, quotes := describeKubelets(results)
	found := detector.Finding{
		Reason: "port-blocked", Severity: detector.Error, Attributes: drop.Attributes(),
		Message: fmt.Sprintf("node %s drops %s TCP 10250 in %s, so %s the kubelet of %s.",
			drop.Host.Node, drop.Direction(), drop.Place(), whatFails(results), say.Nodes(kubelets...)),
		Objects:  say.NodeRefs(drop.Host.Node),
		Evidence: message.Few(append([]evidence.Quote{drop.Quote()}, quotes...)),
	}
	hostfirewall.Blame(&found, detector.Fix{
		Summary: "Let the nodes and the pods reach TCP 10250 on every node, or remove the rule.",
		Caution: "Keep the port closed to other networks. Make the change in whatever writes these rules too, or a reboot undoes it.",
	}, drops...)
	return found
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
