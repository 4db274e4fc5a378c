package addresses

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var staleBridge = rule.Detector{
	ID:        "stale-cni-bridge",
	Summary:   "cni0 keeps the address of an earlier subnet, so pods cannot start.",
	Scenarios: []string{"stale-cni-bridge"},
	Causes:    []detector.ID{"cidr-mismatch"},
	Rules:     []rule.Rule{addressDiffers},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"outside-subnet"}, From: needBridges, Find: outsideSubnet},
		{Reasons: []detector.Reason{"outside-config"}, Signs: []evidence.Sign{configuredSubnet, configuredBridge}, Find: outsideConfig},
	},
}

var needBridges = need.OnHosts("ip addr", hasBridge)

var addressDiffers = rule.Rule{
	Reason: "address-differs",
	From:   need.NodeLogOrEvents,
	// "failed to set bridge addr: could not add IP address" is another fault.
	Signs: []evidence.Sign{{
		ID:      "bridge-address-differs",
		Phrases: []string{"already has an IP address different", `"cni0" already has`},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`"(?P<bridge>[\w.-]+)" already has an IP`),
			regexp.MustCompile(`different from (?P<wanted>[\w.:]+/\d+)`),
			// Podman and nerdctl use the bridge plugin too, for containers that are no pod's.
			regexp.MustCompile(`"(?P<foreign>cni-podman|nerdctl)\d+" already`),
			sandbox.PodDetail,
		},
	}},
	Unless:   []string{"foreign"},
	Now:      lacksWantedAddress,
	Passed:   []rule.Ending{rule.PodStarted},
	Severity: detector.Error,
	Says:     `{{or .bridge "cni0"}} on {{nodes}} keeps an old address instead of {{or .wanted "its subnet's"}}, so {{blocked}}.`,
	Said:     "the bridge on {{nodes}} once kept an old address, but not now.",
	Fixes:    []rule.Fix{deleteBridge(`{{or .bridge "cni0"}}`)},
}

func lacksWantedAddress(f *rule.Facts, msg detector.Message) rule.State {
	host := f.Host(msg.Node)
	wanted, err := netip.ParsePrefix(msg.Fields["wanted"])
	if host == nil || !host.AllInterfaces || err != nil {
		return rule.Unknown
	}
	has := addressesOn(host, cmp.Or(msg.Fields["bridge"], podBridge))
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
		Summary: "Drain the node and delete the bridge, or reboot. The next pod makes it again with the right address.",
		Commands: []rule.Command{
			rule.Drain, rule.OnNodes("sudo ip link delete dev " + name), rule.Uncordon, rule.OnNodes("ip addr show dev " + name),
		},
		Caution: distro.DrainCaution + " Pods still on the bridge lose their network until " +
			"they are deleted. If another file in {{distro.CNIConfDir}} uses this bridge, remove it first.",
	}
}
