package nodes

import (
	"fmt"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var serverUnreachable = rule.Detector{
	ID:        "server-unreachable",
	Summary:   "A node cannot reach its server, or has the wrong URL or port.",
	Scenarios: []string{"api-port-blocked"},
	Causes:    []detector.ID{"stale-node-address"},
	Effects:   []detector.ID{"kubelet-unreachable"},
	From:      need.NodeLog,
	Rules:     []rule.Rule{wrongURL, serverNameUnknown, cannotJoin, tunnelDown, kubeletCutOff, callFails},
	Checks:    []rule.Check{{Reasons: []detector.Reason{"check-failed"}, Find: apiInSweep}},
}

// retried is the longest that a node waits to try again: a connection to a silent host takes two minutes to fail.
const retried = 3 * time.Minute

const (
	dialled = `dial tcp ` + logs.Host + `:\d`
	// A server's own agent calls it on loopback while it starts. Port 6444 is an agent's load balancer.
	// Every VirtualBox machine has the address 10.0.2.15, which stale-node-address covers.
	ownServer = `(?P<own>(?:127\.0\.0\.1|\[::1\]|localhost|10\.0\.2\.15):(?:6443|9345))`
)

var joinFails = evidence.Sign{
	ID: "join-request-failed",
	Phrases: []string{
		"failed to get CA certs", "CA cert validation failed", "failed to retrieve configuration from server: Get",
		"couldn't validate the identity of the API Server", "Failed to request cluster-info", "Failed to request cluster info",
		"agent configuration; server is not ready: Get", ":6443/cacerts: dial tcp",
	},
	Details: rule.Details(dialled, ownServer, logs.NoConnection, logs.Certificate,
		`(?P<answer>Unauthorized|Forbidden|404 Not Found|404 page not found|HTTP response to HTTPS client|not look like a TLS handshake)`,
		`(?P<validating>validation failed|validate the identity)`,
		`(?P<busy>\b50[03] |runtime core not ready|certs: starting|not authorized|JWS signature|is invalid)`,
	),
}

var wrongURL = rule.Rule{
	Reason: "wrong-url",
	Signs: []evidence.Sign{joinFails, {ID: "server-url-malformed", Phrases: []string{
		"only https:// URLs are supported", "Only https:// URLs are supported", "Initial server URL host is not defined",
		"Invalid server url, failed to parse", `msg="--server is required`, "] --server is required",
	}}},
	When:     rule.OnlyWith(joinFails, "answer"),
	Passed:   joined,
	Severity: detector.Error,
	Says:     `the server URL of {{nodes}} {{if .answer}}leads to something that does not accept joining nodes{{else}}is not valid{{end}}.`,
	Said:     "{{nodes}} had a wrong server URL",
	Details: []string{
		"{{if .answer}}A server's join port serves /cacerts without a login. RKE2's port 6443 and other kinds of cluster do not.{{end}}",
	},
	Fixes: []rule.Fix{{
		Summary: "Set server: to https://SERVER:{{distro.JoinPort}}, and restart. A load balancer in between must pass TCP through.",
		Commands: []rule.Command{
			rule.OnNodes("curl -k --max-time 10 https://SERVER:{{distro.JoinPort}}/cacerts"), showSettings, rule.EditConfig, rule.Restart,
		},
	}},
}

var unreachableCauses = []rule.Cause{{
	Summary: "A firewall or a security group drops TCP {{distro.JoinPort}}, or the server is not running.",
	Command: rule.OnNodes(`curl -kv --noproxy '*' --max-time 10 https://{{or .address "SERVER"}}:{{distro.JoinPort}}/ping`),
}, {
	Summary: "The URL has the wrong address, or a name that only mDNS resolves, such as one in .local.",
	Command: rule.Log("load balancer|dial tcp"),
}, {
	Summary: "A proxy is set for the service, and NO_PROXY lacks the server.",
	Command: rule.OnNodes("sudo grep -rlsi _proxy /etc/systemd/system /etc/default /etc/sysconfig /etc/environment"),
}}

// answered shows that a server was reached, even if it refused the node.
var answered = evidence.Sign{ID: "server-answered", Phrases: []string{
	"the token does not include a CA hash", "token CA hash does not match", "Node password rejected", "from server: not authorized",
}}

// The node's load balancer logs why it cannot reach a server only at level debug.
var serverLookupFailed = evidence.Sign{
	ID: "server-lookup-failed", Phrases: []string{"Dial error from load balancer", "Dial error from server", `/cacerts": dial tcp: lookup`},
	Details: rule.Details(`lookup (?P<name>[\w.-]*\w)(?: on \S+)?: (?:no such host|[Tt]ry again|server misbehaving|Temporary failure)`),
}

var serverNameUnknown = rule.Rule{
	Reason:   "name-unresolved",
	Signs:    []evidence.Sign{serverLookupFailed},
	Require:  []string{"name"},
	Passed:   orAfter(joined, tunnelUp, answered),
	Severity: detector.Error,
	Says:     "{{nodes}} cannot reach its server, because the name {{.name}} does not resolve there.",
	Fixes: []rule.Fix{{
		Summary: "Put the name in the node's DNS or in its /etc/hosts, or set server: to an address. " +
			"k3s does not use mDNS for names in .local.",
		Commands: []rule.Command{rule.OnNodes("getent hosts {{.name}}; cat /etc/resolv.conf")},
	}},
}

var cannotJoin = rule.Rule{
	Reason: "no-answer",
	Signs:  []evidence.Sign{joinFails},
	Unless: []string{"certificate", "own", "busy"},
	// A pager often cuts off the error. The first request checks no certificate, so it can only fail for lack of an answer.
	When: func(f *rule.Facts, msg message.Message) bool {
		isExplained := f.Alarmed(serverNameUnknown.Reason) && logs.Beside(f, msg, serverLookupFailed)
		return !isExplained && (!msg.Has("validating") || msg.Has("noConnection"))
	},
	Passed:   orAfter(joined, tunnelUp, answered),
	Severity: detector.Error,
	Says:     "{{nodes}} cannot reach its server{{if .address}} at {{.address}}{{end}}.",
	Details: []string{
		"{{if distro.IsRancher}}127.0.0.1:6444 is the node's own load balancer, " +
			"which closes the connection when no server answers it.{{end}}",
	},
	Causes: unreachableCauses,
}

var tunnelUp = evidence.Sign{ID: "tunnel-up", Details: rule.Details(`(?://|tunnel to )` + logs.Host + `:\d`), Phrases: []string{
	"Remotedialer connected to proxy", `msg="Connected to proxy"`, "Stopped tunnel to",
}}

var tunnelDown = rule.Rule{
	Reason: "tunnel-down",
	Signs: []evidence.Sign{{
		ID:      "tunnel-dial-failed",
		Phrases: []string{"Failed to connect to proxy", "Remotedialer proxy error"},
		// Rancher's agents log the same words.
		Details: rule.Details(dialled, ownServer, `(?P<supervisor>/v1-(?:k3s|rke2)/|:6443|:9345|\b(?:k3s|rke2)\[)`),
	}},
	Require:  []string{"supervisor", "address"},
	Unless:   []string{"own"},
	Passed:   []rule.Ending{rule.AnsweredBy(tunnelUp, restoresTunnel), logs.StoppedFor(retried)},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "{{nodes}} cannot open its tunnel to the server at {{.address}}, so logs and exec through that server fail.",
	Causes: []rule.Cause{unreachableCauses[0], {
		Detector: "stale-node-address",
		Summary: "The server advertises an address that the node cannot reach. " +
			"Nodes use that address, even if their server URL is different.",
		Command: rule.Run("kubectl get endpoints kubernetes"),
	}},
}

func restoresTunnel(up, msg message.Message) bool {
	sameServer := !up.Has("address") || up.Fields["address"] == msg.Fields["address"]
	return sameServer && up.Origin() == msg.Origin() && up.Follows(msg)
}

var kubeletCutOff = rule.Rule{
	Reason: "api-silent",
	Signs: []evidence.Sign{{
		ID: "kubelet-request-failed",
		Phrases: []string{
			"Unable to register node", "ailed to ensure lease exists", "ailed to ensure node lease exists", "Error updating node status",
		},
		// A refusal means that the API server is not running, which any fault of a server can bring about.
		Details: rule.Details(dialled, `dial tcp.*(?P<silent>no route to host|i/o timeout|network is unreachable|no such host)`),
	}},
	Require:  []string{"silent"},
	When:     func(_ *rule.Facts, msg message.Message) bool { return msg.Fields["address"] != "127.0.0.1" },
	Passed:   []rule.Ending{rule.After(facts.NodeUp), rule.NodeReady, logs.StoppedFor(time.Minute)},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "the kubelet on {{nodes}} cannot reach the API{{if .address}} at {{.address}}{{end}}.",
	Causes:   unreachableCauses[:2],
}

var callFails = rule.Rule{
	Reason: "call-fails",
	Signs: []evidence.Sign{{
		ID: "server-call-failed", Phrases: []string{"port 6443", "port 9345"},
		Details: rule.Details(`onnect to ` + logs.Host +
			` port (?P<port>6443|9345)\b.*(?:No route to host|timed out|Timeout was|is unreachable)`),
	}},
	Require:  []string{"port"},
	Passed:   joined,
	Fallback: true,
	Severity: detector.Warning,
	Says:     "curl or nc gets no answer from the server at {{.address}}, on TCP {{.port}}.",
	Causes:   unreachableCauses[:1],
}

func apiInSweep(f *rule.Facts) []detector.Finding {
	failed := f.Tried(evidence.SweepNodeToAPI).Failed().Where(func(r evidence.SweepResult) bool {
		// If the server is down, the nodes that cannot reach it are not at fault.
		server := f.Node(r.To)
		return (server == nil || server.Readiness != evidence.Unreachable) && !f.Reported(r.From)
	})
	if len(failed) == 0 {
		return nil
	}

	m := f.On(failed.Senders()...)
	found := detector.Finding{
		Severity: detector.Error,
		Message:  fmt.Sprintf("%s cannot open a new connection to the API on %s.", say.Nodes(m.Nodes...), say.List(failed.Receivers())),
		Details:  []string{"Open connections keep working, so the node stays Ready until it or the server restarts."},
		Objects:  say.NodeRefs(m.Nodes...),
		Evidence: failed.Quotes(),
		Fixes: m.Advise(rule.Fix{
			Summary: fmt.Sprintf("Let every node reach TCP %d on every server, in the firewalls of both hosts and in any between them.",
				k3s.APIPort),
			Commands: []rule.Command{rule.OnNodes(fmt.Sprintf("curl -kv --max-time 10 https://SERVER:%d/ping", k3s.APIPort))},
		}),
	}
	hostfirewall.BlameForFailures(f, &found, failed, k3s.APIPort)
	return []detector.Finding{found}
}
