package network

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	serviceChain = "KUBE-SERVICES"
	bridgeFilter = "net.bridge.bridge-nf-call-iptables"
)

// unsoundRules explains Services that fail by the state of a host's rules.
func unsoundRules(f *rule.Facts, host *evidence.Host, tried rule.Attempts) []fault {
	failed := slices.Concat(tried.Of(evidence.SweepNewService, evidence.SweepPodToAPI, evidence.SweepHairpin), tried.Part(evidence.SweepServiceName)).
		Failed().Where(func(r evidence.SweepResult) bool { return r.From == host.Node })
	if len(failed) == 0 || f.Reported(host.Node) {
		return duplicateRules(host)
	}
	x := fault{node: host.Node, failed: failed}
	entries, bridge := serviceEntries(host), sysctl(host, bridgeFilter)
	switch {
	case len(entries) > 1:
		x.reason = "both-backends"
		x.message = fmt.Sprintf("%s Service rules in both iptables-legacy and iptables-nft, and one set is stale.", say.Have(host.Node))
		x.quotes = []evidence.Quote{entries[evidence.IPTables], entries[evidence.IPTablesLegacy]}
		x.fixes = []rule.Fix{{
			Summary:  "Reboot the node, which clears both, and see that nothing loads a saved copy of the cluster's rules.",
			Commands: []rule.Command{rebootInTurn},
		}}
	case len(entries) == 0 && captured(host, evidence.CaptureIPTables) && usesIPTables(host):
		x.reason = "service-rules-missing"
		x.message = fmt.Sprintf("no rule on %s sends pods' packets to %s, so Service addresses are not translated there.",
			say.Nodes(host.Node), serviceChain)
		x.details = whatFlushes(host)
		x.quotes = []evidence.Quote{say.Quote(host.Firewall.Chains[0].Source, "PREROUTING of the nat table has no jump to %s", serviceChain)}
		x.fixes = []rule.Fix{{
			Summary:  "Restart kube-proxy, which writes its rules again, and find what flushed them.",
			Commands: []rule.Command{restartKubeProxy},
		}}
	case bridge != nil && bridge.Value == "0" && device(host, podBridge) != nil:
		x.reason, x.culprit.Sysctl = "bridge-bypassed", bridge
		x.message = fmt.Sprintf("%s is 0 on %s, so replies from a Service's pods on the same node are not translated back.",
			bridgeFilter, say.Nodes(host.Node))
		x.quotes = []evidence.Quote{say.Quote(bridge.Source, "%s = 0", bridgeFilter)}
		x.fixes = []rule.Fix{{
			Summary: "Turn it on, and correct whichever file turns it off.", Commands: []rule.Command{sudo("sysctl", "-w", bridgeFilter+"=1")},
		}}
	default:
		return duplicateRules(host)
	}
	return []fault{x}
}

func restartKubeProxy(m rule.Match) []string {
	if rule.IfRancher(m) {
		return rule.Restart(m)
	}
	return rule.Run("kubectl -n kube-system delete pod -l k8s-app=kube-proxy --field-selector spec.nodeName={{node}}")(m)
}

// serviceEntries gives each backend's jump into kube-proxy's rules.
func serviceEntries(host *evidence.Host) map[evidence.FirewallBackend]evidence.Quote {
	entries := map[evidence.FirewallBackend]evidence.Quote{}
	if host.Firewall == nil {
		return entries
	}
	for _, chain := range host.Firewall.Chains {
		at := slices.IndexFunc(chain.Rules, func(r evidence.Rule) bool { return r.Target == serviceChain })
		if at >= 0 && chain.Table == "nat" && chain.Name == "PREROUTING" {
			entries[chain.Backend] = chain.Rules[at].Quote
		}
	}
	return entries
}

// usesIPTables is false where kube-proxy runs in nftables mode, or a plugin has replaced it.
func usesIPTables(host *evidence.Host) bool {
	return hasChain(host, "KUBE-", "FLANNEL-") && !hasChain(host, "CILIUM", "cali-") &&
		!slices.ContainsFunc(host.Firewall.Chains, func(chain evidence.Chain) bool { return strings.HasSuffix(chain.Table, "kube-proxy") })
}

var (
	// Only a comment tells rules apart in a listing without -v.
	clusterComment = regexp.MustCompile(`(?i)(?:--comment|/\*) "?(?:flanneld|kube|rule to|allow )`)
	ruleCounters   = regexp.MustCompile(`^(?:\[\d+:\d+\] |(?:\d+[KMG]? +)+)`)
)

// duplicateRules finds the work of an iptables whose -C does not see a rule that is there.
func duplicateRules(host *evidence.Host) []fault {
	const fewest = 6
	if host.Firewall == nil {
		return nil
	}
	for _, chain := range host.Firewall.Chains {
		if cmp.Or(chain.Table, "filter") != "filter" && !hasPrefix(chain.Name, "POSTROUTING", "FLANNEL-") {
			continue
		}
		copies, most := map[string]int{}, evidence.Quote{}
		for _, r := range chain.Rules {
			text := ruleCounters.ReplaceAllString(r.Quote.Text, "")
			if copies[text]++; copies[text] > copies[most.Text] && clusterComment.MatchString(text) {
				most = evidence.Quote{Source: r.Quote.Source, Text: text}
			}
		}
		if most.Text != "" && copies[most.Text] >= fewest {
			return []fault{{
				node: host.Node, reason: "duplicate-rules", quotes: []evidence.Quote{most},
				message: fmt.Sprintf("chain %s on %s holds %d copies of one rule, and more are added at each sync.",
					chain.Name, say.Nodes(host.Node), copies[most.Text]),
				fixes: []rule.Fix{preferBundled, {
					Summary:  "Upgrade the host's iptables, and reboot to clear the copies.",
					Commands: []rule.Command{rule.OnNodes("iptables --version"), rebootInTurn},
				}},
			}}
		}
	}
	return nil
}
