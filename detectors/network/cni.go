package network

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var cni = rule.Detector{
	ID: cniConfigBroken,
	Summary: "A node's CNI plugins or their configuration are missing, incompatible or left over, " +
		"so pods get no network or the wrong one.",
	Scenarios: []string{"cni-config-broken"},
	Rules:     []rule.Rule{pluginMissing, pluginUnusable, versionIncompatible, configInvalid, credentialsRefused, daemonAbsent, noConfig},
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"rival-config"}, From: cniConfigs, Context: facts.PluginSigns, Find: onEachHost(rivalConfig),
	}},
}

var (
	cniConfigs = need.OnHosts("the CNI configuration", func(h *evidence.Host) bool { return len(h.CNIConfigs) > 0 })

	listConfigs = rule.OnNodes("sudo ls -l {{distro.CNIConfDir}}")
	listPlugins = rule.OnNodes("sudo ls -lL {{distro.CNIBinDir}}/")

	removeLeftover = rule.Fix{
		Summary:  "If the file is left over from another plugin, move it away. The runtime uses the first in its folder, by name.",
		Commands: []rule.Command{listConfigs, rule.OnNodes("sudo mv {{distro.CNIConfDir}}/FILE /root/")},
		Caution:  "Pods that were started with that file keep its network until they are deleted.",
	}
)

// sandboxRule fills in what the failures to set up a pod's network have in common.
func sandboxRule(r rule.Rule) rule.Rule {
	r.From, r.Severity = need.NodeLogOrEvents, detector.Error
	r.Signs[0].Details = append(r.Signs[0].Details, rule.Details(sandbox.PodDetail)...)
	// The sweep's own pods are gone by the time that their events are read.
	r.Now = func(f *rule.Facts, msg message.Message) rule.State {
		tried := triedByNode(f)[msg.Node].Of(evidence.SweepNewWorkload)
		if tried.AnyFailed() && f.CollectedAt.Sub(msg.Last) <= settling {
			return rule.Holds
		}
		return rule.GoneIf(tried.AllPassed())
	}
	r.Passed = []rule.Ending{rule.PodStarted, rule.OnlyAtBoot}
	return r
}

var pluginMissing = sandboxRule(rule.Rule{
	Reason: "plugin-missing",
	Signs: []evidence.Sign{{
		ID: "cni-plugin-missing", Phrases: []string{`failed to find plugin "`},
		Details: rule.Details(`find plugin "(?P<plugin>[\w.-]+)"`, `in path \[(?P<folder>[^\]]+)\]`,
			`(?P<foreign>libexec/cni|podman|nerdctl)`, `(?P<sandbox>network for sandbox)`),
	}},
	When: func(_ *rule.Facts, msg message.Message) bool {
		return !msg.Has("foreign") || msg.Has("sandbox")
	},
	Says: `the CNI plugin {{or .plugin "that is configured"}} is not in {{or .folder "its folder"}} on {{nodes}}, so {{blocked}}.`,
	Said: "a CNI plugin was missing on {{nodes}}",
	Fixes: []rule.Fix{{
		Summary: "Put the plugin in that folder. The standard ones come with the CNI plugins' release, and the others with their own " +
			"DaemonSet, which must be told the folder that this runtime reads.",
		Commands: []rule.Command{listPlugins},
	}, removeLeftover},
})

var pluginUnusable = sandboxRule(rule.Rule{
	Reason: "plugin-unusable",
	Signs: []evidence.Sign{{
		ID: "cni-plugin-unusable", Phrases: []string{"netplugin failed", "fork/exec /opt/cni/bin/"},
		Details: rule.Details(
			`(?P<why>exec format error|permission denied|signal: [a-z ]*[a-z]|no such file or directory|GLIBC_[\d.]+' not found)`,
		),
	}},
	Require: []string{"why"},
	// The runtime kills a plugin that takes too long. The fault is then in whatever the plugin waited for.
	When: func(_ *rule.Facts, msg message.Message) bool { return msg.Fields["why"] != "signal: killed" },
	Says: "a CNI plugin cannot run on {{nodes}} ({{.why}}), so {{blocked}}.",
	Said: "a CNI plugin could not run on {{nodes}}",
	Fixes: []rule.Fix{{
		Summary:  "Install plugins that are built for the node's processor, are executable, and are on a file system without noexec.",
		Commands: []rule.Command{listPlugins, rule.OnNodes("uname -m; findmnt -T {{distro.CNIBinDir}}")},
	}},
})

var versionIncompatible = sandboxRule(rule.Rule{
	Reason: "version-incompatible",
	Signs: []evidence.Sign{{
		ID: "cni-version-incompatible",
		Phrases: []string{
			"incompatible CNI versions", "unsupported CNI result version", "does not support config version",
			`invalid version "": the version is empty`,
		},
		Details: rule.Details(`(?:config is|result version|config version) "(?P<version>[\d.]+)"`, `(?P<foreign>podman|nerdctl)`),
	}},
	Unless: []string{"foreign"},
	Says: `a CNI plugin on {{nodes}} does not support {{with .version}}version {{.}}{{else}}the version{{end}} ` +
		`of its configuration, so {{blocked}}.`,
	Said: "a CNI plugin on {{nodes}} did not support its configuration's version",
	Fixes: []rule.Fix{{
		Summary: "Upgrade the plugins, or set cniVersion to a version that they support. " +
			"Change it in the DaemonSet, which rewrites the file.",
		Commands: []rule.Command{rule.OnNodes("sudo grep -r cniVersion {{distro.CNIConfDir}}"), listPlugins},
	}, removeLeftover},
})

var configInvalid = sandboxRule(rule.Rule{
	Reason: "config-invalid",
	Signs: []evidence.Sign{{
		ID: "cni-config-invalid",
		Phrases: []string{
			"failed to load CNI config list file", "failed to load CNI config file", "Error loading CNI config",
			"error parsing configuration list",
			"invalid cni config",
		},
		// A file is empty for a moment while its DaemonSet writes it, and the runtime reads it at every change.
		Details: rule.Details(`file (?P<file>/[\w./-]+\w)`, `(?P<rewritten>fs change event).*unexpected end of JSON`),
	}},
	Unless: []string{"rewritten"},
	Says:   `the runtime on {{nodes}} cannot read {{or .file "its CNI configuration"}}, so {{blocked}}.`,
	Said:   "the runtime on {{nodes}} could not read its CNI configuration",
	Fixes:  []rule.Fix{{Summary: "Correct the file, or move it away if it is not the cluster's.", Commands: []rule.Command{listConfigs}}},
})

var credentialsRefused = sandboxRule(rule.Rule{
	Reason: "credentials-refused",
	Signs: []evidence.Sign{{
		ID: "cni-credentials-refused", Phrases: []string{"error getting ClusterInformation", "Multus: "},
		Details: rule.Details(`(?P<refused>Unauthorized|is unauthorized|provide credentials|signed by unknown authority)`),
	}},
	Require: []string{"refused"},
	Says:    "the API refuses the credentials of the CNI plugin on {{nodes}}, so {{blocked}}.",
	Said:    "the API refused the credentials of the CNI plugin on {{nodes}}",
	Details: []string{
		"The plugin's pod copies a token to the host when it starts. Some releases never renew it, and a wrong clock makes it invalid too.",
	},
	Fixes: []rule.Fix{{
		Summary: "Restart the plugin's pod on the node, which writes a new token, and upgrade it so that this does not happen again.",
		Commands: []rule.Command{
			rule.Run("kubectl get pods -A -o wide --field-selector spec.nodeName={{node}} | grep -E 'canal|calico-node|multus'"),
			rule.Run("kubectl -n NAMESPACE delete pod POD"),
		},
	}, removeLeftover},
})

var daemonAbsent = sandboxRule(rule.Rule{
	Reason: "daemon-absent",
	Signs: []evidence.Sign{{
		ID: "cni-daemon-absent",
		Phrases: []string{
			"stat /var/lib/calico/nodename", "unable to connect to Cilium", "CmdAdd (shim): failed to send CNI request",
			"multus.kubeconfig: no such file",
			"calico-kubeconfig: no such file", "127.0.0.1:6784: connect: connection refused",
			"127.0.0.1:6784: getsockopt: connection refused",
		},
		Details: rule.Details(`(?i)(?P<plugin>calico|cilium|multus|weave)`),
	}},
	Says: `the CNI configuration on {{nodes}} calls {{or .plugin "a plugin"}}, whose daemon does not run there, so {{blocked}}.`,
	// It has no Said, because pods that start before the daemon fail in this way at every boot.
	Fixes: []rule.Fix{removeLeftover, {
		Summary:  "If it is the cluster's plugin, find out why its pod does not run.",
		Commands: []rule.Command{rule.Run("kubectl get pods -A -o wide --field-selector spec.nodeName={{node}}")},
	}},
})

// pluginFailed lists other faults that stop a plugin before it writes its configuration.
var pluginFailed = evidence.Sign{ID: "network-plugin-failed", Phrases: []string{
	"flannel exited", "pod cidr not assigned", "Error registering network", "Failed to create SubnetManager",
	"Failed to find any valid interface",
	"Failed to check br_netfilter", "failed to get sandbox image", "ImagePullBackOff", "cannot read all nodes",
}}

var noConfig = rule.Rule{
	Reason: "no-config",
	From:   need.NodeLogOrEvents,
	Signs: []evidence.Sign{{ID: "cni-config-absent", Phrases: []string{
		"cni plugin not initialized", "cni config uninitialized", "o networks found in", "No CNI configuration file in",
	}, Details: rule.Details(`(?P<starting>during init)`)}},
	Context: []evidence.Sign{pluginFailed, facts.Started},
	When: func(f *rule.Facts, msg message.Message) bool {
		isNew := f.Live() && f.Node(msg.Node) != nil && f.CollectedAt.Sub(f.Node(msg.Node).ReadinessSince) < settling
		pickedOut := !msg.Has("starting") && logs.Share(f, msg) >= logs.Most && !logs.AtStart(f, msg)
		isOldStatus := msg.Status && !isNew
		lasts := isOldStatus || msg.Span() >= settling || pickedOut
		return lasts && !f.Seen(pluginFailed)
	},
	Now: func(f *rule.Facts, msg message.Message) rule.State {
		node := f.Node(msg.Node)
		return rule.GoneIf(node != nil && node.Readiness == evidence.Ready)
	},
	Passed:   []rule.Ending{rule.SilentFor(time.Minute), rule.EndsWhen(startedSince)},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "the runtime on {{nodes}} finds no CNI configuration, so the node stays NotReady.",
	Causes: []rule.Cause{
		{Summary: "No network plugin is installed, or its pod on the node does not run.", Command: rule.Run("kubectl get pods -A -o wide")},
		{
			Summary: "The plugin writes to a folder that the runtime does not read.",
			Command: rule.OnNodes("sudo {{distro.Crictl}} info | grep -i confdir"),
		},
		{Summary: "The file is there, and the runtime needs a restart to see it.", Command: listConfigs},
	},
}

func startedSince(f *rule.Facts, msg message.Message) bool {
	return msg.Event != nil && slices.ContainsFunc(f.Events, func(e evidence.Event) bool {
		younger := e.LastAge != nil && msg.Event.LastAge != nil && *e.LastAge < *msg.Event.LastAge
		isLater := younger || e.Last.After(msg.Last)
		return e.Reason == "Started" && e.Object == msg.Object && isLater
	})
}

// configInUse returns the file that the runtime uses, which is the first by name, or nil.
func configInUse(f *rule.Facts, host *evidence.Host) (first *evidence.CNIConfig) {
	for _, config := range host.CNIConfigs {
		isRead := path.Dir(config.Path) == f.Distro().CNIConfDir && isOneOf(path.Ext(config.Path), ".conf", ".conflist", ".json")
		if isRead && (first == nil || config.Path < first.Path) {
			first = &config
		}
	}
	return first
}

// callsMultus reports whether a file uses Multus, which calls the plugins of another file.
func callsMultus(config *evidence.CNIConfig) bool {
	return strings.Contains(strings.Join(config.Plugins, " "), "multus")
}

// rivalConfig finds a file that comes before flannel's, and neither calls flannel nor is known to pass pods on to it.
func rivalConfig(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	callsFlannel := func(config evidence.CNIConfig) bool { return slices.Contains(config.Plugins, "flannel") }
	at := slices.IndexFunc(host.CNIConfigs, func(config evidence.CNIConfig) bool {
		return callsFlannel(config) && path.Dir(config.Path) == f.Distro().CNIConfDir
	})
	if at < 0 || f.Reported(host.Node) || pluginOf(f) != facts.Flannel {
		return nil
	}
	own, first := host.CNIConfigs[at], configInUse(f, host)
	tried = tried.Of(evidence.SweepNewWorkload, evidence.SweepPodTraffic, evidence.SweepUniqueAddresses, evidence.SweepSourceAddress)
	if first == nil || first.Path >= own.Path || callsFlannel(*first) || callsMultus(first) || tried.AllPassed() {
		return nil
	}
	return &fault{
		failed: tried.Failed(),
		message: fmt.Sprintf("%s on %s comes before flannel's %s, so new pods there join another network.",
			first.Path, say.Nodes(host.Node), path.Base(own.Path)),
		quotes: []evidence.Quote{say.Quote(first.Source, "%s calls %s", first.Path, cmp.Or(say.List(first.Plugins), "no plugin"))},
		fixes: []rule.Fix{{
			Summary: removeLeftover.Summary, Caution: removeLeftover.Caution, Commands: []rule.Command{sudo("mv", first.Path, "/root/")},
		}},
	}
}
