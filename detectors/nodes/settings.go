package nodes

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var configInvalid = rule.Detector{
	ID:        "config-invalid",
	Summary:   "k3s, RKE2, the kubelet or CoreDNS refuses a flag, a value or a combination of settings.",
	Scenarios: []string{"server-flag-on-agent"},
	From:      need.NodeLog,
	Rules:     []rule.Rule{unknownFlag, mixedFamilies, badValue, notYAML, cisUserMissing, badCorefile},
	Checks:    []rule.Check{{Reasons: []detector.Reason{"server-flag-on-agent"}, Find: serverFlagsOnAgents}},
}

// configAccepted ends a fault that stops each start at once.
var configAccepted = orAfter(startsNow, admitted, facts.NodeUp)

// ofProgram sets the field "program" for a line of the journal.
const ofProgram = ` (?P<program>[\w.-]+)\[\d+\]: `

// isFromNodeProgram filters messages that any Go program can print. Without a journal's header, the field "fatal" must be set.
func isFromNodeProgram(_ *rule.Facts, msg message.Message) bool {
	if program := msg.Fields["program"]; program != "" {
		return program == "k3s" || program == "rke2" || program == "kubelet"
	}
	return msg.Has("fatal") && msg.Writer.Name == "" && msg.Object.Name == ""
}

func correctSetting(summary string) []rule.Fix {
	return []rule.Fix{{
		Summary: summary + " It can be in the unit, in its environment file, or in {{distro.Config}} and its drop-ins.",
		Commands: []rule.Command{
			rule.OnNodes("{{if distro.AgentUnit}}systemctl cat '{{if distro.IsRancher}}{{distro.Program}}{{else}}kubelet{{end}}*'{{end}}"),
			rule.EditConfig, rule.OnNodes("{{if distro.AgentUnit}}sudo systemctl daemon-reload{{end}}"), rule.Restart,
		},
		Caution: "The installer writes the unit again each time that it runs, so correct its command line too.",
	}}
}

// serverOnlyFlags are the usual ones that `k3s agent` does not have.
var serverOnlyFlags = []string{
	"cluster-cidr", "service-cidr", "cluster-dns", "cluster-domain", "cluster-init", "flannel-backend", "flannel-external-ip", "disable",
	"disable-network-policy", "disable-cloud-controller", "tls-san", "write-kubeconfig", "write-kubeconfig-mode", "datastore-endpoint",
	"advertise-address", "kube-apiserver-arg", "kube-controller-manager-arg", "kube-scheduler-arg", "secrets-encryption",
}

var unknownFlag = rule.Rule{
	Reason: "unknown-flag",
	Signs: []evidence.Sign{{
		ID: "flag-unknown", Phrases: []string{"flag provided but not defined: -", "unknown flag: --", "unrecognized feature gate: "},
		Details: rule.Details(`(?:not defined|unknown flag): --?(?P<flag>[\w.-]+)`, `feature gate: (?P<gate>\w+)`, ofProgram,
			`(?P<fatal>(?:level=fatal msg="|FATA\[\d+\] )(?:Error: )?flag provided|failed to parse kubelet flag)`),
	}},
	When:     isFromNodeProgram,
	Passed:   configAccepted,
	Severity: detector.Error,
	Says: `{{nodes}} does not start, because it is given ` +
		`{{if .gate}}the feature gate {{.gate}}{{else}}--{{or .flag "a flag"}}{{end}}, which it does not know.`,
	Said:  "{{nodes}} was given a flag that it does not know",
	Fixes: correctSetting("Remove the flag, or correct its name. An upgrade may have removed it."),
	Amend: func(m rule.Match, found *detector.Finding) {
		if flag := m.Messages[0].Fields["flag"]; slices.Contains(serverOnlyFlags, flag) {
			found.Details = []string{
				"Only a server has --" + flag + ". The installer sets up an agent whenever K3S_URL is set and no command is given.",
			}
		}
	},
}

var mixedFamilies = rule.Rule{
	Reason: "address-families",
	Signs: []evidence.Sign{{ID: "address-families-differ", Phrases: []string{
		"], must share the same IP version", "must match public address family", "and they are not configured as dual stack",
		"--service-cluster-ip-range must not contain more than two", "--service-cluster-ip-range[1] must be of different IP family",
		"more than max allowed of 2",
	}}},
	Passed:   configAccepted,
	Severity: detector.Error,
	Says: "{{nodes}} does not start, because its pod range, " +
		"service range and node-ip do not each have one entry for each address family.",
	Said:    "{{nodes}} had ranges and addresses of different families",
	Details: []string{"A range that is in both the unit and the config file counts twice."},
	Fixes:   correctSetting("Give cluster-cidr, service-cidr and node-ip the same families, in the same order, and give each only once."),
}

var badValue = rule.Rule{
	Reason: "bad-value",
	Signs: []evidence.Sign{{
		ID: "setting-invalid",
		Phrases: []string{
			"invalid cluster-cidr ", "invalid service-cidr ", "invalid cluster-dns address", "invalid node-ip", "invalid node-external-ip",
			"invalid flag use;", "invalid port range ", "invalid tls-min-version", "invalid value provided for --profile", `" for flag -`,
		},
		Details: rule.Details(`invalid (?P<key>cluster-\w+|service-cidr|node-[\w-]*ip|tls-min-version)`, `for (?:flag )?--?(?P<key>[\w-]+)`,
			ofProgram, `(?P<fatal>level=fatal|FATA\[)`),
	}},
	When:     isFromNodeProgram,
	Passed:   configAccepted,
	Severity: detector.Error,
	Says:     `{{nodes}} does not start, because it refuses {{with .key}}the value of {{.}}{{else}}a setting{{end}}.`,
	Said:     "{{nodes}} refused a setting",
	Fixes:    correctSetting("Correct the setting in the error message."),
}

var notYAML = rule.Rule{
	Reason: "not-yaml",
	Signs: []evidence.Sign{{
		ID: "config-not-yaml", Phrases: []string{"yaml: line ", "yaml: unmarshal errors"},
		// k3s also reads manifests, and goes on when one of those does not parse.
		Details: rule.Details(ofProgram, `(?P<fatal>(?:level=fatal msg="|FATA\[\d+\] )(?:Error: )?yaml: )`, `yaml: line (?P<line>\d+)`),
	}},
	Require:  []string{"fatal"},
	When:     isFromNodeProgram,
	Passed:   configAccepted,
	Severity: detector.Error,
	Says:     "{{nodes}} does not start, because a config file is not valid YAML{{with .line}}, at line {{.}}{{end}}.",
	Said:     "a config file on {{nodes}} was not valid YAML",
	Fixes: []rule.Fix{{
		Summary:  "Correct {{distro.Config}}, one of its drop-ins, or {{distro.Registries}}. YAML allows no tabs.",
		Commands: []rule.Command{rule.EditConfig, rule.Restart},
	}},
}

var cisUserMissing = rule.Rule{
	Reason: "cis-user",
	Signs: []evidence.Sign{{
		ID: "cis-user-missing", Phrases: []string{
			"missing required user", "missing required: user", "missing required: group", "missing required group",
		},
		Details: rule.Details(`missing required.{0,40} (?P<user>etcd)\b`),
	}},
	Require:  []string{"user"},
	Passed:   configAccepted,
	Severity: detector.Error,
	Says:     "RKE2 on {{nodes}} does not start, because its CIS profile needs a user and a group named etcd.",
	Said:     "{{nodes}} lacked the user etcd",
	Fixes: []rule.Fix{{
		Summary: "Add the user and the group on every server.",
		Commands: []rule.Command{
			rule.OnNodes(`sudo useradd -r -c 'etcd user' -s /sbin/nologin -M -U etcd`), rule.OnNodes("sudo systemctl restart rke2-server"),
		},
	}},
}

var badCorefile = rule.Rule{
	Reason: "corefile",
	From:   need.CoreDNSLog,
	Signs: []evidence.Sign{{
		ID: "corefile-invalid", Phrases: []string{" - Error during parsing: ", " - Syntax error: ", "Corefile changed but reload failed"},
		Details: rule.Details(`(?P<place>(?:Corefile|coredns/custom/[\w.-]+):\d+)`, `(?P<reload>reload failed|Restart failed)`),
	}},
	When: rule.HasAny("place", "reload"),
	Passed: []rule.Ending{
		rule.WriterRecovered, rule.After(evidence.Sign{ID: "corefile-loaded", Phrases: []string{"plugin/reload: Running configuration"}}),
	},
	LoggedOnce: true,
	Severity:   detector.Error,
	Says: `CoreDNS cannot read its Corefile{{with .place}}, at {{.}}{{end}}` +
		`{{if .reload}}. It keeps the old one until it restarts{{else}}, and exits{{end}}.`,
	Said:    "CoreDNS could not read its Corefile",
	Effects: []detector.ID{"dns-failing"},
	Fixes: []rule.Fix{{
		Summary: "Correct the Corefile, or the file in coredns-custom. Do not restart a CoreDNS pod before that.",
		Commands: []rule.Command{
			rule.Run("kubectl -n kube-system get configmap {{distro.CoreDNS}} coredns-custom --ignore-not-found -o yaml"),
		},
	}},
}

// serverFlagsOnAgents reads the units. In config.yaml such a key is only skipped.
func serverFlagsOnAgents(f *rule.Facts) []detector.Finding {
	found := detector.Finding{Severity: detector.Warning}
	var affected rule.Affected
	var flags []string
	for _, host := range f.Hosts {
		for _, unit := range host.Units {
			for _, arg := range unit.Args {
				if unit.Name != k3s.AgentUnit || !slices.Contains(serverOnlyFlags, arg.Name) || f.Reported(host.Node) {
					continue
				}
				flags = append(flags, "--"+arg.Name)
				affected.Add(host.Node, say.Quote(arg.Source, "%s.service has --%s", unit.Name, arg.Name))
				if node := f.Node(host.Node); node == nil || node.Readiness != evidence.Ready {
					found.Severity = detector.Error
				}
			}
		}
	}
	found.Message = fmt.Sprintf("the agent's unit on %s has %s, which only a server knows, so the agent cannot start.",
		say.Nodes(affected.Nodes...), say.List(say.Names(flags)))
	return f.Report(affected, found, rule.Fix{
		Summary: "Remove the flag from the unit. If the node should be a server, run the installer again with the command `server`.",
		Commands: []rule.Command{
			rule.OnNodes("sudo systemctl edit --full " + k3s.AgentUnit), rule.OnNodes("sudo systemctl restart " + k3s.AgentUnit),
		},
		Caution:     "`systemctl cat k3s-agent` shows whether the flag is in a drop-in. Then correct that file instead.",
		RehearsedBy: "server-flag-on-agent/remove-flag",
	})
}
