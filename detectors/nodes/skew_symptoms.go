package nodes

import (
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const unknownResource = `(?P<unknown>the server could not find the requested resource|caused by: the server could not)`

var (
	// With "not found" or "forbidden" as its cause, this is a node that is not registered.
	csiNodeFailed = evidence.Sign{
		ID:      "csinode-failed",
		Phrases: []string{"ailed to initialize CSINode", "error updating CSINode annotation"},
		Details: rule.Details(unknownResource),
	}
	apiUnknown = evidence.Sign{ID: "node-api-unknown", Phrases: []string{
		"CSIDriver: the server could not find", "CSINode: the server could not find", "RuntimeClass: the server could not find",
	}}
	informersStarted = evidence.Sign{
		ID: "kubelet-or-scheduler-started", Phrases: []string{"Started kubelet", "Starting Kubernetes Scheduler"},
	}
	// A kubelet does not turn Ready until it has its CSINode.
	becameReady = evidence.Sign{ID: "node-became-ready", Phrases: []string{"as it just became ready"}}
	// Any kubelet can log this just after it starts, so it only confirms other evidence.
	servicesUnread = evidence.Sign{ID: "services-unread", Phrases: []string{"services have not yet been read at least once"}}
)

var needVersions = need.Any(need.OfNodes("the versions of the server and the nodes", func(ev *evidence.Evidence) bool {
	return readVersions(rule.NewFacts(ev)).comparable()
}), need.NodeLog)

// Informers list at once, so a symptom shows again within seconds of a start.
var restartedCleanly = rule.RanOn(5*time.Second, informersStarted)

var csiNodeMissing = rule.Rule{
	Reason: "csinode-missing", Signs: []evidence.Sign{csiNodeFailed}, Require: []string{"unknown"},
	Now:      func(f *rule.Facts, _ message.Message) rule.State { return rule.GoneIf(csiNodeLack(f) == rule.Gone) },
	Passed:   []rule.Ending{restartedCleanly, rule.NodeReady, rule.After(becameReady)},
	Severity: detector.Error,
	Says:     "the API server does not serve CSINode (storage.k8s.io/v1), without which the kubelet of {{nodes}} cannot start.",
	Said:     "the kubelet of {{nodes}} could not create its CSINode",
	Details:  []string{csiMigrationGone},
	Amend:    adviseOnCSINode,
}

// skewRules are the other messages that only a skew gives. The first that lasts is reported.
var skewRules = []rule.Rule{
	skewRule("selector-unknown", detector.Error,
		"{{nodes}} is 1.31 or later, and the API server is older: it refuses the node's query for Services, so pods there cannot start.",
		evidence.Sign{ID: "clusterip-selector-unknown", Phrases: []string{
			`"spec.clusterIP" is not a known field selector`, "field label not supported: spec.clusterIP",
		}}),
	skewRule("server-older", detector.Error, "k3s on {{nodes}} refuses to run, because its server is older.",
		evidence.Sign{ID: "down-level-server", Phrases: []string{"down-level server", "unknown flannel backend ''"}}),
	skewRule("kubelet-config-missing", detector.Error,
		"{{nodes}} cannot join: it asks for the kubelet configuration of its own minor version, "+
			"which a cluster of another version does not have.",
		evidence.Sign{
			ID: "kubelet-config-missing", Phrases: []string{`configmaps "kubelet-config-1.`},
			Details: rule.Details(`"kubelet-config-(?P<wanted>1\.\d+)" (?:is forbidden|not found)`),
		}, "wanted"),
	skewRule("kubeadm-refuses", detector.Error,
		"kubeadm on {{nodes}} refuses to continue, because the control plane is older than the node.",
		evidence.Sign{ID: "kubeadm-refuses-skew", Phrases: []string{
			"only supports deploying clusters with the control plane version", "kubelet version is higher than the control plane version",
		}}),
	skewRule("kubelet-config-forbidden", detector.Warning,
		"{{nodes}} cannot join: it asks for the kubelet-config of 1.24 and later, so the cluster is probably older.",
		evidence.Sign{ID: "unversioned-kubelet-config-missing", Phrases: []string{
			`configmaps "kubelet-config" is forbidden: User "system:bootstrap:`,
		}}),
	unknownAPI(),
	nodePortsMissing(),
}

func skewRule(reason detector.Reason, severity detector.Severity, says string, sign evidence.Sign, require ...string) rule.Rule {
	return rule.Rule{
		Reason: reason, Signs: []evidence.Sign{sign}, Require: require, Now: stillSkewed,
		Passed:   []rule.Ending{restartedCleanly},
		Severity: severity, Says: says, Said: "{{nodes}} was newer than its server", Fallback: true,
		Details: []string{"A node must never be newer than the API server. To see the versions, run: " + compareCommand},
		Amend: func(m rule.Match, found *detector.Finding) {
			found.Fixes = []detector.Fix{matchVersions(m.Facts, m.Nodes, "")}
			for _, seen := range m.Facts.Versions {
				// A kubelet's version may be any node's.
				if seen.Component != evidence.Kubelet {
					found.Evidence = append(found.Evidence, say.Quote(seen.Source, "%s is %s", seen.Component, seen.Version))
				}
			}
		},
	}
}

func unknownAPI() rule.Rule {
	r := skewRule("api-unknown", detector.Warning,
		"{{nodes}} asks for a built-in API that the server does not have, so their versions probably differ.", apiUnknown)
	r.Passed, r.Said = []rule.Ending{rule.RanOn(2*time.Second, informersStarted)}, ""
	// A server's scheduler logs this too, and a running cluster shows its versions and APIs itself.
	r.When = func(f *rule.Facts, _ message.Message) bool { return !f.Live() || !versionsOf(f).comparable() }
	return r
}

// nodePortsMissing is for an agent that passes on to iptables a setting that its server did not send.
func nodePortsMissing() rule.Rule {
	r := skewRule("node-ports-missing", detector.Error,
		"k3s on {{nodes}} got no node port range from its server, so its network policy controller fails. "+
			"The server is older than the agent.",
		evidence.Sign{
			ID: "node-ports-empty", Phrases: []string{"invalid port/service `' specified"},
			Details: rule.Details(`(?P<policies>KUBE-ROUTER-INPUT|network_policy_controller\.go)`),
		}, "policies")
	// An older patch release is enough, so equal minor versions do not end the fault.
	r.Now, r.Passed = nil, startsNow
	return r
}

// stillSkewed uses versions only from a running cluster, since only those are known to be newer than the messages.
func stillSkewed(f *rule.Facts, msg message.Message) rule.State {
	v, node := versionsOf(f), f.Node(msg.Node)
	left := node != nil && node.Readiness == evidence.Unreachable
	matches := func(kubelet program) bool { return kubelet.node == msg.Node && kubelet.minor <= v.server.minor }
	isInStep := v.comparable() && slices.ContainsFunc(v.kubelets, matches)
	return rule.GoneIf(f.Live() && (left || isInStep))
}
