package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const fullSync = 5 * time.Minute

var iptables = rule.Detector{
	ID:        iptablesBroken,
	Summary:   "A node's iptables rules cannot be read or loaded, so Services, masquerading or network policies do not work.",
	Scenarios: []string{"bridge-netfilter-off"},
	Rules:     []rule.Rule{backendConflict, programMissing, policySyncFailed, loadFailed},
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"both-backends", "service-rules-missing", "bridge-bypassed", "duplicate-rules"},
		From:    needFirewall,
		Find:    onEachHost(brokenRules),
	}, {
		Reasons: []detector.Reason{masqueradeMissing},
		Find:    onEachHost(masqueradeFlushed),
	}},
}

var (
	needRuleLog = need.Any(need.NodeLog, need.PodLog("kube-proxy's log", need.Named("kube-proxy-"), evidence.Sign{
		ID: "log-of-kube-proxy", Phrases: []string{"Using iptables Proxier", "Using ipvs Proxier", "Using nftables Proxier"},
	}))
	// ruleChecks are the checks that need kube-proxy's or flannel's rules.
	ruleChecks = []evidence.SweepCheck{evidence.SweepNewService, evidence.SweepNodePort, evidence.SweepPodToAPI, evidence.SweepEgress}

	// moduleLacking is iptables' hint that a kernel module is missing, which kernel-feature-missing reports.
	// klog puts it on a separate line.
	moduleLacking = evidence.Sign{ID: "iptables-module-hint", Phrases: []string{
		"missing kernel module?", "Couldn't load match", "Couldn't load target", "can't initialize iptables table", "do you need to insmod",
	}}
	ruleContext = []evidence.Sign{moduleLacking, facts.NodeUp}

	// The policy controller syncs every five minutes, and the rest more often.
	syncsAgain = []rule.Ending{rule.SilentFor(3 * fullSync), rule.WriterRecovered}
)

var backendConflict = rule.Rule{
	Reason: "unreadable-rules",
	From:   needRuleLog,
	Signs: []evidence.Sign{{
		ID: "iptables-unreadable",
		Phrases: []string{
			"is incompatible, use 'nft' tool", "sreg is not an immediate", "cmp sreg undef", "Parsing nftables rule failed",
			"there are incompatible nft rules",
		},
		// iptables-save says the same of any table that is not its own, such as firewalld's.
		Details: rule.Details("[Tt]able [`'](?P<table>[\\w-]+)'"),
	}},
	When: func(_ *rule.Facts, msg message.Message) bool {
		return isOneOf(msg.Fields["table"], "", "filter", "nat", "mangle", "raw")
	},
	Now:      untilPassing(ruleChecks...),
	Passed:   syncsAgain,
	Severity: detector.Error,
	Says: "iptables on {{nodes}} cannot read rules that nft, or a newer iptables, " +
		"wrote into {{with .table}}its table {{.}}{{else}}its tables{{end}}.",
	Said: "iptables on {{nodes}} could not read rules that another tool wrote",
	Fixes: []rule.Fix{{
		Summary: "Move the host's own nft rules into a table with another name, and reboot. " +
			"All programs that write iptables' tables must use the same version.",
		Commands: []rule.Command{
			rule.OnNodes("sudo nft list ruleset"), rule.OnNodes("iptables --version"), rule.Drain, rule.Reboot, rule.Uncordon,
		},
		InTurn:  true,
		Caution: distro.DrainCaution + " `flush ruleset` in nftables.conf also deletes the cluster's rules whenever it is loaded.",
	}, preferBundled},
}

var preferBundled = rule.Fix{
	Summary:  "Make k3s use its own iptables, with `prefer-bundled-bin: true`. Versions 1.8.0 to 1.8.4 have known bugs.",
	Commands: []rule.Command{rule.OnNodes("iptables --version"), rule.EditConfig, rule.Restart},
	If:       rule.IfK3s,
}

var programMissing = rule.Rule{
	Reason: "program-missing",
	From:   needRuleLog,
	Signs: []evidence.Sign{{ID: "iptables-missing", Phrases: []string{
		`"iptables": executable file not found`, `"iptables-restore": executable file not found`,
		`"iptables-save": executable file not found`,
		"iptables binary was not found", "iptables-restore binary was not found", "iptables is not available on this host",
	}}},
	Now:      untilPassing(evidence.SweepNewWorkload, evidence.SweepNewService),
	Passed:   syncsAgain,
	Severity: detector.Error,
	Says:     "{{have}} no iptables where a program of the cluster looks for it.",
	Said:     "{{nodes}} had no iptables",
	Fixes: []rule.Fix{{
		Summary:  "Install the host's iptables package, which the CNI plugins call even if kube-proxy has its own.",
		Commands: []rule.Command{rule.OnNodes("command -v iptables iptables-restore"), rule.Restart},
	}},
}

// emptyArgument is iptables' complaint about a port or an address with no value. The caller is at fault, and no iptables would accept it.
const emptyArgument = "(?P<emptyArgument>port/service|host/network|invalid mask) [`'](?:<nil>)?'"

var policySyncFailed = rule.Rule{
	Reason: "policy-sync-failed",
	From:   needRuleLog,
	Signs: []evidence.Sign{{
		ID: "policy-sync-failed",
		Phrases: []string{
			"Aborting sync. Failed to", "Failed to verify rule exists in", "ailed to run iptables command",
			"ailed to list rules in filter table",
			"Failed to cleanup stale ipsets", "ailed to check for the existence of", "failed to perform ipset restore",
			"Failed to complete ipset restore", "Bad return code from 'ipset", "Kernel and userspace incompatible",
		},
		Details: rule.Details(`(?P<fatal>\bF\d{4} |panic: )`, emptyArgument),
	}},
	Unless:  []string{"emptyArgument"},
	Context: ruleContext,
	When: func(f *rule.Facts, msg message.Message) bool {
		return (msg.Has("fatal") || persists(f, msg)) && !inSameLog(f, msg, moduleLacking)
	},
	Passed:   syncsAgain,
	Fallback: true,
	Severity: detector.Warning,
	Says:     "the network policy controller on {{nodes}} cannot load its rules, so new pods may be cut off or unprotected.",
	Fixes: []rule.Fix{preferBundled, {
		Summary: "If the cluster has no network policies, or another plugin enforces them, " +
			"set `disable-network-policy: true` on the servers.",
		Commands: []rule.Command{rule.Run("kubectl get networkpolicies -A"), rule.EditServerConfigs, rule.RestartServers},
		Caution: "Policies are then not enforced. " +
			"Agents get the setting when they restart, and the KUBE-ROUTER rules stay until a node is rebooted.",
		If: rule.IfK3s,
	}, {
		Summary:  "Upgrade the network plugin: its ipset must be able to read the sets that the host's, or kube-proxy's, has made.",
		Commands: []rule.Command{rule.OnNodes("sudo ipset list -t | grep -E '^(Name|Revision)'")},
		If:       func(m rule.Match) bool { return !rule.IfK3s(m) },
	}},
}

var loadFailed = rule.Rule{
	Reason: "load-failed",
	From:   needRuleLog,
	Signs: []evidence.Sign{{
		ID: "iptables-load-failed",
		Phrases: []string{
			"Failed to execute iptables-restore", "Failed to ensure chain", "Failed to ensure that filter chain",
			"Failed to ensure that nat chain",
			"nftables sync failed", "Failed to ensure iptables", "Failed to bootstrap IPTables", "Error on creating the chain",
			"Failed to program iptables", "Failed to execute ip(6)tables-restore", "RULE_APPEND failed", "RULE_INSERT failed",
			"CHAIN_ADD failed",
			"unable to create chain CNI-", "unable to setup DNAT", "-save command failed after retries",
		},
		// In IPVS mode, old kube-proxies fail once to clear away rules that they never made.
		Details: rule.Details(`iptables-restore for (?P<cleanup>nat|filter):`, emptyArgument),
	}},
	Unless:  []string{"cleanup", "emptyArgument"},
	Context: ruleContext,
	When: func(f *rule.Facts, msg message.Message) bool {
		return (persists(f, msg) || hasJustBegun(f, msg)) && !inSameLog(f, msg, moduleLacking)
	},
	Now:      untilPassing(ruleChecks...),
	Passed:   []rule.Ending{stopped, rule.WriterRecovered, rule.RanOn(time.Minute, facts.NodeUp)},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "iptables on {{nodes}} refuses the cluster's rules, so changes to Services, and masquerading, may not take effect there.",
	Causes: []rule.Cause{
		{
			Summary: "The host's iptables version has a bug, or does not match the kernel.",
			Command: rule.OnNodes("iptables --version; uname -r"),
		},
		{Summary: "The kernel was upgraded and its modules are gone until a reboot.", Command: rule.OnHosts("ls /lib/modules/$(uname -r)")},
		{
			Summary: "Another program holds the lock, or rewrites the same tables.",
			Command: rule.OnNodes("pgrep -a 'iptables|firewalld|nft'"),
		},
	},
	Fixes: []rule.Fix{preferBundled},
	Amend: errorIfFailing(ruleChecks...),
}

// hasJustBegun accepts a message that has not lasted long, if the node has not restarted since and a new Service fails there.
// Any flush of the rules causes one such message, and the other checks fail for many other reasons.
func hasJustBegun(f *rule.Facts, msg message.Message) bool {
	own := triedByNode(f)[msg.Node].Of(evidence.SweepNewService).Where(func(r evidence.SweepResult) bool {
		return msg.Node == "" || r.From == msg.Node
	})
	return own.AnyFailed() && !f.Timeline(facts.NodeUp).Recovered(msg)
}

const (
	serviceChain = "KUBE-SERVICES"
	bridgeFilter = "net.bridge.bridge-nf-call-iptables"
)

// brokenRules explains Services that fail by the state of a host's rules.
func brokenRules(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	toServices := tried.Of(evidence.SweepNewService, evidence.SweepPodToAPI, evidence.SweepHairpin)
	failed := append(toServices, tried.Part(evidence.SweepServiceName)...).Failed().From(host.Node)
	if len(failed) == 0 || f.Reported(host.Node) {
		return duplicateRules(host)
	}
	x := &fault{failed: failed}
	entries, bridge := serviceEntries(host), sysctl(host, bridgeFilter)
	switch {
	case len(entries) > 1:
		x.reason = "both-backends"
		x.message = fmt.Sprintf("%s Service rules in both iptables-legacy and iptables-nft, and one set is stale.", say.Have(host.Node))
		x.quotes = []evidence.Quote{entries[evidence.IPTables], entries[evidence.IPTablesLegacy]}
		x.fixes = []rule.Fix{{
			Summary:  "Reboot the node, which clears both, and make sure that nothing loads a saved copy of the cluster's rules.",
			Commands: []rule.Command{rule.Drain, rule.Reboot, rule.Uncordon},
			InTurn:   true,
			Caution:  distro.DrainCaution,
		}}
	case len(entries) == 0 && captured(host, evidence.CaptureIPTables) && usesIPTables(host):
		x.reason = "service-rules-missing"
		x.message = fmt.Sprintf("no rule on %s sends pods' packets to %s, so Service addresses are not translated there.",
			say.Nodes(host.Node), serviceChain)
		x.details = whatFlushes(host)
		x.quotes = []evidence.Quote{
			say.Quote(host.Firewall.Chains[0].Source, "PREROUTING of the nat table has no jump to %s", serviceChain),
		}
		x.fixes = []rule.Fix{{
			Summary:  "Restart kube-proxy, which writes its rules again, and find what flushed them.",
			Commands: []rule.Command{restartKubeProxy},
		}}
	case bridge != nil && bridge.Value == "0" && device(host, k3s.PodBridge) != nil:
		x.reason, x.culprit.Sysctl = "bridge-bypassed", bridge
		x.message = fmt.Sprintf("%s is 0 on %s, so replies from a Service's pods on the same node are not translated back.",
			bridgeFilter, say.Nodes(host.Node))
		x.quotes = []evidence.Quote{say.Quote(bridge.Source, "%s = 0", bridgeFilter)}
		x.fixes = []rule.Fix{{
			Summary:     "Turn it on, and correct the file that turns it off.",
			Commands:    []rule.Command{sudo("sysctl", "-w", bridgeFilter+"=1")},
			RehearsedBy: "bridge-netfilter-off/turn-it-on",
		}}
	default:
		return duplicateRules(host)
	}
	return x
}

func restartKubeProxy(m rule.Match) []string {
	if rule.IfRancher(m) {
		return rule.Restart(m)
	}
	return rule.Run("kubectl -n kube-system delete pod -l k8s-app=kube-proxy --field-selector spec.nodeName={{node}}")(m)
}

// serviceEntries returns each backend's jump into kube-proxy's rules.
func serviceEntries(host *evidence.Host) map[evidence.FirewallBackend]evidence.Quote {
	entries := map[evidence.FirewallBackend]evidence.Quote{}
	for _, chain := range facts.Chains(host) {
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
	// In a listing without -v, only the comments distinguish rules.
	clusterComment = regexp.MustCompile(`(?i)(?:--comment|/\*) "?(?:flanneld|kube|rule to|allow )`)
	ruleCounters   = regexp.MustCompile(`^(?:\[\d+:\d+\] |(?:\d+[KMG]? +)+)`)
)

// duplicateRules finds repeated copies of a rule. They come from an iptables version whose -C does not see existing rules.
func duplicateRules(host *evidence.Host) *fault {
	const fewest = 6
	for _, chain := range facts.Chains(host) {
		if cmp.Or(chain.Table, "filter") != "filter" && !facts.HasPrefix(chain.Name, "POSTROUTING", "FLANNEL-") {
			continue
		}
		copies, most := map[string]int{}, evidence.Quote{}
		for _, r := range chain.Rules {
			text := ruleCounters.ReplaceAllString(r.Quote.Text, "")
			copies[text]++
			if copies[text] > copies[most.Text] && clusterComment.MatchString(text) {
				most = evidence.Quote{Source: r.Quote.Source, Text: text}
			}
		}
		if most.Text != "" && copies[most.Text] >= fewest {
			return &fault{
				reason: "duplicate-rules", quotes: []evidence.Quote{most},
				message: fmt.Sprintf("chain %s on %s holds %d copies of one rule, and more are added at each sync.",
					chain.Name, say.Nodes(host.Node), copies[most.Text]),
				fixes: []rule.Fix{preferBundled, {
					Summary:  "Upgrade the host's iptables, and reboot to clear the copies.",
					Commands: []rule.Command{rule.OnNodes("iptables --version"), rule.Drain, rule.Reboot, rule.Uncordon},
					InTurn:   true,
					Caution:  distro.DrainCaution,
				}},
			}
		}
	}
	return nil
}

const masqueradeMissing detector.Reason = "masquerade-missing"

// masqueradeFlushed finds a node on which flannel runs without its rules.
func masqueradeFlushed(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	node := f.Node(host.Node)
	runsFlannel := node != nil && node.Flannel != nil && device(host, k3s.PodBridge) != nil && !hasChain(host, "cali-")
	if !runsFlannel || len(facts.Chains(host)) == 0 || !captured(host, evidence.CaptureIPTables) {
		return nil
	}
	if f.Reported(host.Node) || masquerades(host.Firewall, node.PodCIDRs) {
		return nil
	}
	outside := toOutside(f, host, tried)
	// Only k3s is sure to masquerade. Elsewhere pods' addresses may be routed.
	isSure := rule.IfK3s(f.On()) && captured(host, evidence.CaptureIPTablesLegacy, evidence.CaptureNFTables)
	mayBeRouted := len(outside) == 0 && !isSure
	if outside.AnyPassed() || mayBeRouted {
		return nil
	}
	return &fault{
		failed: outside.Failed(),
		message: fmt.Sprintf("flannel's masquerading rules are gone from %s, so its pods get no answer from hosts outside the cluster.",
			say.Nodes(host.Node)),
		details: whatFlushes(host),
		quotes:  []evidence.Quote{say.Quote(host.Firewall.Chains[0].Source, "no rule that POSTROUTING reaches masquerades pods' packets")},
		fixes: []rule.Fix{{
			Summary:  "Restart flannel on the node, which writes its rules again. Do so after each reload of the firewall.",
			Commands: []rule.Command{rule.RestartFlannel},
			Caution:  "Pods keep running. If the rules do not come back, flannel's log says why.",
		}},
	}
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
		onlyMarked := facts.HasPrefix(chain.Name, "KUBE-", "CNI-HOSTPORT-", "ts-") || strings.HasSuffix(chain.Table, "kube-proxy")
		isInUse := called[chain.Name] || chain.Hook != ""
		return isInUse && !onlyMarked && slices.ContainsFunc(chain.Rules, takesPods)
	})
}
