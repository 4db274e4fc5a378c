package nodes

import (
	"fmt"
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var certificateInvalid = rule.Detector{
	ID:      "certificate-invalid",
	Summary: "A certificate has expired, is not yet valid, lacks a name, or is from another CA.",
	Effects: []detector.ID{"kubelet-unreachable", "agent-unreachable"},
	From:    need.NodeLog,
	Rules:   []rule.Rule{notYetValid, otherServiceInvalid, expired, kubeletLacksName, serverLacksName, otherAuthority, expiring},
	Checks:  []rule.Check{{Reasons: []detector.Reason{"file-expired"}, Find: expiredFiles}},
}

// These details identify whose certificate a message is about.
var certificateOwners = rule.Details(
	`(?P<cluster>:(?:644[34]|9345|23(?:79|80))\b|CA cert validation failed|Unable to connect to the server|\.0\.1:443)`,
	`(?P<kubelet>`+logs.KubeletPort+`/(?:containerLogs|exec|attach|portForward|metrics|stats)|error dialing backend|to (?:fully )?scrape)`,
	`(?P<webhook>calling webhook)`, `(?P<service>pull(?:ing)? (?:and unpack )?image|sandbox image)`,
	`(?P<service>/apis/metrics\.k8s\.io|https://[\w-]+\.[\w.-]*[a-z](?::443)?[/" ]|connect to proxy|dialer proxy error)`,
)

var (
	outOfDate = evidence.Sign{
		ID: "certificate-out-of-date",
		Phrases: []string{
			"certificate has expired or is not yet valid", "tls: expired certificate", "bootstrap client certificate is expired",
			"kubelet.conf is expired", "the certificate has expired: NotBefore",
		},
		Details: append(rule.Details(`(?P<early>\bis before )`, `is after (?P<date>\d{4}-\d\d-\d\d)`), certificateOwners...),
	}
	// k3s and RKE2 check their own files, and say so in an Event and in `certificate check`, which can also print a table.
	certificateListed = evidence.Sign{
		ID:      "certificate-listed",
		Phrases: []string{".crt: certificate ", " EXPIRED", " NOT YET VALID"},
		Details: rule.Details(
			`\.crt: certificate .* (?P<expired>expired) at (?P<date>\d{4}-\d\d-\d\d)`,
			`\.crt: certificate .* will expire within \d+ days at (?P<soon>\d{4}-\d\d-\d\d)`,
			`\.crt: certificate .* (?P<early>is not valid before)`,
			`\.crt .* (?P<expired>EXPIRED)`, `\.crt .* (?P<early>NOT YET VALID)`,
		),
	}
	lacksName = evidence.Sign{
		ID: "certificate-lacks-name",
		Phrases: []string{
			"x509: certificate is valid for", "because it doesn't contain any IP SANs", "x509: certificate is not valid for any names",
		},
		Details: append(rule.Details(
			`(?:, not|validate certificate for|wanted to match) (?P<name>[\w.:<>-]*[\w>])`,
			logs.KubeletPort+`\b.* is valid for (?:127\.0\.0\.1, )?(?:::1, )?(?P<certified>[^"]{1,200}?), not `,
		), certificateOwners...),
	}
)

// The client of a bad certificate tries again within moments.
var certificateFixed = []rule.Ending{rule.RanOn(time.Minute, facts.Started), rule.WriterRecovered, logs.StoppedFor(5 * time.Minute)}

var notYetValid = rule.Rule{
	Reason:   "not-yet-valid",
	Signs:    []evidence.Sign{outOfDate, certificateListed},
	Require:  []string{"early"},
	Passed:   orAfter(certificateFixed, admitted, facts.NodeUp),
	Severity: detector.Error,
	Says:     "a certificate is not yet valid for {{nodes}}: its clock is behind, or the issuer's clock was ahead.",
	Said:     "a certificate was not yet valid for {{nodes}}",
	Fixes: []rule.Fix{{
		Summary: "Set the clocks of the node and the servers, and keep them synchronized. " +
			"A board with no clock battery starts in the past.",
		Commands: []rule.Command{rule.OnHosts("timedatectl"), rule.OnHosts("sudo timedatectl set-ntp true")},
	}, {
		Summary: "If the clocks are right, the certificate was issued while one was ahead. Wait until it is valid, or issue it again.",
		Caution: "If the CA itself was made then, issuing again does not help.",
	}},
}

var otherServiceInvalid = rule.Rule{
	Reason: "other-service",
	Signs:  []evidence.Sign{outOfDate, lacksName},
	When: func(_ *rule.Facts, msg message.Message) bool {
		belongsElsewhere := msg.Has("webhook", "service") && !msg.Has("cluster", "kubelet")
		// If an outside service shows a certificate for another name, the request reached the wrong host.
		// The certificate is not at fault.
		return belongsElsewhere && (msg.Sign == outOfDate.ID || msg.Has("webhook"))
	},
	Passed:   certificateFixed,
	Severity: detector.Warning,
	Says: `the certificate of a webhook, a registry or another service that the cluster calls ` +
		`{{if .name}}is not valid for {{.name}}{{else}}has expired{{if .date}}, on {{.date}}{{end}}{{end}}.`,
	Said: "the certificate of a service that the cluster calls was not valid",
	Fixes: []rule.Fix{{
		Summary: "Renew it where that service keeps it, often in a Secret. The nodes' own certificates are not at fault.",
		Commands: []rule.Command{
			rule.Run("openssl s_client -connect HOST:PORT </dev/null | openssl x509 -noout -dates -ext subjectAltName"),
		},
	}},
}

var renewCertificates = []rule.Fix{{
	If: rule.IfRancher,
	Summary: "Restart the servers and then the agents, because each renews its certificates as it starts. " +
		"Then copy {{distro.Kubeconfig}} again to wherever it is used.",
	Commands: []rule.Command{rule.RestartServers, rule.Run("{{if distro.AgentUnit}}sudo systemctl restart {{distro.AgentUnit}}" +
		"  # on every agent{{else}}docker restart AGENT{{end}}")},
	Caution: "Check the clock first: a wrong one would issue wrong certificates. A restart does not renew a CA.",
}, {
	If:      rule.IfKubeadm,
	Summary: "Renew the certificates on each control-plane node, restart its static pods, and copy {{distro.Kubeconfig}} again.",
	Commands: []rule.Command{
		rule.OnServers("sudo kubeadm certs check-expiration"), rule.OnServers("sudo kubeadm certs renew all"),
	},
	Caution: "Check the clock first. A kubelet whose own certificate has expired needs a new kubelet.conf, or to join again.",
}}

var expired = rule.Rule{
	Reason:   "expired",
	Signs:    []evidence.Sign{outOfDate, certificateListed},
	When:     rule.OnlyWith(certificateListed, "expired", "date"),
	Passed:   certificateFixed,
	Severity: detector.Error,
	Says:     `a certificate of the cluster {{if .date}}expired on {{.date}}{{else}}has expired, or a clock is wrong{{end}}.`,
	Said:     "a certificate of the cluster had expired",
	Details:  []string{`A server that logs "Unable to authenticate the request" has refused a client's: a node's, or one in a kubeconfig.`},
	Fixes:    renewCertificates,
}

var expiring = rule.Rule{
	Reason:   "expiring",
	Signs:    []evidence.Sign{certificateListed},
	Require:  []string{"soon"},
	Passed:   []rule.Ending{rule.RanOn(time.Minute, facts.Started)},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "certificates of {{nodes}} expire on {{.soon}}.",
	Said:     "certificates of {{nodes}} were about to expire",
	Fixes:    renewCertificates,
}

var kubeletLacksName = rule.Rule{
	Reason:   "kubelet-name",
	Signs:    []evidence.Sign{lacksName},
	Require:  []string{"kubelet"},
	Passed:   certificateFixed,
	Severity: detector.Error,
	Says:     `the certificate of the kubelet at {{or .name "its address"}} lacks that address, so logs, exec or metrics fail.`,
	Said:     `the certificate of the kubelet at {{or .name "its address"}} lacked that address`,
	Amend:    explainKubeletAddress,
	Fixes: []rule.Fix{{
		If: rule.IfRancher,
		Summary: "Find the address that the machine has now, and that the other nodes can reach. " +
			"Set node-ip on that node to it, and restart the node's service, which renews the certificate and the Node. " +
			distro.DualStackNodeIP,
		Commands: compareAddresses,
		Caution: "Do not copy the address from the error or the Node: it may be a local bridge's, or one that the machine no longer has. " +
			"A server with embedded etcd must keep the address of its etcd member, or it does not start.",
	}, {
		If: rule.IfKubeadm,
		Summary: "If the Node's address is wrong, correct the kubelet's --node-ip first. " +
			"Then set serverTLSBootstrap: true in {{distro.Config}} on that node, restart its kubelet, and approve its request. " +
			distro.DualStackNodeIP,
		Commands: slices.Concat(compareAddresses, []rule.Command{rule.Run("kubectl get csr"), rule.Run("kubectl certificate approve CSR")}),
	}},
}

// compareAddresses does not use OnNodes, because the message is logged by the kubelet's client, which may be on another node.
var compareAddresses = []rule.Command{rule.Run("kubectl get nodes -o wide"), rule.Run("ip -brief addr  # on that kubelet's machine")}

// explainKubeletAddress says what is known about which of the two addresses is the wrong one.
func explainKubeletAddress(m rule.Match, found *detector.Finding) {
	const dockerBridge = "172.17.0.1"
	msg := m.Messages[0]
	if msg.Has("name") && msg.Has("certified") {
		found.Details = append(found.Details, fmt.Sprintf("The certificate at %s is for %s. "+
			"The node's address has changed, or the node has several, or another machine answers there.",
			msg.Fields["name"], msg.Fields["certified"]))
	}
	if slices.Contains(m.Messages.Values("name"), dockerBridge) {
		found.Details = append(found.Details,
			dockerBridge+" is the default address of Docker's bridge, so the Node's address is probably wrong.")
	}
}

var serverLacksName = rule.Rule{
	Reason:   "server-name",
	Signs:    []evidence.Sign{lacksName},
	Require:  []string{"cluster"},
	Passed:   orAfter(certificateFixed, admitted),
	Severity: detector.Error,
	Says:     `the server's certificate is not valid for {{or .name "the name that the client uses"}}.`,
	Said:     `the server's certificate was not valid for {{or .name "the name that the client used"}}`,
	Details: []string{
		`{{if eq .name "127.0.0.1"}}Every server's own certificate is valid for 127.0.0.1, so a proxy or a load balancer is answering. ` +
			`It must pass TCP through.{{end}}`,
	},
	Fixes: []rule.Fix{{
		If:       rule.IfRancher,
		Summary:  "Add the name under tls-san: on every server, and restart them. Or use a name that is in the certificate.",
		Commands: []rule.Command{rule.EditServerConfigs, rule.RestartServers},
	}, {
		If:      rule.IfKubeadm,
		Summary: "Add the name to apiServer.certSANs, and issue apiserver.crt again with kubeadm init phase certs apiserver.",
		Caution: "Keep a copy of {{distro.TLSDir}}, and leave ca.crt and ca.key alone.",
	}},
}

var otherAuthority = rule.Rule{
	Reason: "other-authority",
	Signs: []evidence.Sign{{
		ID:      "certificate-untrusted",
		Phrases: []string{"certificate signed by unknown authority"},
		// CNI plugins and Fleet's agent have their own copy of the CA, and other detectors cover those.
		Details: rule.Details(`(?P<cluster>:(?:644[34]|9345|23(?:79|80)|10250)\b|CA cert validation failed|`+
			`Unable to connect to the server)`,
			`(?P<cluster>Unable to authenticate the request|rejected connection)`, `ailed to (?:list|watch) .*(?P<cluster>\.0\.1:443)/api`,
			`(?P<pod>calling webhook|/apis/metrics\.k8s\.io|register agent|Current credential)`),
	}},
	Require:  []string{"cluster"},
	Unless:   []string{"pod"},
	Passed:   orAfter(certificateFixed, admitted, facts.NodeUp),
	Severity: detector.Error,
	Says:     "a certificate in the cluster is not signed by the CA that its client trusts.",
	Said:     "a certificate in the cluster was from another CA",
	Causes: []rule.Cause{{
		Summary: "The cluster was reinstalled, and a kubeconfig, a node or a pod still has the old CA.",
		Command: rule.OnServers("sudo kubectl --kubeconfig {{distro.Kubeconfig}} get nodes"),
	}, {
		Summary: "A proxy or a load balancer answers with its own certificate, or the servers behind it are separate clusters.",
		Command: rule.Run("openssl s_client -connect SERVER:{{distro.JoinPort}} </dev/null | openssl x509 -noout -issuer"),
	}},
}

// expiredFiles finds expired certificates that no client has complained about yet.
func expiredFiles(f *rule.Facts) []detector.Finding {
	if !f.Live() || f.Alarmed(expired.Reason) {
		return nil
	}
	var affected rule.Affected
	for _, host := range f.Hosts {
		for _, file := range host.Certificates {
			if !file.NotAfter.IsZero() && file.NotAfter.Before(f.CollectedAt) {
				affected.Add(host.Node, say.Quote(file.Source, "%s expired on %s", file.Path, file.NotAfter.Format(time.DateOnly)))
			}
		}
	}
	return f.Report(affected, detector.Finding{
		Severity: detector.Warning,
		Message:  fmt.Sprintf("%s %s.", say.Have(affected.Nodes...), say.Count(len(affected.Quotes), "expired certificate")),
		Details:  []string{"Open connections keep working. A file may also be left over from an earlier version, and unused."},
	}, renewCertificates...)
}
