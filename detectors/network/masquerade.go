package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const masqueradeMissing detector.Reason = "masquerade-missing"

// masqueradeFlushed finds a node on which flannel runs without its rules.
func masqueradeFlushed(f *rule.Facts, host *evidence.Host, tried rule.Attempts) []fault {
	node := f.Node(host.Node)
	runsFlannel := node != nil && node.Flannel != nil && device(host, podBridge) != nil && !hasChain(host, "cali-")
	if !runsFlannel || host.Firewall == nil || len(host.Firewall.Chains) == 0 || !captured(host, evidence.CaptureIPTables) {
		return nil
	}
	if f.Reported(host.Node) || masquerades(host.Firewall, node.PodCIDRs) {
		return nil
	}
	outside := toOutside(f, host, tried)
	// Only k3s is sure to masquerade. Elsewhere pods' addresses may be routed.
	isSure := rule.IfK3s(f.On()) && captured(host, evidence.CaptureIPTablesLegacy) && captured(host, evidence.CaptureNFTables)
	if outside.AnyPassed() || len(outside) == 0 && !isSure {
		return nil
	}
	return []fault{{
		node: host.Node, reason: masqueradeMissing, failed: outside.Failed(),
		message: fmt.Sprintf("flannel's masquerading rules are gone from %s, so its pods get no answer from hosts outside the cluster.",
			say.Nodes(host.Node)),
		details: whatFlushes(host),
		quotes:  []evidence.Quote{say.Quote(host.Firewall.Chains[0].Source, "no rule that POSTROUTING reaches masquerades pods' packets")},
		fixes: []rule.Fix{{
			Summary:  "Restart flannel on the node, which writes its rules again. Do so after each reload of the firewall.",
			Commands: []rule.Command{rule.RestartFlannel},
			Caution:  "Pods keep running. If the rules do not come back, flannel's log says why.",
		}},
	}}
}

func whatFlushes(host *evidence.Host) []string {
	if slices.Contains(host.Daemons, "firewalld") {
		return []string{"firewalld runs there. Its restart, and `firewall-cmd --reload`, can flush the iptables rules of other programs."}
	}
	return []string{"The usual cause is a firewall that flushes all rules when it loads its own."}
}

// masquerades reports whether some rule that is in use may change the source of pods' packets.
func masquerades(rules *evidence.Firewall, pods []netip.Prefix) bool {
	called := map[string]bool{"POSTROUTING": true}
	for _, chain := range rules.Chains {
		for _, r := range chain.Rules {
			called[r.Target] = true
		}
	}
	takesPods := func(r evidence.Rule) bool {
		return isOneOf(r.Target, "MASQUERADE", "SNAT") && (!r.From.IsValid() || slices.ContainsFunc(pods, r.From.Overlaps))
	}
	return slices.ContainsFunc(rules.Chains, func(chain evidence.Chain) bool {
		// kube-proxy, host ports and Tailscale masquerade only what they have marked.
		onlyMarked := hasPrefix(chain.Name, "KUBE-", "CNI-HOSTPORT-", "ts-") || strings.HasSuffix(chain.Table, "kube-proxy")
		isInUse := called[chain.Name] || chain.Hook != ""
		return isInUse && !onlyMarked && slices.ContainsFunc(chain.Rules, takesPods)
	})
}
