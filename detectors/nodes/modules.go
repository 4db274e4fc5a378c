package nodes

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const installModules = "If modprobe does not find it, install the modules of the running kernel (on Ubuntu linux-modules-extra-raspi or " +
	"linux-modules-extra-$(uname -r)), or reboot if the kernel was just upgraded. In a container, load it on the host."

// The kernel's answer does not name the module, but each message has only one that can be missing.
var (
	noWireGuard = evidence.Sign{ID: "module-wireguard-missing", Phrases: []string{
		"wireguard interface: operation not supported", "Module wireguard not found",
	}}
	noVXLAN = evidence.Sign{ID: "module-vxlan-missing", Phrases: []string{
		"flannel exited: operation not supported", "registering network: operation not supported",
		"flannel network: operation not supported", "vxlan device: operation not supported",
		"register network: operation not supported",
	}}
	noBridgeFilter = evidence.Sign{ID: "module-br-netfilter-missing", Phrases: []string{
		"Failed to check br_netfilter", "bridge-nf-call-iptables does not exist",
	}}
	noVeth   = evidence.Sign{ID: "module-veth-missing", Phrases: []string{"veth pair: operation not supported"}}
	noBridge = evidence.Sign{ID: "module-bridge-missing", Phrases: []string{
		`could not add "cni0": operation not supported`, `could not add "cni0": package not installed`,
	}}
	noIPVS = evidence.Sign{ID: "module-ipvs-missing", Phrases: []string{"can't use the IPVS proxier", "IPVS proxier will not be used"}}

	moduleOf = map[evidence.SignID]string{
		noWireGuard.ID: "wireguard", noVXLAN.ID: "vxlan", noBridgeFilter.ID: "br_netfilter",
		noVeth.ID: "veth", noBridge.ID: "bridge", noIPVS.ID: "ip_vs",
	}
)

var noModule = rule.Rule{
	Reason:   "module",
	From:     need.NodeLog,
	Signs:    []evidence.Sign{noWireGuard, noVXLAN, noBridgeFilter, noVeth, noBridge, noIPVS},
	Now:      moduleLoaded,
	Passed:   append([]rule.Ending{rule.After(facts.FlannelUp), fellBack}, startsNow...),
	Severity: detector.Error,
	Said:     "the kernel of {{nodes}} once lacked a module, but not now.",
	Amend:    nameModules,
}

// Before 1.26, kube-proxy goes on with iptables when it cannot have IPVS.
var fellBack = rule.EndsBy(func(t message.Timeline, msg detector.Message) bool { return msg.Sign == noIPVS.ID && t.Recovered(msg) },
	evidence.Sign{ID: "iptables-proxier-used", Phrases: []string{"Using iptables Proxier"}})

func moduleLoaded(f *rule.Facts, msg detector.Message) rule.State {
	if host := f.Host(msg.Node); host != nil && slices.Contains(host.Modules, moduleOf[msg.Sign]) {
		return rule.Gone
	}
	return rule.Unknown
}

func nameModules(m rule.Match, found *detector.Finding) {
	var modules []string
	for _, msg := range m.Messages {
		modules = append(modules, moduleOf[msg.Sign])
	}
	modules = say.Names(modules)
	names := strings.Join(modules, " ")
	found.Message = m.Say("the kernel of {{nodes}} lacks " + say.List(modules) + ", so the pod network cannot be set up.")
	found.Fixes = m.Advise(rule.Fix{
		Summary: "Load the module, now and at every boot. " + installModules,
		Commands: []rule.Command{
			rule.OnHosts("sudo modprobe -a " + names),
			rule.OnHosts(`printf '%s\n' ` + names + " | sudo tee -a /etc/modules-load.d/kubernetes.conf"),
		},
	})
}

var noExtension = rule.Rule{
	Reason: "iptables-extension",
	From:   need.NodeLog,
	Signs: []evidence.Sign{{
		ID: "netfilter-extension-missing",
		Phrases: []string{
			"not supported, missing kernel module?", "Couldn't load match", "Couldn't load target", "can't initialize iptables table",
			"unable to initialize table '", "Failed to initialize nft: Protocol not supported", "Kernel module xt_set is not loaded",
			"Kernel error received: set type not supported", "Kernel error received: ipset protocol error",
		},
		Details: rule.Details(
			`Extension (?P<extension>\w+) revision`, "load (?:match|target) [`'](?P<extension>[\\w-]+)'", "table [`'](?P<table>\\w+)'",
			// iptables takes a chain that is gone for an extension, and IPv6 is often left out on purpose.
			"load target [`'](?P<chain>[A-Za-z]+-|FLANNEL|DOCKER)", `(?P<ipv6>ip6tables|IPv6)`, `(?P<denied>Permission denied)`,
		),
	}},
	Unless:   []string{"chain", "ipv6", "denied"},
	Passed:   startsNow,
	Severity: detector.Error,
	Says: `the kernel of {{nodes}} lacks {{if .extension}}the iptables extension {{.extension}}{{else if .table}}the {{.table}} table` +
		`{{else}}a netfilter module{{end}}, so the rules for Services and pods cannot be loaded.`,
	Said: "the kernel of {{nodes}} once lacked a netfilter module, but not now.",
	Fixes: []rule.Fix{{
		Summary: "Load the netfilter modules. " + installModules,
		Commands: []rule.Command{
			rule.OnHosts("sudo modprobe -a xt_comment xt_conntrack xt_addrtype xt_mark xt_multiport xt_statistic xt_nat xt_MASQUERADE " +
				"ipt_REJECT xt_set"),
			rule.OnNodes("iptables --version"),
		},
		Caution: "A kernel may have only one of nft and legacy iptables, so check that the node's iptables is of that kind.",
	}},
}
