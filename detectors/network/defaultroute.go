package network

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var defaultRoute = rule.Detector{
	ID:      noDefaultRoute,
	Summary: "k3s or flannel cannot choose an interface, because the default route or the configured device is missing.",
	Causes:  []detector.ID{hostNetworkManager},
	Effects: []detector.ID{missingSubnetEnv},
	Rules:   []rule.Rule{noRouteAtStart, interfaceUnusable},
	Checks:  []rule.Check{{Reasons: []detector.Reason{"route-lost"}, Find: onEachHost(defaultRouteLost)}},
}

var interfaceChosen = []rule.Ending{
	rule.After(facts.FlannelUp, facts.FlannelAddress), rule.RanOn(settling, facts.NodeUp), rule.WriterRecovered,
	// A node is Ready even while its flannel pod crashes.
	rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool {
		return msg.Writer.Name == "" && f.Timeline().Outlived(msg)
	}),
}

var noRouteAtStart = rule.Rule{
	Reason: "at-start",
	From:   need.FlannelLog,
	Signs: []evidence.Sign{{
		ID: "no-default-route",
		Phrases: []string{
			"no default routes found in", "nable to find default route", "nable to find default v6 route",
			"nable to select an IP from default routes", "default route but could not determine interface",
		},
		Details: rule.Details(`(?P<v6>default v6 route)`, `(?P<assumed>; using: 0\.0\.0\.0)`),
	}},
	// kubeadm logs this and continues, in commands that need no address.
	Unless:   []string{"assumed"},
	Passed:   interfaceChosen,
	Severity: detector.Error,
	Says:     "{{have}} no usable {{if .v6}}IPv6 {{end}}default route, so no interface can be chosen for the cluster's traffic.",
	Said:     "{{nodes}} started with no default route",
	Fixes:    []rule.Fix{addDefaultRoute},
}

var addDefaultRoute = rule.Fix{
	Summary: "Give the node a default route, in its permanent settings. " +
		"On a network with no gateway, any default route works, even one that leads nowhere.",
	Commands: []rule.Command{
		rule.OnNodes("sudo ip route add default via GATEWAY dev DEVICE metric 1000"), rule.OnNodes("ip route show default"),
		rule.RestartFlannel,
	},
	Caution: "The route's device must have a global address, not a link-local one. Naming the interface lets the node start, " +
		"but the node itself still needs a route that covers the service range.",
}

var interfaceUnusable = rule.Rule{
	Reason: "interface-unusable",
	From:   need.FlannelLog,
	Signs: []evidence.Sign{{
		ID: "interface-unusable",
		Phrases: []string{
			"Could not find valid interface matching", "Failed to find interface to use that matches",
			"failed to find IPv4 address for interface",
			"failed to find IPv6 address for interface", "does not have a correct global unicast ip",
			"unable to get global unicast ip from interface",
			"unable to find interface",
		},
		Details: rule.Details(
			`(?:interface matching|address for interface) (?P<device>[\w.@-]*\w)`, `interface (?P<device>\S+) does not have`,
			`unable to find interface (?P<device>[\w.@-]+): `,
		),
	}},
	Passed:   interfaceChosen,
	Severity: detector.Error,
	Says: `{{nodes}} cannot use {{or .device "the interface"}}, ` +
		`which is configured for flannel's traffic: it is missing or has no address.`,
	Said: "the interface configured for flannel's traffic was missing on {{nodes}}",
	Fixes: []rule.Fix{
		{
			Summary:  "Set flannel-iface to a device that the node has. If it is a VPN's, start the service after the VPN.",
			Commands: []rule.Command{rule.OnNodes("ip -br addr"), rule.EditConfig, rule.Restart},
			If:       func(m rule.Match) bool { return !m.Facts.Distro().FlannelInPods() },
		},
		{
			Summary:  "Make flannel's --iface name a device that every node has. It can be given several times.",
			Commands: []rule.Command{rule.OnNodes("ip -br addr"), rule.RestartFlannel},
			If:       func(m rule.Match) bool { return m.Facts.Distro().FlannelInPods() },
		},
	},
}

// defaultRouteLost reports only if traffic fails. A node with a configured address and interface can run without the route.
func defaultRouteLost(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	failed := toOutside(f, host, tried).Failed()
	hasDefault := slices.ContainsFunc(slices.Concat(host.Routes, host.PolicyRoutes), func(r evidence.Route) bool {
		return r.Destination.Bits() == 0 && r.Destination.Addr().Is4()
	})
	if len(failed) == 0 || hasDefault || !captured(host, evidence.CaptureRoutes) || len(host.Routes) == 0 || f.Reported(host.Node) {
		return nil
	}
	return &fault{
		failed:  failed,
		message: fmt.Sprintf("%s no default route, so its pods reach nothing outside its own networks.", say.Have(host.Node)),
		quotes:  []evidence.Quote{say.Quote(host.Routes[0].Source, "none of its %s is a default", say.Count(len(host.Routes), "route"))},
		fixes:   []rule.Fix{addDefaultRoute},
	}
}
