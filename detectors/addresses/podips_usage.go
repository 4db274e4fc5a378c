package addresses

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// subnetUsage is one node's reservations against its subnet and its pods.
type subnetUsage struct {
	node           string
	source         evidence.Source
	subnet         netip.Prefix
	size, reserved int
	// pods is how many pods use an address, or -1 if that is unknown.
	pods int
}

func (u subnetUsage) full() bool { return u.reserved >= u.size }

func (u subnetUsage) String() string {
	text := fmt.Sprintf("%d of the %d pod addresses of %s (%s) are reserved", u.reserved, u.size, say.Nodes(u.node), u.subnet)
	if u.pods < 0 {
		return text
	}
	text += fmt.Sprintf(", and %s there %s one", say.Count(u.pods, "pod"), say.Agree(u.pods, "uses", "use"))
	if leaked := u.reserved - u.pods; leaked > 0 {
		text += fmt.Sprintf(", so %d %s leaked", leaked, say.Agree(leaked, "has", "have"))
	}
	return text
}

func (u subnetUsage) quote() evidence.Quote {
	return say.Quote(u.source, "%s in %s", say.Count(u.reserved, "reservation"), u.subnet)
}

func podsWithAddresses(ev *evidence.Evidence) map[string]int {
	counts := map[string]int{}
	for i := range ev.Pods {
		// Pods that have ended still show the address that they gave back.
		pod := &ev.Pods[i]
		ended := slices.Contains([]string{"Completed", "Succeeded", "Failed", "Evicted"}, pod.Status)
		if len(pod.IPs) > 0 && !pod.HostNetwork && !ended {
			counts[pod.Node]++
		}
	}
	return counts
}

func readUsage(f *rule.Facts) []subnetUsage {
	ev, inUse := f.Evidence, podsWithAddresses(f.Evidence)
	var all []subnetUsage
	for _, host := range ev.Hosts {
		if host.Reservations == nil {
			continue
		}
		var subnets []netip.Prefix
		if host.SubnetEnv != nil {
			subnets = host.SubnetEnv.Subnets
		}
		if node := f.Node(host.Node); len(subnets) == 0 && node != nil {
			subnets = node.PodCIDRs
		}
		if addresses := host.Reservations.Addresses; len(subnets) == 0 && len(addresses) > 0 && addresses[0].Is4() {
			// A smaller subnet that is full then looks half empty, so this tells of no node.
			subnets, host.Node = []netip.Prefix{netip.PrefixFrom(addresses[0], capacity.DefaultMaskIPv4)}, ""
		}
		var tightest subnetUsage
		for i, subnet := range subnets {
			u := subnetUsage{node: host.Node, source: host.Reservations.Source, subnet: subnet.Masked(), size: capacity.PodAddresses(subnet), pods: -1}
			for _, address := range host.Reservations.Addresses {
				if subnet.Contains(address) {
					u.reserved++
				}
			}
			if host.Node != "" && facts.Complete(ev, evidence.PodList) {
				u.pods = inUse[host.Node]
			}
			if i == 0 || u.size-u.reserved < tightest.size-tightest.reserved {
				tightest = u
			}
		}
		if tightest.size > 0 {
			all = append(all, tightest)
		}
	}
	return all
}
