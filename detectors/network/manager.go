package network

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var networkManager = rule.Detector{
	ID:      hostNetworkManager,
	Summary: "A DHCP client or network manager has taken over the pod network's devices or routes.",
	Rules:   []rule.Rule{extraAddress, deviceManaged, cloudSetupEnabled},
	Checks:  []rule.Check{{Reasons: []detector.Reason{"device-taken", "cloud-routing"}, Find: onEachHost(takenOver)}},
}

var needHostState = need.Any(need.NodeLog, needRoutes)

var extraAddress = rule.Rule{
	Reason: "extra-address",
	From:   needHostState,
	Signs: []evidence.Sign{{
		ID: "flannel-extra-address", Phrases: []string{"link has incompatible addresses"},
		Details: rule.Details(`of interface (?P<device>flannel[\w.-]*\w)`),
	}},
	Passed:   []rule.Ending{rule.After(facts.FlannelUp), rule.WriterRecovered},
	Severity: detector.Error,
	Says:     `flannel exits on {{nodes}}, because something else has put an address on {{or .device "its device"}}.`,
	Said:     "flannel exited on {{nodes}} because of an extra address on its device",
	Effects:  []detector.ID{missingSubnetEnv},
	Fixes: []rule.Fix{leavePodDevices, {
		Summary:  "Then delete the device, which flannel creates again.",
		Commands: []rule.Command{rule.OnNodes(`sudo ip link delete dev {{or .device "flannel.1"}}`), rule.RestartFlannel},
	}},
}

var deviceManaged = rule.Rule{
	Reason: "device-managed",
	From:   needHostState,
	Signs: []evidence.Sign{{
		ID: "pod-device-managed",
		Phrases: []string{
			": adding default route", ": using static address", ": using IPv4LL address", ": leased ", "{add} route 0.0.0.0",
			"{add} address",
			"dhcp4 (flannel", "dhcp4 (cni0", "dhcp4 (cali", "DHCPDISCOVER on flannel", "DHCPDISCOVER on cni0", "route socket overflowed",
			"created default wired connection",
		},
		// dhcpcd gives every veth a link-local address, which does no harm by itself.
		// The field leaves out the rest of a veth's name, so that the lines about all veths count as one message.
		Details: rule.Details(
			`(?P<device>veth|cali|flannel\.\d+|cni0)\w*(?:: adding default route|: using static address|: leased |`+
				` \{add\} route 0\.0\.0\.0)`,
			`(?P<device>flannel\.\d+): using IPv4LL`,
			`(?P<device>flannel\.\d+|cni0) \{add\} address 169\.254`,
			`(?:dhcp4 \(|DHCPDISCOVER on )(?P<device>flannel\.\d+|cni0|cali)`,
			`\((?P<device>veth|cali)\w*\): created default wired`,
			`(?P<overflow>dhcpcd).*route socket overflowed`,
		),
	}},
	When:     func(_ *rule.Facts, msg message.Message) bool { return msg.Has("device", "overflow") },
	Now:      untilPassing(forwardedChecks...),
	Passed:   []rule.Ending{rule.RanOn(settling, evidence.Sign{ID: "host-booted", Phrases: []string{"Linux version "}})},
	Severity: detector.Warning,
	Says:     "a DHCP client or network manager on {{nodes}} configures the pod network's devices{{with .device}} ({{.}}){{end}}.",
	Said:     "a DHCP client or network manager on {{nodes}} configured the pod network's devices",
	Fixes:    []rule.Fix{leavePodDevices},
}

var cloudSetupEnabled = rule.Rule{
	Reason: "cloud-setup-enabled",
	From:   needHostState,
	Signs: []evidence.Sign{{
		ID: "cloud-setup-checked", Phrases: []string{"nm-cloud-setup.service"},
		Details: rule.Details(`is-enabled .*\(code=exited, status=(?P<refused>1)/`),
	}},
	Require:  []string{"refused"},
	Passed:   []rule.Ending{rule.After(facts.NodeUp)},
	Severity: detector.Error,
	Says: "the service on {{nodes}} refuses to start while nm-cloud-setup is enabled, " +
		"whose routing rules cut a node off from its pods.",
	Said:  "the service on {{nodes}} refused to start while nm-cloud-setup was enabled",
	Fixes: []rule.Fix{disableCloudSetup},
}

var (
	leavePodDevices = rule.Fix{
		Summary: "Make the host's network manager ignore the pod network's devices, and reboot. " +
			"Use only the command for your network manager.",
		Commands: []rule.Command{
			rule.OnHosts("echo 'denyinterfaces flannel* cni* veth* cali*' | sudo tee -a /etc/dhcpcd.conf"),
			rule.OnHosts(`printf '[keyfile]\nunmanaged-devices=interface-name:flannel*;interface-name:cni*;interface-name:veth*;` +
				`interface-name:cali*\n' | sudo tee /etc/NetworkManager/conf.d/pod-devices.conf`),
			rule.OnHosts(`printf '[Match]\nName=flannel* cni* veth* cali*\n[Link]\nUnmanaged=yes\n' | ` +
				"sudo tee /etc/systemd/network/05-pod-devices.network"),
			rule.Drain, rule.Reboot, rule.Uncordon,
		},
		InTurn: true,
		Caution: distro.DrainCaution + " dhcpcd reads the line only above its first interface block. " +
			"For ConnMan, add the names to NetworkInterfaceBlacklist in /etc/connman/main.conf.",
	}
	disableCloudSetup = rule.Fix{
		Summary: "Disable nm-cloud-setup and reboot, which clears its routing rules.",
		Commands: []rule.Command{
			rule.OnHosts("sudo systemctl disable nm-cloud-setup.service nm-cloud-setup.timer"), rule.Drain, rule.Reboot, rule.Uncordon,
		},
		InTurn:  true,
		Caution: distro.DrainCaution + " nm-cloud-setup configures the machine's secondary addresses and network cards, if it has any.",
	}
)

func takenOver(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	tried = tried.Of(forwardedChecks...)
	x := &fault{failed: tried.Failed(), fixes: []rule.Fix{leavePodDevices}}
	defaultRoute, cloudRule := defaultRouteOf(host), slices.IndexFunc(host.RoutingRules, isCloudSetupRule)
	owner, address := borrowedAddress(host)
	switch {
	case tried.AllPassed(), f.Reported(host.Node):
		return nil
	case defaultRoute != nil && podDevice.MatchString(defaultRoute.Device):
		x.message = fmt.Sprintf("the default route of %s leads into %s, a device of the pod network.",
			say.Nodes(host.Node), defaultRoute.Device)
		x.quotes, x.culprit.Route = []evidence.Quote{quoteRoute(defaultRoute)}, defaultRoute
	case owner != nil:
		x.message = fmt.Sprintf("%s on %s has %s, an address of the host's own network.", owner.Name, say.Nodes(host.Node), address)
		x.quotes, x.culprit.Device = []evidence.Quote{say.Quote(owner.Source, "%s has %s", owner.Name, address)}, owner
	case cloudRule >= 0:
		r := host.RoutingRules[cloudRule]
		x.reason, x.fixes = "cloud-routing", []rule.Fix{disableCloudSetup}
		x.message = fmt.Sprintf("%s nm-cloud-setup's routing rule, which sends the node's replies to its pods out of the uplink.",
			say.Have(host.Node))
		x.quotes = []evidence.Quote{say.Quote(r.Source, "%d: from %s lookup %s", r.Priority, r.From, r.Table)}
	default:
		return nil
	}
	return x
}

func isCloudSetupRule(r evidence.RoutingRule) bool {
	return r.Priority == 30400 && r.Table == "30400" && r.From.IsValid()
}

// borrowedAddress finds a device of the pod network that has the same address as an uplink. A static profile for all devices does that.
func borrowedAddress(host *evidence.Host) (*evidence.Interface, netip.Prefix) {
	ofUplinks := map[netip.Prefix]bool{}
	for _, d := range host.Interfaces {
		for _, address := range d.Addresses {
			if !facts.IsPodDevice(d.Name) && !facts.HasPrefix(d.Name, "docker", "br-") && address.Addr().IsGlobalUnicast() {
				ofUplinks[address] = true
			}
		}
	}
	for i, d := range host.Interfaces {
		at := slices.IndexFunc(d.Addresses, func(a netip.Prefix) bool { return ofUplinks[a] })
		// If the bridge has no other address, the fault is an overlap of ranges.
		ipv4 := lists.Filter(d.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() })
		isOwnAddress := d.Name == k3s.PodBridge && len(ipv4) == 1
		if at >= 0 && podDevice.MatchString(d.Name) && !isOwnAddress {
			return &host.Interfaces[i], d.Addresses[at]
		}
	}
	return nil, netip.Prefix{}
}
