package network

import (
	"slices"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var needLookups = need.Swept(evidence.SweepDNS)

var names = rule.Detector{
	ID:      dnsFailing,
	Summary: "Pods cannot resolve names. A symptom.",
	Symptom: true,
	Causes: slices.Concat(
		[]detector.ID{dnsLoop, dnsSearchDomain, dnsUpstreamUnreachable}, causesOfTraffic,
		[]detector.ID{iptablesBroken, missingSubnetEnv, podTrafficFailing, serviceUnreachable, packetLoss, policyBlocks},
	),
	Explains: func(cause, symptom detector.Finding) bool {
		if cause.Detector == policyBlocks {
			return cause.Reason == dnsClosed
		}
		// CoreDNS answers for Services whatever its upstream does, as long as it runs.
		onlyOutside := cause.Detector == dnsUpstreamUnreachable && cause.Reason != noUpstream.Reason
		return explainsSmallPackets(cause, symptom) && (!onlyOutside || symptom.Reason != serviceNames)
	},
	Rules:  []rule.Rule{resolverSilent, resolverFailed, notResolved, coreDNSWaiting},
	Checks: []rule.Check{sweepCheck(needLookups, serviceNamesFail, outsideNamesOnlyFail)},
}

const serviceNames detector.Reason = "service-name"

var (
	serviceNamesFail = symptom{
		reason: serviceNames, says: "pods %s cannot resolve a Service's name", causes: causesOfSilentDNS, amend: addCoreDNSNodes,
		pick: func(f *rule.Facts) evidence.Attempts {
			return f.Tried(evidence.SweepDNS).Part(evidence.SweepServiceName)
		},
	}
	outsideNamesOnlyFail = symptom{
		reason: "outside-name", says: "pods %s cannot resolve the outside name", causes: causesOfUnresolved, amend: addCoreDNSNodes,
		pick: func(f *rule.Facts) evidence.Attempts {
			inside := serviceNamesFail.pick(f).ByNode()
			return f.Tried(evidence.SweepDNS).Part(evidence.SweepOutsideName).Where(func(r evidence.SweepResult) bool {
				return !inside[r.From].AnyFailed()
			})
		},
	}

	coreDNSDown = rule.Cause{
		Summary: "CoreDNS is not ready.", Command: rule.Run("kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide"),
	}
	upstreamDown = rule.Cause{
		Detector: dnsUpstreamUnreachable, Summary: "CoreDNS gets no answer from its upstream. Then only outside names fail.",
		Command: rule.Run("kubectl -n kube-system logs -l k8s-app=kube-dns --tail=20"),
	}
	causesOfSilentDNS = []rule.Cause{
		onHosts(podTrafficFailing, "Traffic between nodes is lost, so only pods on CoreDNS's node get an answer."),
		hostFirewall, coreDNSDown, badChecksums, upstreamDown,
	}
	causesOfUnresolved = []rule.Cause{
		upstreamDown,
		{
			Detector: dnsSearchDomain, Summary: "A search domain answers first. Then the name resolves with a dot at its end.",
			Command: rule.Run("kubectl exec POD -- cat /etc/resolv.conf"),
		},
		onHosts(podTrafficFailing, "The pod cannot reach CoreDNS. Then Services' names fail too."),
		{Summary: "The name does not exist. Then it fails on the node too.", Command: rule.OnNodes("getent hosts NAME")},
	}
)

// addCoreDNSNodes adds the other end of every query, since the cause may be there.
func addCoreDNSNodes(f *rule.Facts, _ evidence.Attempts, found *detector.Finding) {
	addNodes(found, nodesOfCoreDNS(f)...)
}

// lookupRule fills in what the rules for resolvers' messages have in common. If a message names a server, it must be the cluster's DNS.
func lookupRule(r rule.Rule) rule.Rule {
	r.From, r.Severity, r.Fallback = needLookups, detector.Warning, true
	r.Context, r.Passed = []evidence.Sign{facts.NodeUp}, []rule.Ending{stopped}
	r.When = func(f *rule.Facts, msg message.Message) bool {
		server := msg.Fields["server"]
		switch {
		case wasTried(f, msg, evidence.SweepDNS):
			return false
		case server == "":
			return logs.IsExcerpt(f, msg)
		}
		return (isClusterDNS(f, server) || server == nodeLocalCache) && persists(f, msg)
	}
	return r
}

const nodeLocalCache = "169.254.20.10"

var resolverSilent = lookupRule(rule.Rule{
	Reason: "no-answer",
	Signs: []evidence.Sign{{
		ID: "resolver-silent",
		Phrases: []string{
			"no servers could be reached", "communications error to", ":53: read udp", ":53: dial udp",
			":53: write udp", "reply from unexpected source",
		},
		Details: rule.Details(`(?:error to|expected) (?P<server>[\w.:]+)#53`, ` on \[?(?P<server>[\w.:]+?)\]?:53: `),
	}},
	Says:   "DNS queries{{with .server}} to {{.}}{{end}} get no answer.",
	Causes: causesOfSilentDNS,
})

var resolverFailed = lookupRule(rule.Rule{
	Reason: "server-failure",
	Signs: []evidence.Sign{{
		ID: "resolver-failed", Phrases: []string{":53: server misbehaving", ": SERVFAIL", "Got SERVFAIL reply from"},
		Details: rule.Details(` on \[?(?P<server>[\w.:]+?)\]?:53: `, `reply from (?P<server>[\d.]+\d)`),
	}},
	Says:   "the resolver{{with .server}} {{.}}{{end}} answers with a server failure (SERVFAIL).",
	Causes: causesOfUnresolved[:2],
})

var notResolved = lookupRule(rule.Rule{
	Reason: "not-resolved",
	Signs: []evidence.Sign{{
		ID: "name-not-resolved",
		Phrases: []string{
			"Could not resolve host", "bad address '", "emporary failure in name resolution",
			"Temporary failure resolving", "nslookup: can't resolve",
			"EAI_AGAIN", "gaierror: [Errno -3]", "UnknownHostException", ":53: no such host", "unable to resolve host address",
			"ping: unknown host",
			"temporary error (try again later)", ".svc.cluster.local: i/o timeout", "find kubernetes.default.svc.cluster.local: NXDOMAIN",
		},
		// BusyBox always fails to resolve "(null)", and Rancher's agents have a detector of their own.
		Details: rule.Details(` on \[?(?P<server>[\w.:]+?)\]?:53: `, `(?P<other>\(null\)|is not accessible|cattle\.io|^sudo: )`),
	}},
	Unless: []string{"other"},
	Says:   "a name does not resolve.",
	Causes: causesOfUnresolved,
})

var coreDNSWaiting = rule.Rule{
	Reason: "coredns-waiting",
	From:   needLookups,
	Signs: []evidence.Sign{{ID: "coredns-waiting", Phrases: []string{
		`Still waiting on: "kubernetes"`, `Plugins not ready: "kubernetes"`,
	}}},
	// Each probe of its readiness logs the line, and a healthy start has a few.
	When: func(_ *rule.Facts, msg message.Message) bool { return msg.Count > 5 },
	Now: func(f *rule.Facts, msg message.Message) rule.State {
		pod := f.Pod(msg.Writer)
		isReady := pod != nil && pod.Ready
		return rule.GoneIf(len(f.Tried(evidence.SweepDNS)) > 0 || isReady)
	},
	Passed:   []rule.Ending{stopped},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "CoreDNS on {{nodes}} does not become ready, because it cannot read Services from the API.",
	Causes:   causesOfSilentService,
}
