package addresses

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	notAMember = evidence.Sign{
		ID:      "not-an-etcd-member",
		Phrases: []string{"not a member of the etcd cluster"},
		Details: rule.Details(
			`Found \[(?P<found>[^\]]*(?:\[[^\]]*\][^\]]*)*)\],`,
			`expect: \[?(?P<member>[^\s=]+)=(?P<url>(?:https?://)?(?:\[[\w:]+\]|<[\w.-]+>|[\w.*-]+)(?::\d+)?)?`,
		),
	}
	etcdUp = evidence.Sign{ID: "etcd-up", Phrases: []string{
		"etcd data store connection OK", "ETCD server is now running", "Connection to etcd is ready",
	}}

	noSuchAddress = evidence.Sign{
		ID:      "node-ip-not-on-host",
		Phrases: []string{"failed to find interface with specified node ip", "not found in the host's network interfaces"},
		Details: rule.Details(`(?:node IP: "|specified node ip )(?P<address>[\da-f]+[.:][\da-f.:]+)`),
	}
	cannotListen = evidence.Sign{
		ID:      "etcd-cannot-listen",
		Phrases: []string{logs.EtcdPeerPort + ": bind: cannot assign requested address"},
		Details: rule.Details(`listen tcp (?P<address>[\d.]+)` + logs.EtcdPeerPort),
	}
	policyControllerUp = evidence.Sign{ID: "policy-controller-up", Phrases: []string{
		"Starting network policy controller", "Starting the netpol controller",
	}}
)

var staleNodeAddress = rule.Detector{
	ID:        "stale-node-address",
	Summary:   "A rule, an annotation or a setting holds an address that is not the node's own.",
	Scenarios: []string{"cloned-node"},
	From:      need.NodeLog,
	Rules:     []rule.Rule{memberMoved, memberUnlisted, notOnHost, serverOnNAT, changedMAC},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"snat-rule"}, From: addressesAndRules, Find: findLeftoverSNAT},
		{Reasons: []detector.Reason{"advertised-address"}, Find: findForeignAddress},
		{
			Reasons: []detector.Reason{"shared-address", "nat-device"}, Find: findSharedAddress,
			Signs:   []evidence.Sign{publicIPAnnotation, facts.FlannelAddress},
			Context: append([]evidence.Sign{flannelNode, flannelFailed}, facts.PluginSigns...),
		},
		{Reasons: []detector.Reason{"server-address-on-nat"}, Find: findServerOnNAT},
		{Reasons: []detector.Reason{"vtep-mac"}, Signs: []evidence.Sign{vtepAnnotation, forwardingEntry, etcdLease}, Find: staleVTEPs},
	},
}

var addressesAndRules = need.OnHosts("ip addr with iptables-save", func(h *evidence.Host) bool {
	return h.AllInterfaces && h.Firewall != nil
})

var etcdStarted = []rule.Ending{rule.After(etcdUp), rule.NodeReady}

// k3s requires a member with both its name and its address. So if the name is listed, the address differs.
// A server that is not listed was removed, which is another fault.
var memberMoved = rule.Rule{
	Reason: "etcd-member", Signs: []evidence.Sign{notAMember}, Passed: etcdStarted,
	When:     func(_ *rule.Facts, msg message.Message) bool { return listedURL(msg) != "" },
	Severity: detector.Error,
	Said:     "etcd listed {{nodes}} at an old address",
	Fixes:    restoreMember,
	Amend: func(m rule.Match, found *detector.Finding) {
		msg := m.Messages[0]
		now := msg.Fields["url"]
		// The line may be cut within the address, or both may have been blanked out.
		if strings.HasPrefix(listedURL(msg), now) {
			now = "another address"
		}
		found.Message = fmt.Sprintf("etcd lists the member %s at %s, but that server is now at %s, so it cannot start.",
			msg.Fields["member"], listedURL(msg), now)
	},
}

var allLinesAreCut = rule.Once(func(f *rule.Facts) bool { return len(f.Find(notAMember).With("member")) == 0 })

var memberUnlisted = rule.Rule{
	Reason: "etcd-member-unlisted", Signs: []evidence.Sign{notAMember}, Passed: etcdStarted,
	When:     func(f *rule.Facts, _ message.Message) bool { return allLinesAreCut(f) },
	Severity: detector.Warning,
	Says: "a server is not in etcd's member list, most often because its address has changed. " +
		"The log line is cut off before the addresses.",
	Said:  "a server was not in etcd's member list",
	Fixes: restoreMember,
}

var restoreMember = []rule.Fix{
	{Summary: "Give the server its old address back, and make it static."},
	{
		Summary: "Or, if the other servers have a quorum, remove the member and let it join again.",
		Commands: []rule.Command{
			rule.DeleteNode, rule.WhileStopped("{{distro.ServerUnit}}", "sudo mv {{distro.EtcdDir}} {{distro.EtcdDir}}.old"),
		},
		Caution: "The server needs a server: setting that names another one. With cluster-init alone it starts an empty cluster.",
		If:      rule.IfSystemd,
	},
	{
		Summary:  "Or, if it is the only server, reset the membership.",
		Commands: []rule.Command{rule.WhileStopped("{{distro.ServerUnit}}", "sudo {{distro.Program}} server --cluster-reset")},
		Caution: "Copy {{distro.DataDir}}/server first. The reset is refused, and the server left stopped, while {{distro.Config}} " +
			"has a server: setting. It does not read the unit's flags, so repeat those, such as --node-ip. " +
			"Any other server must then join again.",
		If: rule.IfSystemd,
	},
}

func listedURL(msg message.Message) string {
	for member := range strings.FieldsSeq(msg.Fields["found"]) {
		if name, url, _ := strings.Cut(member, "="); name != "" && name == msg.Fields["member"] {
			return url
		}
	}
	return ""
}

var notOnHost = rule.Rule{
	Reason: "not-on-host", Signs: []evidence.Sign{noSuchAddress, cannotListen},
	Passed: []rule.Ending{
		rule.After(policyControllerUp), rule.NodeReady,
		// Each start gets past etcd before it fails on the node's address, so etcd's start ends only etcd's message.
		rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool {
			return msg.Sign == cannotListen.ID && f.Timeline(etcdUp).Recovered(msg)
		}, etcdUp),
	},
	Severity: detector.Error,
	Says:     `{{nodes}} is set up with {{or .address "an address"}}, which none of its devices has.`,
	Said:     "{{nodes}} was set up with an address that it did not have",
	Fixes: []rule.Fix{
		correctAddress(),
		{
			Summary: "If no setting names it, the Node still holds the old address. On a server, start k3s once with " +
				"--disable-network-policy, so that it runs long enough to update the Node.",
			Caution: "Network policies are not enforced until the flag is removed. An agent does not start with that flag.",
			If:      func(m rule.Match) bool { return rule.IfK3s(m) && !eachNode(m, isAgentNode) },
		},
		{
			Summary: "If no setting names it and the node is an agent, its Node still holds the old address. Delete the Node and restart " +
				"the agent, or set disable-network-policy on the servers for one restart of the agent. k3s v1.32.10 recovers by itself.",
			Commands: []rule.Command{rule.DeleteNode, rule.Restart},
			Caution:  "Deleting a Node deletes its pods and labels. Never delete a server's.",
			If:       func(m rule.Match) bool { return rule.IfK3s(m) && !eachNode(m, isServerNode) },
		},
	},
}

func isServerNode(node *evidence.Node) bool { return node.Server }
func isAgentNode(node *evidence.Node) bool  { return !node.Server }

func correctAddress(beforeRestart ...rule.Command) rule.Fix {
	return rule.Fix{
		Summary: "Find the setting that has the old address, correct it, and restart the node's service.",
		Commands: slices.Concat(
			[]rule.Command{
				rule.OnNodes("ip -brief addr"),
				rule.OnNodes("sudo grep -rsE 'node-(external-)?ip|flannel-iface' /etc/rancher /etc/systemd/system /etc/default"),
			},
			beforeRestart,
			[]rule.Command{rule.Restart, rule.Run("kubectl get nodes -o wide")},
		),
	}
}
