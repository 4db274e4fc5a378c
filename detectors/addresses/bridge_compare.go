package addresses

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const (
	podBridge   = "cni0"
	vxlanDevice = "flannel.1"
)

// outsideSubnet finds the stale bridges that no message tells of.
func outsideSubnet(f *rule.Facts) []detector.Finding {
	found := detector.Finding{Severity: detector.Warning}
	var nodes []string
	for i := range f.Hosts {
		host := &f.Hosts[i]
		subnets := subnetsOf(f, host)
		if len(subnets) == 0 || f.Reported(host.Node) {
			continue
		}
		for _, device := range host.Interfaces {
			for _, address := range device.Addresses {
				fits := func(subnet netip.Prefix) bool { return address.Contains(subnet.Addr()) }
				isBridge := device.Name == podBridge && address.Addr().Is4()
				if !isBridge || slices.ContainsFunc(subnets, fits) || slices.ContainsFunc(addressesOn(host, vxlanDevice), fits) {
					continue
				}
				if len(nodes) == 0 {
					found.Message = fmt.Sprintf("%s on %s has %s, which is not in the node's subnet.", podBridge, say.Nodes(host.Node), address)
				}
				nodes = append(nodes, host.Node)
				found.Evidence = append(found.Evidence,
					say.Quote(device.Source, "%s has %s, and the node's subnet starts at %s", podBridge, address, subnets[0].Addr()))
			}
		}
	}
	if len(nodes) == 0 {
		return nil
	}
	found.Objects, found.Evidence = say.NodeRefs(nodes...), message.Few(found.Evidence)
	found.Fixes = f.On(nodes...).Advise(deleteBridge(podBridge))
	return []detector.Finding{found}
}

// subnetsOf gives all that says which subnet a host has.
func subnetsOf(f *rule.Facts, host *evidence.Host) []netip.Prefix {
	bridges := addressesOn(host, podBridge)
	// A paste may hold several nodes' devices, so a bridge is stale only if a flannel.1 lacks its bridge too.
	severalNodes := host.Node == "" && len(bridges) > 1
	subnets := slices.DeleteFunc(addressesOn(host, vxlanDevice), func(vtep netip.Prefix) bool {
		return severalNodes && slices.ContainsFunc(bridges, func(bridge netip.Prefix) bool { return bridge.Contains(vtep.Addr()) })
	})
	if node := f.Node(host.Node); node != nil {
		subnets = append(subnets, node.PodCIDRs...)
	}
	if host.SubnetEnv != nil && !severalNodes {
		subnets = append(subnets, host.SubnetEnv.Subnets...)
	}
	return subnets
}

func hasBridge(host *evidence.Host) bool {
	return host.AllInterfaces || len(addressesOn(host, podBridge)) > 0
}

func addressesOn(host *evidence.Host, name string) []netip.Prefix {
	var addresses []netip.Prefix
	for _, device := range host.Interfaces {
		for _, address := range device.Addresses {
			if device.Name == name && !address.Addr().IsLinkLocalUnicast() {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}
