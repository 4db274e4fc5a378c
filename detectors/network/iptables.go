package network

import (
	"time"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const fullSync = 5 * time.Minute

var iptables = rule.Detector{
	ID:      iptablesBroken,
	Summary: "A node's iptables rules cannot be read or loaded, so Services, masquerading or network policies are not in force.",
	Rules:   []rule.Rule{backendConflict, programMissing, policySyncFailed, loadFailed},
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"both-backends", "service-rules-missing", "bridge-bypassed", "duplicate-rules"},
		Find:    onEachHost(unsoundRules),
	}, {
		Reasons: []detector.Reason{masqueradeMissing},
		Find:    onEachHost(masqueradeFlushed),
	}},
}

var (
	needRuleLog = need.Any(need.NodeLog, need.PodLog("kube-proxy's log", need.Named("kube-proxy-"), evidence.Sign{
		ID: "log-of-kube-proxy", Phrases: []string{"Using iptables Proxier", "Using ipvs Proxier", "Using nftables Proxier"},
	}))
	// ruleChecks are those that kube-proxy's and flannel's rules serve.
	ruleChecks = []evidence.SweepCheck{evidence.SweepNewService, evidence.SweepNodePort, evidence.SweepPodToAPI, evidence.SweepEgress}

	// moduleLacking is iptables' word for a fault of the kernel, which is kernel-feature-missing's. klog puts it on a line of its own.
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
	When: func(_ *rule.Facts, msg detector.Message) bool {
		return isOneOf(msg.Fields["table"], "", "filter", "nat", "mangle", "raw")
	},
	Now:      untilPassing(ruleChecks...),
	Passed:   syncsAgain,
	Severity: detector.Error,
	Says: "iptables on {{nodes}} cannot read rules that nft, or a later iptables, " +
		"wrote into {{with .table}}its table {{.}}{{else}}its tables{{end}}.",
	Said: "iptables on {{nodes}} once could not read rules that another tool wrote.",
	Fixes: []rule.Fix{{
		Summary: "Move the host's own nft rules into a table with another name, and reboot. " +
			"Every writer of iptables' tables must be of one version.",
		Commands: []rule.Command{rule.OnNodes("sudo nft list ruleset"), rule.OnNodes("iptables --version"), rebootInTurn},
		Caution:  "`flush ruleset` in nftables.conf also deletes the cluster's rules whenever it is loaded.",
	}, preferBundled},
}

var preferBundled = rule.Fix{
	Summary:  "Have k3s use its own iptables, with `prefer-bundled-bin: true`. Those of 1.8.0 to 1.8.4 have known faults.",
	Commands: []rule.Command{rule.OnNodes("iptables --version"), rule.EditConfig, rule.Restart},
	If:       rule.IfK3s,
}

var programMissing = rule.Rule{
	Reason: "program-missing",
	From:   needRuleLog,
	Signs: []evidence.Sign{{ID: "iptables-missing", Phrases: []string{
		`"iptables": executable file not found`, `"iptables-restore": executable file not found`, `"iptables-save": executable file not found`,
		"iptables binary was not found", "iptables-restore binary was not found", "iptables is not available on this host",
	}}},
	Now:      untilPassing(evidence.SweepNewWorkload, evidence.SweepNewService),
	Passed:   syncsAgain,
	Severity: detector.Error,
	Says:     "{{have}} no iptables where a program of the cluster looks for it.",
	Said:     "{{nodes}} once had no iptables.",
	Fixes: []rule.Fix{{
		Summary:  "Install the host's iptables package, which the CNI plugins call even where kube-proxy brings its own.",
		Commands: []rule.Command{rule.OnNodes("command -v iptables iptables-restore"), rule.Restart},
	}},
}

var policySyncFailed = rule.Rule{
	Reason: "policy-sync-failed",
	From:   needRuleLog,
	Signs: []evidence.Sign{{
		ID: "policy-sync-failed",
		Phrases: []string{
			"Aborting sync. Failed to", "Failed to verify rule exists in", "ailed to run iptables command", "ailed to list rules in filter table",
			"Failed to cleanup stale ipsets", "ailed to check for the existence of", "failed to perform ipset restore",
			"Failed to complete ipset restore", "Bad return code from 'ipset", "Kernel and userspace incompatible",
		},
		Details: rule.Details(`(?P<fatal>\bF\d{4} |panic: )`),
	}},
	Context: ruleContext,
	When: func(f *rule.Facts, msg detector.Message) bool {
		return (msg.Fields["fatal"] != "" || persists(f, msg)) && !beside(f, msg, moduleLacking)
	},
	Passed:   syncsAgain,
	Fallback: true,
	Severity: detector.Warning,
	Says:     "the network policy controller on {{nodes}} cannot load its rules, so new pods may be cut off or left unguarded.",
	Fixes: []rule.Fix{preferBundled, {
		Summary:  "If the cluster has no network policies, or another plugin enforces them, set `disable-network-policy: true` on the servers.",
		Commands: []rule.Command{rule.Run("kubectl get networkpolicies -A"), rule.EditOnServers("{{distro.Config}}"), rule.RestartServers},
		Caution:  "Policies are then not enforced. Agents learn it when they restart, and the KUBE-ROUTER rules stay until a node is rebooted.",
		If:       rule.IfK3s,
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
			"Failed to program iptables", "Failed to execute ip(6)tables-restore", "RULE_APPEND failed", "RULE_INSERT failed", "CHAIN_ADD failed",
			"unable to create chain CNI-", "unable to setup DNAT", "-save command failed after retries",
		},
		// In IPVS mode, old kube-proxies fail once to clear away rules that they never made.
		Details: rule.Details(`iptables-restore for (?P<cleanup>nat|filter):`),
	}},
	Unless:  []string{"cleanup"},
	Context: ruleContext,
	When: func(f *rule.Facts, msg detector.Message) bool {
		return (persists(f, msg) || hasJustBegun(f, msg)) && !beside(f, msg, moduleLacking)
	},
	Now:      untilPassing(ruleChecks...),
	Passed:   []rule.Ending{stopped, rule.WriterRecovered, rule.RanOn(time.Minute, facts.NodeUp)},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "iptables on {{nodes}} refuses the cluster's rules, so changes to Services, and masquerading, may not take effect there.",
	Causes: []rule.Cause{
		{
			Summary: "The host's iptables is of a faulty version, or does not match the kernel.",
			Command: rule.OnNodes("iptables --version; uname -r"),
		},
		{Summary: "The kernel was upgraded and its modules are gone until a reboot.", Command: rule.OnHosts("ls /lib/modules/$(uname -r)")},
		{Summary: "Another program holds the lock, or rewrites the same tables.", Command: rule.OnNodes("pgrep -a 'iptables|firewalld|nft'")},
	},
	Fixes: []rule.Fix{preferBundled},
	Amend: errorIfFailing(ruleChecks...),
}

// hasJustBegun holds for a message that has not yet gone on for long, if the node has not restarted since and a new Service
// fails there. Any flush of the rules gives one such message, and the other checks fail for many other reasons.
func hasJustBegun(f *rule.Facts, msg detector.Message) bool {
	own := triedByNode(f)[msg.Node].Of(evidence.SweepNewService).Where(func(r evidence.SweepResult) bool { return msg.Node == "" || r.From == msg.Node })
	return own.State() == rule.Holds && !f.Timeline(facts.NodeUp).Recovered(msg)
}
