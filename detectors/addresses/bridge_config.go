package addresses

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// These are the lines of a pasted config of the bridge plugin.
var (
	configuredSubnet = evidence.Sign{
		ID: "cni-config-subnet", Phrases: []string{`"subnet": "`, `"subnet":"`}, Details: rule.Details(`"subnet": ?"(?P<subnet>[\d.]+/\d+)"`),
	}
	configuredBridge = evidence.Sign{
		ID:      "cni-config-bridge",
		Phrases: []string{`"bridge": "`, `"bridge":"`, `"type": "bridge"`, `"type":"bridge"`},
		Details: rule.Details(`"bridge": ?"(?P<bridge>[\w.-]+)"`),
	}
)

// outsideConfig finds a bridge whose address is in no subnet of the CNI configs, where nothing better says which subnet it should have.
func outsideConfig(f *rule.Facts) []detector.Finding {
	allSubnets, allBridges := message.With("subnet", f.Find(configuredSubnet)), f.Find(configuredBridge)
	for i := range f.Hosts {
		host := &f.Hosts[i]
		onHost := func(msg detector.Message) bool { return msg.Node == host.Node && msg.Event == nil }
		subnets, _ := message.Split(allSubnets, onHost)
		bridges, _ := message.Split(allBridges, onHost)
		if len(subnets) == 0 || len(bridges) == 0 || len(subnetsOf(f, host)) > 0 || f.Reported(host.Node) {
			continue
		}
		names := message.Values("bridge", bridges)
		if len(names) == 0 {
			names = []string{podBridge}
		}
		for _, device := range host.Interfaces {
			addresses := slices.DeleteFunc(slices.Clone(device.Addresses), func(address netip.Prefix) bool { return !address.Addr().Is4() })
			ofPods := slices.Contains(names, device.Name) && !strings.Contains(device.Name, "podman") && !strings.Contains(device.Name, "nerdctl")
			if !ofPods || len(addresses) == 0 || slices.ContainsFunc(addresses, inAnyOf(subnets)) {
				continue
			}
			return []detector.Finding{{
				Severity: detector.Warning,
				Message: fmt.Sprintf("%s on %s has %s, but its CNI config gives pods addresses from %s.",
					device.Name, say.Nodes(host.Node), addresses[0], say.List(message.Values("subnet", subnets))),
				Objects:  say.NodeRefs(host.Node),
				Evidence: append([]evidence.Quote{say.Quote(device.Source, "%s has %s", device.Name, addresses[0])}, message.Quotes(subnets)...),
				Fixes:    f.On(host.Node).Advise(deleteBridge(device.Name)),
			}}
		}
	}
	return nil
}

func inAnyOf(subnets []detector.Message) func(netip.Prefix) bool {
	return func(address netip.Prefix) bool {
		return slices.ContainsFunc(subnets, func(msg detector.Message) bool {
			subnet, err := netip.ParsePrefix(msg.Fields["subnet"])
			return err != nil || subnet.Contains(address.Addr())
		})
	}
}
