package replicate

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// doubtCopy finds the ways in which a fix could mend the replica and not the source.
func (h *hostCopier) doubtCopy(carried, left []hostFault) error {
	for _, x := range left {
		if h.lab.isSeated(x.host.Node) {
			h.doubt("The replica lacks part of the source's fault: the lab cannot make the %s fault of %s.",
				x.finding.Detector, h.lab.seats[x.host.Node])
		}
	}
	for _, x := range carried {
		node, peers := h.lab.seats[x.host.Node], failingPeers(h.ev, x.host)
		if len(peers) > 0 && !slices.ContainsFunc(peers, h.lab.isSeated) {
			h.doubt("The replica lacks part of the source's fault: it has no room for a peer that %s fails.", node)
		}
		if x.chain != nil && isBesideCluster(x.host, x.chain.Backend) {
			h.doubt("The source's rules are in another iptables backend than Kubernetes' own, and the replica has only one. " +
				"A fix in the wrong backend would pass here.")
		}
		isDNSKnown := slices.ContainsFunc(h.ev.Pods, isCoreDNS)
		if failingCheck(h.ev, x) == evidence.SweepDNS && isDNSKnown && runsCoreDNS(h.ev, x.host.Node) != (node == scenario.Server) {
			h.doubt("The replica runs CoreDNS on %s and the source elsewhere, so the rules of %s meet other queries.", scenario.Server, node)
		}
	}
	return h.doubtHidden(carried)
}

var isCoreDNS = need.Named("coredns-", "rke2-coredns-rke2-coredns-")

func runsCoreDNS(ev *evidence.Evidence, node string) bool {
	return slices.ContainsFunc(ev.Pods, func(pod evidence.Pod) bool { return pod.Node == node && isCoreDNS(pod) })
}

// isBesideCluster is true of an iptables backend when Kubernetes' chains are only in the other.
func isBesideCluster(host *evidence.Host, backend evidence.FirewallBackend) bool {
	used := map[evidence.FirewallBackend]bool{}
	for _, chain := range host.Firewall.Chains {
		if chain.Backend != evidence.NFTables && isClusters(chain.Name) {
			used[chain.Backend] = true
		}
	}
	return backend != evidence.NFTables && len(used) > 0 && !used[backend]
}

// doubtHidden diagnoses the source without the copied state, since a finding quotes only the first thing in a packet's way.
func (h *hostCopier) doubtHidden(carried []hostFault) error {
	rest := *h.ev
	rest.Hosts = slices.Clone(rest.Hosts)
	for i := range rest.Hosts {
		for _, x := range carried {
			if x.host == &h.ev.Hosts[i] {
				x.takeFrom(&rest.Hosts[i])
			}
		}
	}
	diagnosis, err := detector.Diagnose(&rest, h.detectors)
	if err != nil {
		return err
	}
	for _, f := range rootCauses(diagnosis) {
		for _, hidden := range hostFaults(&rest, f) {
			if isError(f) && !isLostState(f) && slices.ContainsFunc(carried, func(x hostFault) bool { return x.host.Node == hidden.host.Node }) {
				h.doubt("The replica lacks part of the source's fault: without the state that %s is given, the source still has %s.",
					h.lab.seats[hidden.host.Node], nameOf(f))
			}
		}
	}
	return nil
}

// takeFrom removes the state from a shallow copy of its host. An MTU of 0 is unknown, and so is not blamed.
func (x hostFault) takeFrom(host *evidence.Host) {
	switch {
	case x.chain != nil:
		chains := edited(host.Firewall.Chains, func(chain *evidence.Chain) {
			if hook, _ := firewall.Hook(chain); hook != "" {
				chain.Policy, chain.Rules = "ACCEPT", nil
			}
		})
		host.Firewall = &evidence.Firewall{Chains: chains, Sets: host.Firewall.Sets}
	case x.Device != nil:
		host.Interfaces = edited(host.Interfaces, func(device *evidence.Interface) {
			if device.Name == x.Device.Name {
				device.MTU = 0
			}
		})
	case x.Route != nil:
		host.Routes = edited(host.Routes, func(route *evidence.Route) {
			if route.Destination == x.Route.Destination {
				route.MTU = 0
			}
		})
	case x.Sysctl != nil:
		host.Sysctls = edited(host.Sysctls, func(value *evidence.HostValue) {
			if value.Name == x.Sysctl.Name || x.Sysctl.Name == "net.ipv4.ip_forward" && strings.HasSuffix(value.Name, ".forwarding") {
				value.Value = "1"
			}
		})
	}
}

func edited[T any](items []T, edit func(*T)) []T {
	items = slices.Clone(items)
	for i := range items {
		edit(&items[i])
	}
	return items
}
