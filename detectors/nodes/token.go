package nodes

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var tokenMismatch = rule.Detector{
	ID:        "token-mismatch",
	Summary:   "A node's join token is not this cluster's.",
	Scenarios: []string{"token-of-another-cluster"},
	From:      need.NodeLog,
	Rules:     []rule.Rule{otherCluster, tokenRefused, otherDatastoreKey, malformedToken, refusesANode},
	Checks:    []rule.Check{{Reasons: []detector.Reason{"other-cluster"}, From: needServerCA, Find: tokensOfOtherClusters}},
}

var useServersToken = []rule.Fix{{
	If:      rule.IfRancher,
	Summary: "Copy the whole token from a server into token: on the node, and restart it.",
	Commands: []rule.Command{
		rule.Run("sudo cat {{distro.TokenFile}}  # on a server that works"), showSettings, rule.EditConfig, rule.Restart,
	},
	Caution: "A flag in the unit overrides the file, and a drop-in overrides config.yaml. " +
		"A server needs the servers' token, not an agent token.",
}, {
	If:       rule.IfKubeadm,
	Summary:  "Make a new join command, with a fresh token and this cluster's CA hash. A token lasts 24 hours.",
	Commands: []rule.Command{rule.Run("sudo kubeadm token create --print-join-command  # on a control-plane node")},
}}

var otherCluster = rule.Rule{
	Reason: "other-cluster",
	Signs: []evidence.Sign{{ID: "token-hash-differs", Phrases: []string{
		"token CA hash does not match", "token does not match server", "token does not match the server",
		"found in cluster-info ConfigMap is invalid", "found in cluster-info configmap is invalid",
	}}},
	Passed:   joined,
	Severity: detector.Error,
	Says:     "the token of {{nodes}} holds the hash of another cluster's CA, so the node will not trust its server.",
	Said:     "{{nodes}} had the token of another cluster",
	Details:  []string{"The server was reinstalled, its CA was replaced, or the URL leads to servers that each created their own cluster."},
	Fixes:    useServersToken,
}

var tokenRefused = rule.Rule{
	Reason: "refused",
	Signs: []evidence.Sign{{ID: "token-refused", Phrases: []string{
		"/apis: 401 Unauthorized", "/v1-k3s/config: 401", "/v1-rke2/config: 401", "/server-bootstrap: 401",
		"configuration from server: not authorized", "server configuration: not authorized", "cluster data: not authorized",
		"preparing server: not authorized",
		"could not find a JWS signature in the cluster-info ConfigMap", "is invalid for this cluster or it has expired",
	}}},
	Context: []evidence.Sign{outOfDate},
	// A node that has joined also sends its certificate, and gets the same answer when that has expired.
	When:     func(f *rule.Facts, msg message.Message) bool { return !logs.Beside(f, msg, outOfDate) },
	Passed:   joined,
	Severity: detector.Error,
	Says:     "the server refuses the token of {{nodes}}.",
	Said:     "the server refused the token of {{nodes}}",
	Details: []string{
		"{{if distro.IsK3s}}An old server on SQLite gives a second server this answer too, even with the right token.{{end}}",
	},
	Fixes: useServersToken,
}

var otherDatastoreKey = rule.Rule{
	Reason:   "datastore-key",
	Signs:    []evidence.Sign{{ID: "token-not-datastores", Phrases: []string{"encrypted with different token"}}},
	Passed:   joined,
	Severity: detector.Error,
	Says: "the datastore was created with a different token from the one that {{nodes}} has now, " +
		"so the server cannot read the cluster's keys and exits.",
	Said: "{{nodes}} had a token that did not match its datastore",
	Fixes: []rule.Fix{{
		Summary: "Set token: to the one that the cluster was created with, or that was in use when the snapshot was taken.",
		Commands: []rule.Command{
			rule.Run("sudo cat {{distro.TokenFile}}  # on the first server, or from its backup"), rule.EditConfig, rule.RestartServer,
		},
		Caution: "Do not delete the datastore's bootstrap key or {{distro.TLSDir}}: the cluster's CAs would be lost.",
	}},
}

var malformedToken = rule.Rule{
	Reason: "malformed",
	Signs: []evidence.Sign{{ID: "token-malformed", Phrases: []string{
		"failed to normalize token", "failed to normalize server token", "invalid token CA hash length",
		"_TOKEN is required to join a cluster", `msg="--token is required`, "] --token is required", "Error: --token is required",
		"preparing server: invalid token format", `msg="invalid token format`, "preparing server: token must not be empty",
	}}},
	Passed:   joined,
	Severity: detector.Error,
	Says:     "the token of {{nodes}} is missing, incomplete or of the wrong kind.",
	Said:     "{{nodes}} had no usable token",
	Details:  []string{"On a single server, {{distro.TokenFile}} can be left empty by a full disk or a power cut."},
	Fixes: []rule.Fix{useServersToken[0], {
		If: rule.IfRancher,
		Summary: "If a single server's token file is empty, set token: to its old value. That is also the first field of " +
			"the server line in {{distro.DataDir}}/server/cred/passwd.",
		Commands: []rule.Command{rule.OnNodes("sudo wc -c {{distro.TokenFile}}")},
	}},
}

var refusesANode = rule.Rule{
	Reason: "client-refused",
	Signs: []evidence.Sign{{
		ID:      "token-of-client-refused",
		Phrases: []string{"invalid username/password combination"},
		Details: rule.Details(`authenticate request from ` + logs.Host + `:\d`),
	}},
	Require:  []string{"address"},
	Passed:   []rule.Ending{logs.StoppedFor(retried)},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "the server on {{nodes}} refuses the token of the machine at {{.address}}.",
	Said:     "the server on {{nodes}} refused the token of the machine at {{.address}}",
	Fixes: []rule.Fix{{
		Summary:  "Give that machine this cluster's token, or stop it if it is left over from another cluster.",
		Commands: []rule.Command{rule.OnNodes("sudo cat {{distro.TokenFile}}")},
	}},
}

var needServerCA = detector.Need{{
	Name:    "a server's CA, if an agent's token has a CA hash",
	Command: detector.ReadHosts,
	Applies: func(ev *evidence.Evidence) bool {
		hasHash := func(token evidence.HostValue) bool { return token.CAHash != "" }
		return slices.ContainsFunc(ev.Hosts, func(host evidence.Host) bool { return slices.ContainsFunc(agentTokens(&host), hasHash) })
	},
	Read: func(ev *evidence.Evidence) (bool, []string) { return len(serverCAs(rule.NewFacts(ev))) > 0, nil },
}}

// tokensOfOtherClusters compares the CA hash in each agent's token with the servers' CA, as the agent does at every start.
// Passwords are not compared: they never leave a node, and an agent that has joined logs in with its certificate.
func tokensOfOtherClusters(f *rule.Facts) []detector.Finding {
	authorities := serverCAs(f)
	if len(authorities) == 0 {
		return nil
	}
	mayBeRight := func(token evidence.HostValue) bool {
		return token.CAHash == "" || slices.ContainsFunc(authorities, func(ca evidence.HostValue) bool { return ca.CAHash == token.CAHash })
	}
	severity := detector.Warning
	var affected rule.Affected
	for i := range f.Hosts {
		host := &f.Hosts[i]
		tokens := agentTokens(host)
		if len(tokens) == 0 || slices.ContainsFunc(tokens, mayBeRight) || f.Reported(host.Node) {
			continue
		}
		affected.Add(host.Node, say.Quote(tokens[0].Source, "%s expects a CA whose hash begins with %s", host.Node, tokens[0].CAHash))
		if node := f.Node(host.Node); node != nil && node.Readiness != evidence.Ready {
			severity = detector.Error
		}
	}
	if len(affected.Nodes) == 0 {
		return nil
	}
	ca := authorities[0]
	affected.Quotes = slices.Insert(affected.Quotes, 1, say.Quote(ca.Source, "the hash of the server's CA begins with %s", ca.CAHash))
	return f.Report(affected, detector.Finding{
		Severity: severity,
		Message:  f.On(affected.Nodes...).Say(otherCluster.Says),
		Details:  append([]string{"A running agent keeps working until it restarts."}, otherCluster.Details...),
	}, useServersToken...)
}

// serverCAs returns the CA of each server. An agent's copy is left out, because it can be from an earlier cluster.
func serverCAs(f *rule.Facts) []evidence.HostValue {
	var authorities []evidence.HostValue
	for i := range f.Hosts {
		host := &f.Hosts[i]
		isServer := findUnit(host, k3s.ServerUnit, "rke2-server") != nil
		if len(f.Nodes) > 0 {
			node := f.Node(host.Node)
			isServer = node != nil && node.Server
		}
		if isServer && !hasSetting(host, "data-dir") {
			authorities = append(authorities, host.ServerCAs...)
		}
	}
	return authorities
}

// agentTokens returns the tokens that the host's agent may be using, or none if the captures do not show that.
// A token file overrides a flag, a flag overrides the config files, and those override the environment.
func agentTokens(host *evidence.Host) []evidence.HostValue {
	unit := findUnit(host, k3s.AgentUnit, "rke2-agent")
	if unit == nil || !slices.Contains(host.Captured, evidence.CaptureConfig) || hasSetting(host, "token-file", "config", "config-file") {
		return nil
	}
	// With both k3s and RKE2 installed, a setting may be from the config file of either.
	if findUnit(host, k3s.AgentUnit, k3s.ServerUnit) != nil && findUnit(host, "rke2-agent", "rke2-server") != nil {
		return nil
	}
	if given := withKey(slices.Concat(host.Config, unit.Args), "token"); len(given) > 0 {
		return given[len(given)-1:]
	}
	// The capture does not show which of several variables systemd uses.
	return withKey(unit.Env, "token")
}

func findUnit(host *evidence.Host, names ...string) *evidence.Unit {
	if at := slices.IndexFunc(host.Units, func(unit evidence.Unit) bool { return slices.Contains(names, unit.Name) }); at >= 0 {
		return &host.Units[at]
	}
	return nil
}

// hasSetting reports whether a config file, a flag or a variable sets one of the keys.
func hasSetting(host *evidence.Host, keys ...string) bool {
	settings := host.Config
	for _, unit := range host.Units {
		settings = slices.Concat(settings, unit.Args, unit.Env)
	}
	return len(withKey(settings, keys...)) > 0
}

// variableToKey turns K3S_TOKEN_FILE into TOKEN-FILE.
var variableToKey = strings.NewReplacer("K3S_", "", "RKE2_", "", "_", "-")

func withKey(settings []evidence.HostValue, keys ...string) []evidence.HostValue {
	return lists.Filter(settings, func(setting evidence.HostValue) bool {
		return slices.Contains(keys, strings.ToLower(variableToKey.Replace(setting.Name)))
	})
}
