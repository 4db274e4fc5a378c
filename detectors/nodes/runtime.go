package nodes

import (
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var runtimeFailing = rule.Detector{
	ID:      "runtime-failing",
	Summary: "containerd does not start, or keeps exiting.",
	Causes:  []detector.ID{"kernel-feature-missing", "disk-pressure", "access-denied-by-host"},
	From:    need.NodeLog,
	Rules:   []rule.Rule{runtimeExits, runtimeNotReady},
}

var runtimeUp = evidence.Sign{ID: "runtime-up", Phrases: []string{
	"containerd is now running", "Containerd is now running", "containerd successfully booted",
}}

var readRuntimeLog = []rule.Fix{{
	Summary: "Read containerd's own log for the reason. The usual causes are a wrong config.toml.tmpl or registries.yaml, " +
		"a meta.db that a power cut has damaged, and a snapshotter that the file system does not support.",
	Commands: []rule.Command{rule.OnNodes(
		"{{if distro.IsRancher}}sudo tail -n 100 {{distro.DataDir}}/agent/containerd/containerd.log" +
			"{{else}}sudo journalctl -n 100 -u containerd{{end}}",
	)},
	Caution: "If you move a damaged meta.db aside, containerd forgets its images and containers. Stop all pods on the node first.",
}}

var runtimeExits = rule.Rule{
	Reason: "exits",
	Signs: []evidence.Sign{{
		ID: "runtime-exited",
		Phrases: []string{
			"containerd: exit status ", "containerd exited: exit status ", "containerd: signal: ", "containerd exited: signal: ",
			"containerd.service: Main process exited",
		},
		// k3s kills containerd whenever it stops.
		Details: rule.Details(`(?P<how>exit status [1-9]\d*|signal: (?:segmentation fault|bus error|aborted|illegal instruction)|` +
			`status=[1-9]\d*/FAILURE)`),
	}},
	Require: []string{"how"},
	// containerd may start and exit again each time, so the log must continue for a while after a start.
	Passed:   append([]rule.Ending{rule.RanOn(time.Minute, runtimeUp)}, startsNow...),
	Severity: detector.Error,
	Says:     "containerd on {{nodes}} exits ({{.how}}), so no pod can start there.",
	Said:     "containerd on {{nodes}} exited",
	Fixes:    readRuntimeLog,
}

var runtimeNotReady = rule.Rule{
	Reason: "not-ready",
	Signs: []evidence.Sign{{ID: "runtime-awaited", Phrases: []string{
		"Waiting for containerd startup", "Waiting for CRI startup", "container runtime is down",
	}}},
	Context: []evidence.Sign{facts.Started},
	// Every start waits for a few seconds.
	When: func(f *rule.Facts, msg message.Message) bool {
		fillsThePaste := logs.Share(f, msg) >= logs.Most && !logs.AtStart(f, msg)
		return msg.Status || logs.RepeatedFor(msg, 10*time.Second) || fillsThePaste
	},
	Passed:   append([]rule.Ending{rule.After(runtimeUp, facts.NodeUp), logs.StoppedFor(time.Minute)}, startsNow...),
	Fallback: true,
	Severity: detector.Warning,
	Says:     "the container runtime on {{nodes}} does not answer, so no pod can start there.",
	Fixes:    readRuntimeLog,
}
