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

// warnOfPartialCopy warns wherever a fix could work on the replica and fail on the source.
func (b *builder) warnOfPartialCopy(copied, left []hostFault) error {
	for _, x := range left {
		if x.machine != "" {
			b.warn("The replica lacks part of the source's fault: the lab cannot make the %s fault of %s.", x.finding.Detector, x.machine)
		}
	}
	for _, x := range copied {
		if peers := failingPeers(b.ev, x.host); len(peers) > 0 && !slices.ContainsFunc(peers, b.lab.hasMachine) {
			b.warn("The replica lacks part of the source's fault: it has no machine for a node that cannot reach %s.", x.machine)
		}
		if x.isRule() && isOtherBackend(x.host, x.chain.Backend) {
			b.warn("The source's rules are in another iptables backend than Kubernetes' own, and the replica has only one. " +
				"A fix in the wrong backend would pass here.")
		}
		movesCoreDNS := slices.ContainsFunc(b.ev.Pods, isCoreDNS) && runsCoreDNS(b.ev, x.host.Node) != (x.machine == scenario.Server)
		if movesCoreDNS && failingCheck(b.ev, x) == evidence.SweepDNS {
			b.warn("The replica runs CoreDNS on %s and the source elsewhere, so the rules of %s see other DNS queries.",
				scenario.Server, x.machine)
		}
	}
	return b.warnOfHiddenFaults(copied)
}

var isCoreDNS = need.Named("coredns-", "rke2-coredns-rke2-coredns-")

func runsCoreDNS(ev *evidence.Evidence, node string) bool {
	return slices.ContainsFunc(ev.Pods, func(pod evidence.Pod) bool { return pod.Node == node && isCoreDNS(pod) })
}

// isOtherBackend reports whether Kubernetes has its chains only in the other iptables backend.
func isOtherBackend(host *evidence.Host, backend evidence.FirewallBackend) bool {
	used := map[evidence.FirewallBackend]bool{}
	for _, chain := range host.Firewall.Chains {
		if chain.Backend != evidence.NFTables && isKubernetes(chain.Name) {
			used[chain.Backend] = true
		}
	}
	return backend != evidence.NFTables && len(used) > 0 && !used[backend]
}

// warnOfHiddenFaults diagnoses the source again without the copied state. A finding blames only the first obstacle in a packet's
// path, so there may be more behind it.
func (b *builder) warnOfHiddenFaults(copied []hostFault) error {
	rest := *b.ev
	rest.Hosts = slices.Clone(rest.Hosts)
	for i := range rest.Hosts {
		for _, x := range copied {
			if x.host == &b.ev.Hosts[i] {
				x.removeFrom(&rest.Hosts[i])
			}
		}
	}
	diagnosis, err := detector.Diagnose(&rest, b.detectors)
	if err != nil {
		return err
	}
	for _, f := range rootCauses(diagnosis) {
		for _, hidden := range hostFaults(&rest, f) {
			isCopiedHost := slices.ContainsFunc(copied, func(x hostFault) bool { return x.host.Node == hidden.host.Node })
			if isCopiedHost && isError(f) && !isLostState(f) {
				b.warn("The replica lacks part of the source's fault: without the state that %s is given, the source still has %s.",
					b.lab.machines[hidden.host.Node], nameOf(f))
			}
		}
	}
	return nil
}

// removeFrom removes the state from a shallow copy of its host. An MTU of 0 is unknown, and so is not blamed.
func (x hostFault) removeFrom(host *evidence.Host) {
	switch {
	case x.isRule():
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
			follows := x.Sysctl.Name == "net.ipv4.ip_forward" && strings.HasSuffix(value.Name, ".forwarding")
			if follows || value.Name == x.Sysctl.Name {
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
