package rancher

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/detectors/internal/agent"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var agentUnreachable = rule.Detector{
	ID:        "agent-unreachable",
	Summary:   "A Rancher or Fleet agent cannot connect to its server.",
	Scenarios: []string{"cloned-node"},
	Causes:    causesOfUnreachable,
	Explains:  fitsFailure,
	Checks: []rule.Check{{
		Reasons: []detector.Reason{noAnswer, nameUnresolved, connectionRefused, certificateUntrusted, requestFails},
		From:    need.PodLog("the log of Rancher's or Fleet's agent", callsRancher, dialling, pingPassed, fleetRegistered),
		Signs:   []evidence.Sign{pingFailed, untrusted, tunnelFailed, requestFatal, fleetFailed, installFailed},
		Context: []evidence.Sign{pingPassed, dialling, k3sTunnel, connected},
		Find:    findUnreachable,
	}},
	Undecided: restartsUnexplained,
}

var causesOfUnreachable = []detector.ID{"stale-node-address", "cidr-overlap", "vxlan-blocked"}

func callsRancher(pod evidence.Pod) bool { return pod.ManagementURL != "" || isAgent(pod) }

// fitsFailure stops a network fault from explaining a certificate error.
func fitsFailure(cause, symptom detector.Finding) bool {
	if !slices.Contains(causesOfUnreachable, cause.Detector) {
		return symptom.Reason != certificateUntrusted
	}
	return slices.ContainsFunc(symptom.PossibleCauses, func(possible detector.PossibleCause) bool {
		return possible.Detector == cause.Detector
	})
}

func findUnreachable(f *rule.Facts) []detector.Finding {
	agents := agent.Agents(f.Evidence)
	failures, past := currentFailures(f, agents)
	cutOff := lists.Filter(agents, agent.Agent.CutOff)
	switch {
	case len(failures)+len(cutOff) > 0:
		return []detector.Finding{unreachableFinding(f.Distro(), agents, cutOff, failures)}
	case len(past) > 0:
		return []detector.Finding{{
			Reason:   reasonOf(past[0]),
			Severity: detector.Info,
			Message:  rule.Earlier("the agent could not connect to its server"),
			Evidence: past.Quotes(),
		}}
	}
	return nil
}

func restartsUnexplained(f *rule.Facts) error {
	for _, a := range agent.Agents(f.Evidence) {
		if a.OwnPath == nil && keepsRestarting(a) {
			return fmt.Errorf("%s keeps restarting, but no log that was read says why, and its connection to its server was not tried",
				a.Ref())
		}
	}
	return nil
}

func hostOf(address string) string {
	if parsed, err := url.Parse(address); err == nil && parsed.Host != "" {
		return parsed.Host
	}
	return address
}

func currentFailures(f *rule.Facts, agents []agent.Agent) (current, past message.List) {
	byRef := map[evidence.Ref]agent.Agent{}
	for _, a := range agents {
		byRef[a.Ref()] = a
	}
	answered := func(msg message.Message, by evidence.Sign) bool {
		return f.Find(by).Any(func(r message.Message) bool {
			// A node's agent may get through where the cluster's, on the pod network, does not.
			sameAgent := r.Writer == msg.Writer && (msg.Writer.Name != "" || r.SameInput(msg))
			mayBeOtherAgent := r.Has("url") && msg.Writer.Name == "" && slices.ContainsFunc(agents, keepsRestarting)
			return sameAgent && r.Follows(msg) && !mayBeOtherAgent
		})
	}
	return failuresIn(f).Split(func(msg message.Message) bool {
		if a, known := byRef[msg.Writer]; known {
			ranOn := a.Ready && a.RunningSince.After(msg.Last) && !msg.Last.IsZero() && f.CollectedAt.Sub(a.RunningSince) > agent.Settled
			reachable := agent.Passed(a.OwnPath) && failedToConnect(msg)
			if ranOn || reachable {
				return false
			}
		}
		pingWorks := msg.Sign == pingFailed.ID && answered(msg, pingPassed)
		return !f.Timeline().Quiet(msg) && !answered(msg, connected) && !pingWorks
	})
}

func keepsRestarting(a agent.Agent) bool { return !a.Ready && a.Restarts > 0 }

func unreachableFinding(d distro.Distribution, agents, cutOff []agent.Agent, failures message.List) detector.Finding {
	found := detector.Finding{Reason: noAnswer, Severity: detector.Warning, Evidence: failures.Quotes()}
	var pods []evidence.Ref
	var server string
	nodes := failures.Nodes()
	for _, msg := range failures {
		if msg.Writer.Name != "" {
			pods = append(pods, msg.Writer)
		}
		server = cmp.Or(server, msg.Fields["url"])
	}
	if len(failures) > 0 {
		found.Reason = reasonOf(failures[0])
	}
	// The other messages are retried in place, and one alone may be a passing outage.
	if len(cutOff) > 0 || failures.Any(isFatal) {
		found.Severity = detector.Error
	}
	for _, a := range cutOff {
		pods, server, nodes = append(pods, a.Ref()), cmp.Or(server, a.ManagementURL), append(nodes, a.Node)
		found.Evidence = append(found.Evidence,
			say.Quote(evidence.Source{Name: "sweep"}, "a pod on %s cannot connect to %s", a.Node, a.OwnPath.Server))
	}
	for _, a := range agents {
		server = cmp.Or(server, a.ManagementURL)
	}

	who := "the agent"
	if pods = lists.Unique(pods); len(pods) > 0 {
		who += " " + pods[0].Namespace + "/" + pods[0].Name
	}
	found.Message = fmt.Sprintf("%s cannot connect to %s: %s.", who, cmp.Or(server, "its server"), wordsFor[found.Reason])
	if len(failures) == 0 {
		found.Message = fmt.Sprintf("%s is not ready, and %s does not answer pods on %s.", who, server, say.Nodes(nodes...))
	}
	if len(cutOff) > 0 && agent.Passed(cutOff[0].FromHost) {
		found.Message = strings.TrimSuffix(found.Message, ".") + ", though it answers the node itself."
	}
	if len(pods) > 1 {
		found.Details = append(found.Details, fmt.Sprintf("%d agent pods are affected.", len(pods)))
	}
	found.Objects = append(pods, say.NodeRefs(nodes...)...)
	adviseOnConnection(&found, d, server, nodes)
	return found
}

// failureWords are the words of curl and of Go for each way to fail.
const failureWords = `(?i)(?P<dns>could not resolve|no such host|resolving timed out|server misbehaving|lookup \S+ on |lookup \S+: )|` +
	`(?P<certificate>x509:|certificate)|(?P<refused>connection refused|could(?:n't| not) connect to server)|` +
	`(?P<timeout>timed out|timeout\b|deadline exceeded|no route to host|(?:network|host) is unreachable)`

// serverURL leaves out the path, which can hold a token.
const serverURL = `(?P<url>(?:https?|wss)://(?:\[[\w:]+\]|[\w.-]*\w)(?::\d+)?)`

var (
	pingFailed = evidence.Sign{
		ID: "rancher-ping-failed", Phrases: []string{"/ping is not accessible"}, Details: rule.Details(serverURL, failureWords),
	}
	pingPassed = evidence.Sign{ID: "rancher-ping-passed", Phrases: []string{"/ping is accessible"}, Details: rule.Details(serverURL)}
	// "unable to read CA file" alone is logged by healthy agents too.
	untrusted = evidence.Sign{
		ID: "rancher-untrusted",
		Phrases: []string{
			"Strict CA verification is enabled but", "Certificate chain is not complete", "Could not securely connect to",
			"Server certificate is not valid, please check", "Server certificate does not contain correct DNS",
			"does not match with CA certificate Issuer", "does not match given --ca-checksum",
			"CATTLE_CA_CHECKSUM is set but there is no CA certificate", "does not look like an x509 certificate",
			"Please check if the correct certificate is configured at",
		},
		Details: rule.Details(serverURL, failureWords),
	}
	// k3s's own tunnel logs these words too, so they count only beside a Rancher agent's.
	tunnelFailed = evidence.Sign{
		ID:      "tunnel-failed",
		Phrases: []string{"Failed to connect to proxy"},
		Details: rule.Details(failureWords, `(?P<k3s>/v1-(?:k3s|rke2)/|:6443|:9345| (?:k3s|rke2)\[)`, facts.AgentRefused),
	}
	// This is never quoted: the agent's line holds half of its token.
	dialling = evidence.Sign{ID: "rancher-dialling", Phrases: []string{
		"/v3/connect", "Rancher agent version", "CATTLE_SERVER=", "Response body: cluster not found",
		"Response body: node.management.cattle.io",
		"/v1/connectbackend",
	}}
	k3sTunnel = evidence.Sign{ID: "k3s-tunnel", Phrases: []string{"/v1-k3s/connect", "/v1-rke2/connect"}}
	// For certificate errors that it has no message for, the agent exits with Go's own message.
	requestFatal = evidence.Sign{
		ID: "request-fatal", Phrases: []string{`level=fatal msg="Get `}, Details: rule.Details(serverURL, failureWords),
	}
	fleetFailed = evidence.Sign{
		ID: "agent-registration-failed",
		Phrases: []string{
			"Failed to register agent", "failed to register with upstream cluster", "error while connecting to Kubernetes cluster: Get",
		},
		Details: rule.Details(serverURL, failureWords),
	}
	installFailed = evidence.Sign{ID: "system-agent-install-failed", Phrases: []string{
		"received while testing Rancher connection", "000 received while downloading Rancher connection",
		"000 received while downloading the CA",
	}}
	connected = evidence.Sign{ID: "rancher-connected", Phrases: []string{
		"Starting plan monitor", "Starting /v1, Kind=Service controller", "successfully registered with upstream cluster",
		"Successfully tested Rancher connection",
		"Successfully downloaded Rancher connection information", `msg="Connected to proxy"`,
	}}
	fleetRegistered = evidence.Sign{
		ID: "fleet-agent-started", Phrases: []string{"successfully registered with upstream cluster", "Kind=BundleDeployment"},
	}
)

// failuresIn returns the fatal failures first.
func failuresIn(f *rule.Facts) message.List {
	failures := f.Find(pingFailed, untrusted)
	agentLogs := map[string]bool{}
	for _, msg := range f.Find(dialling) {
		agentLogs[msg.Quote.Source.Name] = true
	}
	for _, msg := range f.Find(k3sTunnel) {
		delete(agentLogs, msg.Quote.Source.Name)
	}
	for _, msg := range append(f.Find(requestFatal).With("certificate"), f.Find(tunnelFailed)...) {
		isAgents := agentLogs[msg.Quote.Source.Name] || strings.HasPrefix(msg.Writer.Name, "cattle-")
		if isAgents && !msg.Has("k3s", "unknown", "denied") {
			failures = append(failures, msg)
		}
	}
	for _, msg := range f.Find(fleetFailed) {
		if reasonOf(msg) != requestFails && msg.Has("url") && !isOwnAPI(msg.Fields["url"]) {
			failures = append(failures, msg)
		}
	}
	return append(failures, f.Find(installFailed)...)
}

// isOwnAPI reports whether a URL is the API of the agent's own cluster.
// A pod's client writes that Service's address with its port, and Rancher's URL has no :443.
func isOwnAPI(server string) bool {
	address, err := netip.ParseAddrPort(hostOf(server))
	isServiceAddress := err == nil && address.Port() == 443
	return isServiceAddress || strings.HasSuffix(server, fmt.Sprint(":", k3s.APIPort)) || strings.Contains(server, "//kubernetes.default")
}

func isFatal(msg message.Message) bool {
	return msg.Sign == pingFailed.ID || msg.Sign == untrusted.ID || msg.Sign == requestFatal.ID
}

// The ways to fail.
const (
	nameUnresolved       detector.Reason = "name-unresolved"
	noAnswer             detector.Reason = "no-answer"
	connectionRefused    detector.Reason = "refused"
	certificateUntrusted detector.Reason = "untrusted"
	requestFails         detector.Reason = "request-fails"
)

var wordsFor = map[detector.Reason]string{
	nameUnresolved:       "the name does not resolve in its pod",
	noAnswer:             "nothing answers",
	connectionRefused:    "the connection is refused",
	certificateUntrusted: "it does not trust the server's certificate",
	requestFails:         "the request fails",
}

func reasonOf(msg message.Message) detector.Reason {
	switch {
	case msg.Has("certificate"):
		return certificateUntrusted
	case msg.Has("dns"):
		return nameUnresolved
	case msg.Has("refused"):
		return connectionRefused
	case msg.Has("timeout"):
		return noAnswer
	// The agent has the same words for any failure of its first request.
	case msg.Sign == untrusted.ID:
		return certificateUntrusted
	}
	return requestFails
}

// stalled matches the time-outs of curl and of Go that come after the connection was made.
var stalled = regexp.MustCompile(`(?i)TLS handshake timeout|SSL connection timeout|bytes received`)

// failedToConnect reports whether a successful TCP connection to the server proves that this failure has ended.
func failedToConnect(msg message.Message) bool {
	reason := reasonOf(msg)
	return reason != certificateUntrusted && reason != requestFails && !stalled.MatchString(msg.Quote.Text)
}

func ping(server string) string {
	if server != "" {
		server = strings.Replace(strings.TrimSuffix(server, "/"), "wss://", "https://", 1) + "/ping"
	}
	return "curl -sk --max-time 10 " + say.Operands("RANCHER_URL/ping", server)
}

func adviseOnConnection(found *detector.Finding, d distro.Distribution, server string, nodes []string) {
	const showServerURL = "kubectl get settings.management.cattle.io server-url  # in Rancher's own cluster"
	address := url.URL{Host: hostOf(server)}
	name, port := cmp.Or(address.Hostname(), "RANCHER_HOST"), cmp.Or(address.Port(), "443")
	switch {
	case found.Reason == nameUnresolved:
		patch := `{"spec":{"template":{"spec":{"hostAliases":[{"ip":"RANCHER_IP","hostnames":["` + name + `"]}]}}}}`
		found.PossibleCauses = []detector.PossibleCause{{
			Summary: "The name is only in /etc/hosts, which pods do not see.",
			Command: d.On("grep -F -e "+shellescape.Quote(name)+" /etc/hosts", nodes...),
		}, {
			Detector: "vxlan-blocked", Summary: "CoreDNS is down, or is on a node that the agent's pod cannot reach.",
			Command: "kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide",
		}}
		found.Fixes = []detector.Fix{{
			Summary:  "Put the name in DNS, or give it to the agent as a host alias.",
			Commands: []string{"kubectl -n cattle-system patch deployment cattle-cluster-agent --patch " + shellescape.Quote(patch)},
			Caution:  "Rancher may drop the alias when it next deploys the agent.",
		}}
	case found.Reason == connectionRefused && slices.Contains([]string{"localhost", "127.0.0.1", "0.0.0.0", "::1"}, name):
		found.Fixes = []detector.Fix{{
			Summary: "In a pod, " + name +
				" is the pod itself. Set Rancher's server-url to an address that the cluster can reach, and import the cluster again.",
			Commands: []string{showServerURL},
		}}
	case found.Reason == connectionRefused:
		found.PossibleCauses = []detector.PossibleCause{
			{Summary: "Rancher or its load balancer is not listening there.", Command: d.On(ping(server), nodes...)},
			{Summary: "The server-url has the wrong port, or a name that resolves to the wrong machine.", Command: showServerURL},
		}
	case found.Reason == certificateUntrusted:
		found.PossibleCauses = []detector.PossibleCause{{
			Summary: "agent-tls-mode is strict, and Rancher's cacerts setting is empty or holds another CA.",
			Command: "kubectl get settings.management.cattle.io agent-tls-mode cacerts  # in Rancher's own cluster",
		}, {
			Summary: "The server's chain lacks an intermediate, has expired, or is for another name.",
			Command: "openssl s_client -showcerts -connect " + shellescape.Quote(net.JoinHostPort(name, port)) + " </dev/null",
		}}
		found.Fixes = []detector.Fix{{
			Summary: "Serve the whole chain. For a private CA, put it in Rancher's tls-ca Secret; for a public one, " +
				"set agent-tls-mode to system-store.",
			Caution: "system-store trusts every public CA, and changing the mode deploys all agents again.",
		}}
	default:
		found.PossibleCauses = []detector.PossibleCause{{
			Summary: "A firewall, a proxy or a route blocks the whole node from the server. Then this fails on the node too.",
			Command: d.On(ping(server), nodes...),
		}, {
			Detector: "stale-node-address", Summary: "Pod traffic leaves with an address that is not the node's, as on a cloned machine.",
			Command: d.On("sudo iptables-save -t nat | grep -e SNAT -e MASQUERADE; ip -brief addr", nodes...),
		}, {
			Detector: "cidr-overlap", Summary: "The server's address is in the pod or service range.", Command: d.On("ip route", nodes...),
		}}
	}
}
