package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	needDNSLog = need.Any(need.CoreDNSLog, needLookups)

	restartCoreDNS = rule.Run("kubectl -n kube-system rollout restart deployment/{{distro.CoreDNS}}")
	showCorefile   = rule.Run("kubectl -n kube-system get configmap {{distro.CoreDNS}} coredns-custom --ignore-not-found -o yaml")
)

var podsOfCoreDNS = rule.Once(func(f *rule.Facts) []evidence.Pod {
	isCoreDNS := need.CoreDNSLog[0].Pod
	return lists.Filter(f.Pods, func(pod evidence.Pod) bool { return isCoreDNS(pod) && !strings.Contains(pod.Name, "autoscaler") })
})

func nodesOfCoreDNS(f *rule.Facts) []string {
	return say.Names(lists.Map(podsOfCoreDNS(f), func(pod evidence.Pod) string { return pod.Node }))
}

// giveResolvers returns the fix that gives pods, including CoreDNS, their own resolv.conf.
func giveResolvers(summary string) rule.Fix {
	return rule.Fix{
		Summary: summary + " Set {{if distro.IsRancher}}`resolv-conf`{{else}}the kubelet's `resolvConf`{{end}} to that file.",
		Commands: []rule.Command{
			rule.OnNodes("echo 'nameserver RESOLVER' | sudo tee /etc/pod-resolv.conf"), rule.EditConfig, rule.Restart, restartCoreDNS,
		},
		Caution: "A pod reads the file only when it is created. Do the same on every node, because CoreDNS may move.",
	}
}

var realUpstream = giveResolvers("Give pods a resolv.conf with a real name server.")

// whileCoreDNSIsDown is the Now of a message with which CoreDNS exits.
// A Ready pod proves nothing, because CoreDNS is Ready for a moment after each start.
func whileCoreDNSIsDown(f *rule.Facts, msg message.Message) rule.State {
	if pod := f.Pod(msg.Writer); pod != nil && !pod.Ready {
		return rule.Holds
	}
	return rule.GoneIf(f.Tried(evidence.SweepDNS).AllPassed())
}

var loop = rule.Detector{
	ID:        dnsLoop,
	Summary:   "CoreDNS forwards queries to itself, and exits when it notices.",
	Scenarios: []string{"dns-loop"},
	Rules: []rule.Rule{{
		Reason: "forwards-to-itself",
		From:   need.CoreDNSLog,
		Signs: []evidence.Sign{{
			ID: "coredns-loop", Phrases: []string{"plugin/loop: Loop", "plugin/loop: Seen", "plugin/loop: Forwarding loop detected"},
			Details: rule.Details(`for zone "(?P<zone>[^"]+)"`),
		}},
		Now:      whileCoreDNSIsDown,
		Passed:   []rule.Ending{rule.WriterRecovered},
		Severity: detector.Error,
		Says:     `CoreDNS on {{nodes}} gets its own queries{{with .zone}} for the zone "{{.}}"{{end}} back from its upstream, and exits.`,
		Said:     "CoreDNS on {{nodes}} forwarded queries to itself",
		Details: []string{
			"Its upstream is a loopback address, such as systemd-resolved's 127.0.0.53, or a resolver that asks the cluster's DNS.",
		},
		Fixes: []rule.Fix{realUpstream, {
			Summary: "If the upstream is set in the Corefile, correct it there.", Commands: []rule.Command{showCorefile},
			Caution: "Removing the loop plugin only hides the loop: outside names still fail, and CoreDNS runs out of memory.",
		}},
		Amend: quoteLoopbackResolvers,
	}, forwardsToService},
}

// forwardsToService is a loop that CoreDNS does not notice.
var forwardsToService = rule.Rule{
	Reason:  "forwards-to-service",
	From:    need.CoreDNSLog,
	Signs:   []evidence.Sign{upstreamFailed},
	Context: []evidence.Sign{facts.NodeUp},
	// A node-local cache does so by design, but from its node's address.
	When: func(f *rule.Facts, msg message.Message) bool {
		return isClusterDNS(f, msg.Fields["upstream"]) && isPodAddress(f, msg.Fields["sender"]) && persists(f, msg)
	},
	Passed:   []rule.Ending{stopped, rule.WriterRecovered},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "CoreDNS on {{nodes}} forwards queries to {{.upstream}}, the cluster's own DNS Service, so outside names fail.",
	Details:  []string{"The node's resolv.conf lists that address, or CoreDNS's pod does not have dnsPolicy: Default."},
	Fixes:    []rule.Fix{realUpstream},
}

// quoteLoopbackResolvers quotes the resolv.conf that pods get, if it lists a loopback address.
func quoteLoopbackResolvers(m rule.Match, found *detector.Finding) {
	for _, node := range m.Nodes {
		if file := resolverOfPods(m.Facts.Host(node)); file != nil && slices.ContainsFunc(file.Nameservers, netip.Addr.IsLoopback) {
			found.Details = append(found.Details, fmt.Sprintf("%s on node %s lists %s.", file.Path, node, say.List(file.Nameservers)))
			found.Evidence = append(found.Evidence, say.Quote(file.Source, "nameserver %s", say.List(file.Nameservers)))
		}
	}
}

// resolverOfPods returns the file that k3s's resolv-conf names, or else the first that k3s would accept. The host may be nil.
func resolverOfPods(host *evidence.Host) *evidence.Resolver {
	if host == nil {
		return nil
	}
	named := ""
	for _, setting := range host.Config {
		if setting.Name == "resolv-conf" {
			named = setting.Value
		}
	}
	for i, file := range host.Resolvers {
		usable := len(file.Nameservers) > 0 && !slices.ContainsFunc(file.Nameservers, netip.Addr.IsLoopback)
		isDefault := named == "" && usable
		if file.Path == named || isDefault {
			return &host.Resolvers[i]
		}
	}
	// k3s chose its file when it started, and the file may have changed since.
	if named == "" && len(host.Resolvers) > 0 && host.Resolvers[0].Path == "/etc/resolv.conf" {
		return &host.Resolvers[0]
	}
	return nil
}

var upstream = rule.Detector{
	ID:        dnsUpstreamUnreachable,
	Summary:   "CoreDNS has no upstream that answers, so names outside the cluster fail.",
	Scenarios: []string{"dns-upstream-unreachable"},
	Causes: []detector.ID{
		forwardDropped, noDefaultRoute, hostNetworkManager, iptablesBroken, cidrOverlap, staleNodeAddress, cidrMismatch,
	},
	Rules:  []rule.Rule{noUpstream, upstreamSilent},
	Checks: []rule.Check{{Reasons: []detector.Reason{"outside-names-fail"}, From: outsideLookups, Find: outsideNamesFail}},
}

// CoreDNS logs an upstream's silence only when it is asked for an outside name.
var outsideLookups = need.InSweep("a run of k3repro check with --outside-name", func(r evidence.SweepResult) bool {
	return r.Part == evidence.SweepOutsideName
})

var workingUpstream = []rule.Fix{giveResolvers("Give pods a resolv.conf with a name server that they can reach.")}

var noUpstream = rule.Rule{
	Reason: "none-configured",
	From:   needDNSLog,
	Signs: []evidence.Sign{{ID: "coredns-no-upstream", Phrases: []string{
		"plugin/forward: no nameservers found", "plugin/proxy: no nameservers found", "plugin/forward: not an IP address or file",
	}}},
	Now:      whileCoreDNSIsDown,
	Passed:   []rule.Ending{rule.WriterRecovered},
	Severity: detector.Error,
	Says:     "CoreDNS on {{nodes}} is given no upstream that it can use, and exits.",
	Said:     "CoreDNS on {{nodes}} had no upstream",
	Fixes:    workingUpstream,
}

var upstreamFailed = evidence.Sign{
	ID: "coredns-upstream-failed", Phrases: []string{"plugin/errors: ", "unreachable backend: "},
	Details: rule.Details(
		`(?:->|dial (?:udp|tcp) )\[?(?P<upstream>[\w.:-]+?)\]?:(?:53|853|domain): `,
		`(?P<how>i/o timeout|connection refused|no route to host|network is unreachable|operation not permitted|no healthy \w+|`+
			`no upstream host)`,
		`(?P<probe>HINFO)`, `read udp (?P<sender>[\d.]+):\d+->`, `(?P<how>cannot assign requested address)`,
	),
}

var upstreamSilent = rule.Rule{
	Reason:  "no-answer",
	From:    needDNSLog,
	Signs:   []evidence.Sign{upstreamFailed},
	Require: []string{"how"},
	Context: []evidence.Sign{facts.NodeUp},
	When: func(f *rule.Facts, msg message.Message) bool {
		// A node-local cache has CoreDNS for its upstream.
		if isClusterDNS(f, msg.Fields["upstream"]) {
			return false
		}
		// CoreDNS tests for a loop as it starts, often before its pod's network works.
		const probesAtStart = 2
		lasts := persists(f, msg) && (!msg.Has("probe") || msg.Count > probesAtStart)
		return lasts || len(unansweredOutside(f)) > 0
	},
	Now: func(f *rule.Facts, msg message.Message) rule.State {
		podIsGone := msg.Writer.Name != "" && f.Pod(msg.Writer) == nil && f.HasAll(evidence.PodList)
		return rule.GoneIf(podIsGone || f.Tried(evidence.SweepDNS).Part(evidence.SweepOutsideName).AllPassed())
	},
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says:     `CoreDNS on {{nodes}} gets no answer from its upstream{{with .upstream}}, {{.}}{{end}} ({{.how}}), so outside names fail.`,
	Causes:   upstreamCauses,
	Fixes:    workingUpstream,
	Amend: func(m rule.Match, found *detector.Finding) {
		if failed := unansweredOutside(m.Facts); len(failed) > 0 {
			found.Severity, found.Evidence = detector.Error, append(found.Evidence, failed[:1].Quotes()...)
		}
		blameRule(m, found, m.Messages.Values("upstream"))
	},
}

var upstreamCauses = []rule.Cause{
	{
		Summary: "The resolver is down, or belongs to another network. Then it fails from the node too.",
		Command: rule.OnNodes("nslookup example.com RESOLVER"),
	},
	onHosts(forwardDropped, "The node's firewall stops its pods' queries, or they leave without masquerading."),
	{Summary: "CoreDNS still has the resolver that the node had when the pod was created.", Command: restartCoreDNS},
}

// unansweredOutside returns the failed lookups of outside names, from nodes where CoreDNS itself answers.
// NXDOMAIN and a search domain's answer count as answers.
var unansweredOutside = rule.Once(func(f *rule.Facts) evidence.Attempts {
	lookups := f.Tried(evidence.SweepDNS)
	inside := lookups.Part(evidence.SweepServiceName).ByNode()
	return lookups.Part(evidence.SweepOutsideName).Failed().Where(func(r evidence.SweepResult) bool {
		return inside[r.From].AnyPassed() && !r.NoSuchName() && r.CapturingDomain() == ""
	})
})

func outsideNamesFail(f *rule.Facts) []detector.Finding {
	failed := unansweredOutside(f)
	if len(failed) == 0 || f.Alarmed() {
		return nil
	}
	m := f.On(nodesOfCoreDNS(f)...)
	found := detector.Finding{
		Severity: detector.Error,
		Message: fmt.Sprintf("CoreDNS on %s answers for Services but not for outside names, so its upstream is not working.",
			say.Nodes(m.Nodes...)),
		Objects: say.NodeRefs(m.Nodes...), Evidence: failed.Quotes(),
		PossibleCauses: m.Rank(upstreamCauses...), Fixes: m.Advise(workingUpstream...),
	}
	var resolvers []string
	for _, node := range m.Nodes {
		if file := resolverOfPods(f.Host(node)); file != nil {
			found.Details = append(found.Details, fmt.Sprintf("%s on node %s lists %s.", file.Path, node, say.List(file.Nameservers)))
			resolvers = append(resolvers, lists.Map(file.Nameservers, netip.Addr.String)...)
		}
	}
	blameRule(m, &found, resolvers)
	return []detector.Finding{found}
}

// blameRule names the rule on CoreDNS's node that drops its queries, if there is one.
func blameRule(m rule.Match, found *detector.Finding, resolvers []string) {
	if len(resolvers) == 0 {
		// An empty address makes the packet's destination unknown.
		resolvers = []string{""}
	}
	for _, node := range m.Nodes {
		host := m.Facts.Host(node)
		if host == nil {
			continue
		}
		wall := hostfirewall.Of(m.Facts, host)
		link := wall.Links[0]
		for _, resolver := range resolvers {
			query := link.DNS(firewall.Outbound)
			query.Out = link.Device
			query.To, _ = netip.ParseAddr(resolver)
			if verdict := wall.Follow(query); verdict.ExplainsFailure() {
				verdict.Explain(found, fmt.Sprintf("The firewall of node %s drops the queries, in %s.", node, verdict.Place()))
				found.Culprits = []detector.Culprit{verdict.Culprit()}
				found.Fixes = []detector.Fix{{
					Summary: "Remove that rule, or accept pods' queries before it. Change the copy that is loaded at boot too.",
				}}
				return
			}
		}
	}
}

// isClusterDNS reports whether an address is the cluster's DNS Service.
// If the service range is unknown, it must be one of the usual addresses.
func isClusterDNS(f *rule.Facts, address string) bool {
	isUsual := strings.HasSuffix(address, ".0.10") || isOneOf(address, "10.233.0.3", "10.152.183.10")
	return isServiceAddress(f, address) && (isUsual || len(rangesOf(f).Services) > 0)
}
