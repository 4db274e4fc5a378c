package nodes

import (
	"fmt"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var serverConfigMismatch = rule.Detector{
	ID:       "server-config-mismatch",
	Summary:  "Servers differ in settings that must agree.",
	Causes:   []detector.ID{"cidr-mismatch"},
	Explains: func(cause, _ detector.Finding) bool { return cause.Reason == "servers-disagree" },
	From:     need.ServerLog,
	Rules:    []rule.Rule{joinRefused, notOnEtcd},
	Checks:   []rule.Check{{Reasons: []detector.Reason{"servers-differ"}, Find: serversDiffer}},
}

var joinRefused = rule.Rule{
	Reason: "join-refused",
	Signs: []evidence.Sign{{
		ID:      "critical-configuration-differs",
		Phrases: []string{"ritical configuration value mismatch", "ritical configuration mismatched"},
		Details: rule.Details(`mismatched: (?P<setting>[\w-]+)`),
	}},
	Passed:   joined,
	Severity: detector.Error,
	Says:     `the server on {{nodes}} cannot join, because it differs from the others in {{or .setting "a setting that must match"}}.`,
	Said:     "the server on {{nodes}} differed from the others in its settings",
	Details:  []string{"ClusterIPRange is cluster-cidr, ServiceIPRange is service-cidr, and ClusterDNS is cluster-dns."},
	Fixes: []rule.Fix{{
		Summary: "Give the joining server the values that the running servers have.",
		Commands: []rule.Command{
			rule.Log("configuration mismatched"),
			rule.Run("kubectl describe nodes -l node-role.kubernetes.io/control-plane | grep -e ^Name: -A3 -e /node-args"),
			rule.EditConfig, rule.RestartServer,
		},
		Caution: "Change the new server, not the running ones: their ranges and backend are in use.",
	}},
}

var notOnEtcd = rule.Rule{
	Reason: "not-on-etcd",
	Signs: []evidence.Sign{{ID: "join-without-etcd", Phrases: []string{
		"cluster data: etcd disabled", "preparing server: etcd disabled", "etcd datastore disabled",
	}, Details: rule.Details(`(?P<joining>preparing server|bootstrap cluster data)`)}},
	Require:  []string{"joining"},
	Passed:   joined,
	Severity: detector.Error,
	Says:     "the server on {{nodes}} cannot join, because the server that it joins does not run embedded etcd.",
	Said:     "the server on {{nodes}} tried to join a server without etcd",
	Fixes: []rule.Fix{{
		Summary: "If the first server uses SQLite, restart it with cluster-init: true. If it uses an external database, " +
			"give the new server the same datastore-endpoint and token, and no server: line.",
		Caution: "Copy {{distro.EtcdDir}} on the first server beforehand. There is no way back from etcd to SQLite.",
	}},
}

// agreed are the settings that must match and that a Node's annotation shows. cidr-mismatch compares the pod range.
var agreed = []struct {
	key   string
	value func(evidence.Setting) string
}{
	{"service-cidr", func(s evidence.Setting) string { return say.List(s.ServiceCIDRs) }},
	{"flannel-backend", func(s evidence.Setting) string { return s.FlannelBackend }},
}

func serversDiffer(f *rule.Facts) []detector.Finding {
	var keys []string
	var affected rule.Affected
	for _, setting := range agreed {
		stated := lists.Filter(f.Settings, func(s evidence.Setting) bool {
			return s.Origin == evidence.FromK3sServer && s.Node != "" && setting.value(s) != ""
		})
		if len(lists.GroupBy(stated, setting.value)) < 2 {
			continue
		}
		keys = append(keys, setting.key)
		for _, s := range stated {
			affected.Add(s.Node, say.Quote(s.Source, "%s has %s %s", s.Node, setting.key, setting.value(s)))
		}
	}
	return f.Report(affected, detector.Finding{
		Severity: detector.Warning,
		Message:  fmt.Sprintf("the servers differ in %s.", say.List(keys)),
		Details:  []string{"Servers are compared only when one joins. An agent takes the values of the first server that answers."},
	}, rule.Fix{
		Summary:  "Give every server the values that the cluster runs on, and restart those that you changed, one at a time.",
		Commands: []rule.Command{rule.EditServerConfigs},
	})
}
