package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var hostPorts = rule.Detector{
	ID:        "host-port-rules-missing",
	Summary:   "A running pod has a hostPort, and no nat rule on its node leads to it.",
	Checks:    []rule.Check{{Reasons: []detector.Reason{"no-nat-rule"}, From: needFirewall, Find: lostHostPorts}},
	Undecided: doubtOfHostPorts,
}

const (
	// portmapChain is the portmap plugin's first chain in iptables. Its nftables backend uses portmapTable instead.
	portmapChain = "CNI-HOSTPORT-DNAT"
	portmapTable = "ip cni_hostport"
)

// lostHostPorts finds the running pods whose hostPorts no nat rule translates. portmap writes a pod's rules once, when it starts.
func lostHostPorts(f *rule.Facts) []detector.Finding {
	var lost []evidence.Pod
	var quotes []evidence.Quote
	severity, effect := detector.Warning, "those ports answer only at the addresses of their LoadBalancer Services"
	users := lists.Filter(f.Pods, func(pod evidence.Pod) bool { return len(pod.HostPorts) > 0 })
	for _, pods := range lists.GroupBy(users, func(pod evidence.Pod) string { return pod.Node }) {
		host := f.Host(pods[0].Node)
		if pods[0].Node == "" || !showsAllNAT(host) || !usesPortmap(f, host) {
			continue
		}
		rules := reachableNATRules(host.Firewall)
		for _, pod := range pods {
			if ports := untranslatedPorts(pod, rules); len(ports) > 0 && ranAtCapture(pod, host) {
				if slices.ContainsFunc(ports, func(port evidence.Port) bool { return !kubeProxyServes(rules, host, port) }) {
					severity, effect = detector.Error, "those ports do not answer"
				}
				lost = append(lost, pod)
				quotes = append(quotes, say.Quote(pod.Source, "%s runs on %s at %s, and no nat rule there leads %s to it",
					pod.Name, pod.Node, facts.FirstIPv4(pod.IPs), say.List(ports)))
			}
		}
	}
	if len(lost) == 0 {
		return nil
	}
	nodes := lists.Map(lost, func(pod evidence.Pod) string { return pod.Node })
	return []detector.Finding{{
		Severity: severity,
		Message: fmt.Sprintf("the hostPort rules of %s are gone from %s, so %s.",
			say.Count(len(lost), "running pod"), say.Nodes(nodes...), effect),
		Details:  whatFlushes(f.Host(nodes[0])),
		Objects:  append(say.NodeRefs(nodes...), lists.Map(lost, func(pod evidence.Pod) evidence.Ref { return pod.Ref() })...),
		Evidence: quotes,
		Fixes:    []detector.Fix{recreate(lost)},
	}}
}

// doubtOfHostPorts says what is missing to compare the pods with their nodes' rules, or returns nil.
func doubtOfHostPorts(f *rule.Facts) error {
	// A table of pods shows neither their ports nor when they started.
	if !slices.ContainsFunc(f.Pods, func(pod evidence.Pod) bool { return !pod.RunningSince.IsZero() }) {
		return errors.New("it needs the running pods, as JSON or YAML")
	}
	var unread []string
	for _, pod := range f.Pods {
		if len(pod.HostPorts) > 0 && pod.Node != "" && !showsAllNAT(f.Host(pod.Node)) {
			unread = append(unread, pod.Node)
		}
	}
	if len(unread) > 0 {
		return fmt.Errorf("it needs the nat rules of every backend on %s", say.Nodes(unread...))
	}
	return nil
}

// recreate gives a command only for a pod that its controller brings back.
func recreate(lost []evidence.Pod) detector.Fix {
	fix := detector.Fix{
		Summary: "Recreate those pods, one at a time. Only a pod's start writes its rules, so a restart of k3s does not help.",
		Caution: "The next flush of the nat table removes the rules again.",
	}
	var others []string
	for _, pod := range lost {
		if isOneOf(pod.Owner.Kind, "DaemonSet", "ReplicaSet", "Deployment", "StatefulSet") && len(fix.Commands) < evidence.MostQuotes {
			fix.Commands = append(fix.Commands,
				"kubectl -n "+say.Operands("NAMESPACE", pod.Namespace)+" delete pod "+say.Operands("POD", pod.Name))
		} else {
			others = append(others, pod.Namespace+"/"+pod.Name)
		}
	}
	if len(others) > 0 {
		fix.Caution += " There is no command here for " + say.List(others) + ". Before you delete a pod, check that it will come back."
	}
	return fix
}

// kubeProxyServes reports whether kube-proxy takes a port at one of the host's addresses, as it does for ServiceLB's Services.
func kubeProxyServes(rules []evidence.Rule, host *evidence.Host, port evidence.Port) bool {
	own := lists.Map(facts.Addresses(host), facts.Single)
	return slices.ContainsFunc(rules, func(r evidence.Rule) bool {
		return strings.HasPrefix(r.Target, "KUBE-") && slices.Contains(own, r.To) && matchesPort(r, port)
	})
}

// showsAllNAT reports whether every backend that may hold portmap's rules was read in full. The host may be nil.
func showsAllNAT(host *evidence.Host) bool {
	if !captured(host, evidence.CaptureIPTables, evidence.CaptureIPTablesLegacy) || host.Firewall == nil {
		return false
	}
	// If the host's iptables lacks the nft backend, only nft lists that backend's rules, and it may hide their targets.
	isHidden := func(c evidence.Chain) bool { return c.Backend == evidence.NFTables && c.Name == portmapChain }
	backendIsKnown := captured(host, evidence.CaptureNFTables) || hasChain(host, portmapChain)
	return backendIsKnown && !slices.ContainsFunc(host.Firewall.Chains, isHidden)
}

// usesPortmap is false where eBPF or CRI-O may serve hostPorts. Cilium and CRI-O do that even beside portmap.
func usesPortmap(f *rule.Facts, host *evidence.Host) bool {
	isOfCRIO := func(c evidence.Chain) bool {
		return c.Name == "KUBE-HOSTPORTS" || strings.Contains(c.Table+c.Name, "crio")
	}
	if hasDeviceNamed(host, "cilium_") || slices.ContainsFunc(host.Firewall.Chains, isOfCRIO) {
		return false
	}
	config := configInUse(f, host)
	if config != nil && slices.Contains(config.Plugins, "portmap") {
		return true
	}
	pluginsAreUnknown := config == nil || callsMultus(config)
	return pluginsAreUnknown && hasChain(host, portmapChain)
}

// ranAtCapture reports whether a pod had its network while the host was read. The API may have been read earlier or later.
func ranAtCapture(pod evidence.Pod, host *evidence.Host) bool {
	address := facts.FirstIPv4(pod.IPs)
	// Both times are from the node's clock.
	hadStarted := pod.Status == "Running" && !pod.RunningSince.IsZero() && pod.RunningSince.Before(host.CapturedAt)
	// host-local keeps a reservation for each pod, and Calico keeps a route.
	isReserved := host.Reservations != nil && slices.Contains(host.Reservations.Addresses, address)
	isRouted := slices.ContainsFunc(host.Routes, func(r evidence.Route) bool { return r.Destination == facts.Single(address) })
	// Reservations and the pod's status outlast a reboot, but pods' devices do not.
	return address.IsValid() && hadStarted && (isReserved || isRouted) && hasDeviceNamed(host, "veth", "cali")
}

// reachableNATRules returns the nat rules that packets from outside can reach, in any backend.
func reachableNATRules(rules *evidence.Firewall) (found []evidence.Rule) {
	type name struct {
		backend      evidence.FirewallBackend
		table, chain string
	}
	unvisited := map[name][]evidence.Rule{}
	for _, chain := range rules.Chains {
		unvisited[name{chain.Backend, chain.Table, chain.Name}] = chain.Rules
	}
	var visit func(name)
	visit = func(at name) {
		inChain := unvisited[at]
		delete(unvisited, at)
		for _, r := range inChain {
			found = append(found, r)
			visit(name{at.backend, at.table, r.Target})
		}
	}
	visit(name{evidence.IPTables, "nat", "PREROUTING"})
	visit(name{evidence.IPTablesLegacy, "nat", "PREROUTING"})
	visit(name{evidence.NFTables, portmapTable, "prerouting"})
	return found
}

func untranslatedPorts(pod evidence.Pod, rules []evidence.Rule) []evidence.Port {
	return lists.Filter(pod.HostPorts, func(port evidence.Port) bool {
		return !slices.ContainsFunc(rules, func(r evidence.Rule) bool { return translates(r, port, facts.FirstIPv4(pod.IPs)) })
	})
}

// translates needs the port too, because kube-proxy's rules for a Service lead to the same pod. The address of an nft rule is not read.
func translates(r evidence.Rule, port evidence.Port, to netip.Addr) bool {
	return r.Target == "DNAT" && (!r.NATAddress.IsValid() || r.NATAddress == to) && matchesPort(r, port)
}

func matchesPort(r evidence.Rule, port evidence.Port) bool {
	isPort := func(e evidence.Element) bool { return len(e) == 1 && int(e[0].Low) == port.Number }
	return slices.ContainsFunc(firewall.Conditions(&r), func(m evidence.Match) bool {
		return slices.Contains(m.Fields, evidence.FieldDestinationPort) && slices.ContainsFunc(m.Elements, isPort)
	})
}
