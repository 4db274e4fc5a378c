package network

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	kubeletPort         = fmt.Sprint("TCP ", k3s.KubeletPort)
	showKubeletListener = rule.OnNodes(fmt.Sprintf("sudo ss -lntp 'sport = :%d'", k3s.KubeletPort))
)

var kubelet = rule.Detector{
	ID:      "kubelet-unreachable",
	Summary: "Logs, exec or metrics fail, at the kubelet's port or at k3s's tunnel.",
	Causes:  []detector.ID{staleNodeAddress},
	Rules:   []rule.Rule{throughProxy, noTunnel, kubeletSilent, requestRejected, noMetrics},
	Checks:  []rule.Check{{Reasons: []detector.Reason{"port-blocked", "check-failed"}, Find: kubeletInSweep}},
}

var (
	needKubelet = need.Any(need.Swept(evidence.SweepKubelet), need.ServerLog)

	kubeletFailures = rule.Details(
		`(?://|dialing |dial tcp )`+logs.Host+logs.KubeletPort, logs.NoConnection, logs.Certificate,
		`(?P<refusal>code (?:40[13]|500)|401 Unauthorized|403 Forbidden|tls:? internal error|": Forbidden)`,
		`(?P<noConnection>no preferred addresses)`,
		`(?P<tunnel>code 50[23]|[Nn]o agent available|failed to find Session)`,
		`(?:Session for client |node="|kubelet_summary:|metrics from node )(?P<node>[\w.-]*\w)`,
		// metrics-server and many webhooks listen on 10250 in their own pods.
		`(?P<pod>metrics\.k8s\.io|calling webhook|trying to reach service)`,
	)
	kubeletRequestFailed = evidence.Sign{ID: "kubelet-dial-failed", Details: kubeletFailures, Phrases: []string{
		logs.KubeletPort + "/containerLogs", logs.KubeletPort + "/exec",
		logs.KubeletPort + "/attach", logs.KubeletPort + "/portForward",
		"error dialing backend", "failed to find Session for client", "no preferred addresses found",
	}}
	scrapeFailed = evidence.Sign{ID: "kubelet-scrape-failed", Details: kubeletFailures, Phrases: []string{
		"Failed to scrape node", "unable to fully scrape metrics",
	}}
	tunnelOpened = evidence.Sign{
		ID:      "tunnel-accepted",
		Phrases: []string{"Handling backend connection request"},
		Details: rule.Details(`request \[(?P<node>[\w.-]+)\]`),
	}
	// Rancher reaches its clusters through tunnels of the same kind.
	rancherSession = evidence.Sign{ID: "rancher-session-missing", Phrases: []string{
		"failed to find Session for client c-", "failed to find Session for client stv-cluster-",
	}}
)

var findProxySettings = rule.OnServers("sudo grep -rlsi _proxy /etc/systemd/system /etc/default /etc/sysconfig /etc/environment")

// kubeletRule fills in what the rules about logs and exec have in common.
func kubeletRule(r rule.Rule) rule.Rule {
	r.From, r.NamedNodes, r.Now = needKubelet, true, kubeletState(evidence.SweepExec)
	r.Passed = append(r.Passed, logs.StoppedFor(5*time.Minute))
	return r
}

// When a proxy refuses to connect, Go's HTTP client logs only the text of the HTTP status.
var throughProxy = kubeletRule(rule.Rule{
	Reason: "through-proxy",
	Signs: []evidence.Sign{{
		ID: "kubelet-call-proxied", Phrases: []string{logs.KubeletPort + "/containerLogs", logs.KubeletPort + "/exec"},
		Details: rule.Details(`//`+logs.Host+logs.KubeletPort,
			`": (?P<answer>Not Found|Service Unavailable|Bad Gateway|Gateway Time-?out|Proxy Authentication Required|proxyconnect)`),
	}},
	Require:  []string{"answer"},
	Severity: detector.Error,
	Says:     `the API server calls the kubelet at {{or .address "a node"}} through an HTTP proxy, so logs and exec fail there.`,
	Said:     "the API server called a kubelet through an HTTP proxy",
	Fixes: []rule.Fix{{
		Summary: "On every server, add the nodes' names and addresses to NO_PROXY, and restart it. " +
			"If only images need the proxy, k3s and RKE2 take CONTAINERD_HTTPS_PROXY in place of HTTPS_PROXY.",
		Commands: []rule.Command{findProxySettings, rule.RestartServers},
	}},
})

var noTunnel = kubeletRule(rule.Rule{
	Reason:   "no-tunnel",
	Signs:    []evidence.Sign{kubeletRequestFailed},
	Require:  []string{"tunnel"},
	Unless:   []string{"pod"},
	Context:  []evidence.Sign{rancherSession},
	When:     func(f *rule.Facts, msg message.Message) bool { return !logs.Beside(f, msg, rancherSession) },
	Passed:   []rule.Ending{rule.After(tunnelOpened)},
	Severity: detector.Error,
	Says:     `the server cannot reach the kubelet ` + whichKubelet + ` through the node's tunnel, so logs and exec fail there.`,
	Causes: []rule.Cause{{
		Detector: "server-unreachable",
		Summary:  "The node has no tunnel to this server. It needs one to each, at the address that the server advertises.",
		Command:  rule.Log("proxy|tunnel"),
	}, {
		Summary: "The kubelet is stopped, listens on an address that its Node does not show, or two machines have its name.",
		Command: showKubeletListener,
	}},
	Fixes: []rule.Fix{{
		Summary:  "If the node reaches every server, restart it to open its tunnels again.",
		Commands: []rule.Command{rule.Restart},
	}},
})

const whichKubelet = `{{if .node}}of {{nodes}}{{else if .address}}at {{.address}}{{else}}of a node{{end}}`

var portCauses = []rule.Cause{{
	Summary: "A firewall or a security group drops " + kubeletPort + ". k3repro check --hosts names the rule if it is on the node.",
	Command: rule.Run(`curl -k --max-time 10 https://{{or .address "NODE_ADDRESS"}}` + logs.KubeletPort +
		"/healthz  # from a server; 401 is a good answer"),
}, {
	Detector: staleNodeAddress,
	Summary:  "The Node shows an address that others cannot reach, or its kubelet is stopped.",
	Command:  rule.Run("kubectl get nodes -o wide"),
}}

var kubeletSilent = kubeletRule(rule.Rule{
	Reason:   "no-answer",
	Signs:    []evidence.Sign{kubeletRequestFailed},
	Require:  []string{"noConnection"},
	Unless:   []string{"pod", "certificate", "tunnel"},
	Severity: detector.Error,
	Says:     `the API server cannot reach the kubelet ` + whichKubelet + `, so logs and exec fail there.`,
	Said:     `the API server could not reach the kubelet ` + whichKubelet,
	Causes:   portCauses,
})

// kubeletRefused is the kubelet's own answer, as kubectl prints it.
var kubeletRefused = evidence.Sign{ID: "kubelet-refused", Phrases: []string{
	"upgrade connection: 404 page not found", "upgrade connection: Unauthorized", "upgrade connection: Forbidden (user=",
	"upgrade connection: pod does not exist", "provide credentials ( pods/log", "requested resource ( pods/log",
	"subresource=proxy) ( pods/log",
}}

var requestRejected = kubeletRule(rule.Rule{
	Reason: "turned-away",
	Signs:  []evidence.Sign{kubeletRefused, kubeletRequestFailed, scrapeFailed},
	Unless: []string{"pod", "certificate"},
	When: func(f *rule.Facts, msg message.Message) bool {
		// A request may meet a pod that has just gone, or a kubelet that waits for its certificate.
		isRefusal := msg.Sign == kubeletRefused.ID || msg.Has("refusal")
		return isRefusal && (msg.Count > 3 || logs.IsExcerpt(f, msg))
	},
	Severity: detector.Warning,
	Says: `requests for the kubelet ` + whichKubelet +
		` are rejected, by the kubelet or by a proxy, so logs, exec or metrics fail there.`,
	Causes: []rule.Cause{{
		Detector: staleNodeAddress,
		Summary:  `Another machine answers at the Node's address. The error is then "not found" or "does not exist".`,
		Command:  rule.Run("kubectl get nodes -o wide"),
	}, {
		Summary: `The kubelet has no serving certificate, because its request is not approved. The error is then "internal error".`,
		Command: rule.Run("kubectl get csr"),
	}, {
		Detector: "certificate-invalid",
		Summary:  "The caller's certificate or token has expired, is from another CA, or lacks the right to nodes/proxy or nodes/metrics.",
		Command:  rule.Log("Unable to authenticate|Forbidden"),
	}, {
		Summary: "A proxy is set for the server or the runtime, and NO_PROXY lacks the nodes or 127.0.0.1.",
		Command: findProxySettings,
	}},
})

var noMetrics = rule.Rule{
	Reason:  "no-metrics",
	From:    need.Any(needKubelet, need.ExtraLog("metrics-server's log", need.Named("metrics-server-", "rke2-metrics-server-"))),
	Signs:   []evidence.Sign{scrapeFailed},
	Require: []string{"noConnection"},
	Unless:  []string{"certificate"},
	// A kubelet that restarts misses a scrape or two.
	When:   func(f *rule.Facts, msg message.Message) bool { return msg.Count > 3 || logs.IsExcerpt(f, msg) },
	Now:    kubeletState(evidence.SweepKubeletPort),
	Passed: []rule.Ending{logs.StoppedFor(90 * time.Second)},

	NamedNodes: true,
	Severity:   detector.Warning,
	Says: `metrics-server cannot reach the kubelet ` + whichKubelet +
		`, so kubectl top and autoscalers have no metrics for its pods.`,
	Causes: portCauses,
}

// kubeletState is a rule's Now. It drops a message if the sweep has tried that kubelet, or if its whole node is down.
func kubeletState(part evidence.SweepPart) func(*rule.Facts, message.Message) rule.State {
	return func(f *rule.Facts, msg message.Message) rule.State {
		node := cmp.Or(f.Node(msg.Fields["node"]), logs.NodeAt(f, msg.Fields["address"]))
		if node == nil {
			return rule.Unknown
		}
		attempts := triedByNode(f)[node.Name].Of(evidence.SweepKubelet).Part(part)
		tried := slices.ContainsFunc(attempts, func(result evidence.SweepResult) bool { return kubeletOf(result) == node.Name })
		isDown := f.Live() && node.Readiness == evidence.Unreachable
		return rule.GoneIf(tried || isDown)
	}
}

// kubeletOf returns the node whose kubelet an attempt was aimed at.
func kubeletOf(result evidence.SweepResult) string { return cmp.Or(result.To, result.From) }

func quoteKubelet(result evidence.SweepResult) evidence.Quote {
	source := evidence.Source{Name: "sweep"}
	if result.Part == evidence.SweepExec {
		return say.Quote(source, "exec into a pod on %s: %s", result.From, result.Detail)
	}
	return say.Quote(source, "the kubelet's port on %s, from a pod on %s: %s", result.To, result.From, result.Detail)
}

func kubeletInSweep(f *rule.Facts) []detector.Finding {
	podsCutOff := f.Tried(evidence.SweepPodTraffic, evidence.SweepPodToAPI).Failed().Senders()
	drops, stopped := map[string][]hostfirewall.Drop{}, map[string]evidence.Attempts{}
	var unexplained evidence.Attempts
	for _, result := range f.Tried(evidence.SweepKubelet).Failed() {
		drop, found := kubeletDrop(f, result)
		_, isCutOff := slices.BinarySearch(podsCutOff, result.From)
		switch {
		case found:
			key := drop.Host.Node + " " + drop.Quote().Text
			drops[key], stopped[key] = append(drops[key], drop), append(stopped[key], result)
		case result.Part == evidence.SweepExec || !isCutOff:
			unexplained = append(unexplained, result)
		}
	}
	var findings []detector.Finding
	for _, key := range slices.Sorted(maps.Keys(drops)) {
		findings = append(findings, kubeletBlocked(drops[key], stopped[key]))
	}
	if len(unexplained) > 0 {
		findings = append(findings, kubeletFailing(f, unexplained))
	}
	return findings
}

// kubeletDrop follows the attempt's packet into the kubelet's host, and out of the sender's.
func kubeletDrop(f *rule.Facts, result evidence.SweepResult) (hostfirewall.Drop, bool) {
	node := kubeletOf(result)
	switch {
	case result.Part == evidence.SweepExec:
		for _, server := range lists.Filter(f.Nodes, func(n evidence.Node) bool { return n.Server }) {
			if drop, found := hostfirewall.Between(f, server.Name, node, k3s.KubeletPort); found {
				return drop, true
			}
		}
		return hostfirewall.Drop{}, false
	case result.From == node:
		return hostfirewall.On(f, node, "", firewall.Link.PodToKubelet)
	}
	// A connection from a pod on the peer looks like the peer's own, once masqueraded.
	inbound := func(link firewall.Link) firewall.Packet { return link.TCP(firewall.Inbound, k3s.KubeletPort) }
	if drop, found := hostfirewall.On(f, node, result.From, inbound); found {
		return drop, true
	}
	drop, found := hostfirewall.On(f, result.From, node, func(link firewall.Link) firewall.Packet {
		return link.PodToPeer(k3s.KubeletPort)
	})
	// Rules that stop all forwarding are left to forward-dropped.
	return drop, found && drop.NamesPort()
}

func whatFails(results evidence.Attempts) string {
	callers := "logs, exec and metrics-server"
	switch {
	case len(results.Part(evidence.SweepExec)) == 0:
		callers = "pods such as metrics-server"
	case len(results.Part(evidence.SweepKubeletPort)) == 0:
		callers = "logs and exec"
	}
	return fmt.Sprintf("%s cannot reach the kubelet of %s.", callers, say.Nodes(lists.Map(results, kubeletOf)...))
}

func kubeletBlocked(drops []hostfirewall.Drop, results evidence.Attempts) detector.Finding {
	drop := drops[0]
	found := detector.Finding{
		Reason: "port-blocked", Severity: detector.Error, Attributes: drop.Attributes(),
		Message: fmt.Sprintf("node %s drops %s %s in %s, so %s",
			drop.Host.Node, drop.Direction, kubeletPort, drop.Place(), whatFails(results)),
		Objects:  say.NodeRefs(drop.Host.Node),
		Evidence: append([]evidence.Quote{drop.Quote()}, lists.Map(results, quoteKubelet)...),
	}
	hostfirewall.Blame(&found, detector.Fix{
		Summary: "Let the nodes and the pods reach " + kubeletPort + " on every node, or remove the rule.",
		Caution: "Keep the port closed to other networks. Make the change in whatever writes these rules too, or a reboot undoes it.",
	}, drops...)
	return found
}

func kubeletFailing(f *rule.Facts, results evidence.Attempts) detector.Finding {
	m := f.On(lists.Map(results, kubeletOf)...)
	var causes []rule.Cause
	if rule.IfRancher(m) && len(results.Part(evidence.SweepExec)) > 0 {
		causes = append(causes, rule.Cause{
			Detector: "server-unreachable", Summary: "The node has no tunnel to the server that answered.",
			Command: rule.Log("proxy|tunnel"),
		})
	}
	if slices.ContainsFunc(m.Nodes, func(node string) bool { return f.Host(node) == nil }) {
		causes = append(causes, onHosts("", "The node's own firewall drops "+kubeletPort+"."))
	}
	causes = append(causes, rule.Cause{Summary: "A security group or a firewall between the nodes drops " + kubeletPort + "."}, rule.Cause{
		Detector: staleNodeAddress, Summary: "The kubelet listens on an address that its Node does not show.",
		Command: showKubeletListener,
	})
	return detector.Finding{
		Reason: "check-failed", Severity: detector.Error, Message: whatFails(results),
		Objects: say.NodeRefs(m.Nodes...), Evidence: lists.Map(results, quoteKubelet), PossibleCauses: m.Rank(causes...),
	}
}
