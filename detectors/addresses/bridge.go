package addresses

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var staleBridge = rule.Detector{
	ID:        "stale-cni-bridge",
	Summary:   "cni0 keeps the address of an earlier subnet, so pods cannot start.",
	Scenarios: []string{"stale-cni-bridge"},
	Causes:    []detector.ID{"cidr-mismatch"},
	Rules:     []rule.Rule{addressDiffers},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"outside-subnet"}, From: need.OnHosts("ip addr", hasBridge), Find: outsideSubnet},
		{Reasons: []detector.Reason{"outside-config"}, Signs: []evidence.Sign{configuredSubnet, configuredBridge}, Find: outsideConfig},
	},
}

var addressDiffers = rule.Rule{
	Reason: "address-differs",
	From:   need.NodeLogOrEvents,
	// "failed to set bridge addr: could not add IP address" is another fault.
	Signs: []evidence.Sign{{
		ID:      "bridge-address-differs",
		Phrases: []string{"already has an IP address different", `"cni0" already has`},
		Details: rule.Details(
			`"(?P<bridge>[\w.-]+)" already has an IP`,
			`different from (?P<wanted>[\w.:]+/\d+)`,
			// Podman and nerdctl use the bridge plugin too, for containers that are no pod's.
			`"(?P<foreign>cni-podman|nerdctl)\d+" already`,
			sandbox.PodDetail,
		),
	}},
	Unless:   []string{"foreign"},
	Now:      lacksWantedAddress,
	Passed:   []rule.Ending{rule.PodStarted},
	Severity: detector.Error,
	Says:     `{{or .bridge "cni0"}} on {{nodes}} keeps an old address instead of {{or .wanted "its subnet's"}}, so {{blocked}}.`,
	Said:     "the bridge on {{nodes}} had an old address",
	Fixes:    []rule.Fix{deleteBridge(`{{or .bridge "cni0"}}`)},
}

func lacksWantedAddress(f *rule.Facts, msg message.Message) rule.State {
	host, wanted := f.Host(msg.Node), prefixIn(msg, "wanted")
	if host == nil || !host.AllInterfaces || !wanted.IsValid() {
		return rule.Unknown
	}
	has := addressesOn(host, cmp.Or(msg.Fields["bridge"], k3s.PodBridge))
	if len(has) == 0 || slices.Contains(has, wanted) {
		return rule.Gone
	}
	// The node may have had yet another subnet since the message.
	if node := f.Node(msg.Node); node != nil && slices.Contains(node.PodCIDRs, wanted.Masked()) {
		return rule.Holds
	}
	return rule.Unknown
}

func deleteBridge(name string) rule.Fix {
	return rule.Fix{
		Summary: "Drain the node and delete the bridge, or reboot. The next pod creates it again with the right address.",
		Commands: []rule.Command{
			rule.Drain, rule.OnNodes("sudo ip link delete dev " + name), rule.Uncordon, rule.OnNodes("ip addr show dev " + name),
		},
		InTurn: true,
		Caution: distro.DrainCaution + " Pods still on the bridge lose their network until " +
			"they are deleted. If another file in {{distro.CNIConfDir}} uses this bridge, remove it first.",
	}
}

// outsideSubnet finds stale bridges that no message reports.
func outsideSubnet(f *rule.Facts) []detector.Finding {
	found := detector.Finding{Severity: detector.Warning}
	var stale rule.Affected
	for i := range f.Hosts {
		host := &f.Hosts[i]
		subnets := subnetsOf(f, host)
		if len(subnets) == 0 || f.Reported(host.Node) {
			continue
		}
		subnets = append(subnets, addressesOn(host, k3s.VXLANDevice)...)
		for _, device := range host.Interfaces {
			for _, address := range lists.Filter(device.Addresses, isIPv4) {
				fits := func(subnet netip.Prefix) bool { return address.Contains(subnet.Addr()) }
				if device.Name != k3s.PodBridge || slices.ContainsFunc(subnets, fits) {
					continue
				}
				found.Message = cmp.Or(found.Message,
					fmt.Sprintf("cni0 on %s has %s, which is not in the node's subnet.", say.Nodes(host.Node), address))
				found.Culprits = append(found.Culprits, deviceOf(host, &device))
				stale.Add(host.Node,
					say.Quote(device.Source, "cni0 has %s, and the node's subnet starts at %s", address, subnets[0].Addr()))
			}
		}
	}
	return f.Report(stale, found, deleteBridge(k3s.PodBridge))
}

func deviceOf(host *evidence.Host, device *evidence.Interface) detector.Culprit {
	return detector.Culprit{Node: host.Node, Input: host.Input, Device: device}
}

// subnetsOf returns a host's subnet according to each source: flannel's device, the Node and subnet.env.
func subnetsOf(f *rule.Facts, host *evidence.Host) []netip.Prefix {
	bridges := addressesOn(host, k3s.PodBridge)
	// A paste may hold several nodes' devices, so a bridge is stale only if a flannel.1 lacks its bridge too.
	severalNodes := host.Node == "" && len(bridges) > 1
	subnets := slices.DeleteFunc(addressesOn(host, k3s.VXLANDevice), func(vtep netip.Prefix) bool {
		return severalNodes && anyContains(bridges, vtep.Addr())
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
	return host.AllInterfaces || len(addressesOn(host, k3s.PodBridge)) > 0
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

// These are the lines of a pasted config of the bridge plugin.
var (
	configuredSubnet = evidence.Sign{
		ID: "cni-config-subnet", Phrases: []string{`"subnet": "`, `"subnet":"`},
		Details: rule.Details(`"subnet": ?"(?P<subnet>[\d.]+/\d+)"`),
	}
	configuredBridge = evidence.Sign{
		ID:      "cni-config-bridge",
		Phrases: []string{`"bridge": "`, `"bridge":"`, `"type": "bridge"`, `"type":"bridge"`},
		Details: rule.Details(`"bridge": ?"(?P<bridge>[\w.-]+)"`),
	}
)

// outsideConfig finds a bridge whose address is in no subnet of the CNI configs, where nothing better says which subnet it should have.
func outsideConfig(f *rule.Facts) []detector.Finding {
	allSubnets, allBridges := f.Find(configuredSubnet).With("subnet"), f.Find(configuredBridge)
	for i := range f.Hosts {
		host := &f.Hosts[i]
		onHost := func(msg message.Message) bool { return msg.Node == host.Node && msg.Event == nil }
		subnets, bridges := allSubnets.Where(onHost), allBridges.Where(onHost)
		if len(subnets) == 0 || len(bridges) == 0 || len(subnetsOf(f, host)) > 0 || f.Reported(host.Node) {
			continue
		}
		names := bridges.Values("bridge")
		if len(names) == 0 {
			names = []string{k3s.PodBridge}
		}
		for _, device := range host.Interfaces {
			addresses := lists.Filter(device.Addresses, isIPv4)
			ofPods := slices.Contains(names, device.Name) && !strings.Contains(device.Name, "podman") &&
				!strings.Contains(device.Name, "nerdctl")
			mayHold := func(msg message.Message) bool {
				subnet := prefixIn(msg, "subnet")
				return !subnet.IsValid() || slices.ContainsFunc(addresses, func(a netip.Prefix) bool { return subnet.Contains(a.Addr()) })
			}
			if !ofPods || len(addresses) == 0 || subnets.Any(mayHold) {
				continue
			}
			return f.Report(rule.Affected{Nodes: []string{host.Node}, Quotes: subnets.Quotes()}, detector.Finding{
				Severity: detector.Warning,
				Message: fmt.Sprintf("%s on %s has %s, but its CNI config gives pods addresses from %s.",
					device.Name, say.Nodes(host.Node), addresses[0], say.List(subnets.Values("subnet"))),
				Culprits: []detector.Culprit{deviceOf(host, &device)},
				Evidence: []evidence.Quote{say.Quote(device.Source, "%s has %s", device.Name, addresses[0])},
			}, deleteBridge(device.Name))
		}
	}
	return nil
}
