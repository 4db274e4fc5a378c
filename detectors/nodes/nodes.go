// Package nodes holds the detectors of a node's machine and version, and of how it joins its cluster.
package nodes

import (
	"embed"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed docs
var docs embed.FS

// Detectors returns them all.
func Detectors() []detector.Detector {
	return rule.BuildAll(docs,
		configInvalid, versionSkew, passwordRejected, kernelFeatureMissing, portInUse, diskPressure, sandboxImagePull,
		tokenMismatch, serverUnreachable, serverConfigMismatch, certificateInvalid, runtimeFailing, stateStale, deniedByHost,
		knownBadRelease, k3sExiting, nodeNotReady, systemPodFailing,
	)
}

// admitted is logged only after a node has received its configuration from a server.
var admitted = evidence.Sign{ID: "node-configured", Phrases: []string{
	"Running kubelet ", "Running containerd -c", "containerd is now running", "This node has joined the cluster",
}}

// joined ends a fault that keeps a node out.
var joined = []rule.Ending{rule.After(admitted, facts.NodeUp), rule.NodeReady, logs.StoppedFor(5 * time.Minute)}

// showSettings names every place where a node's server and token can be set, and prints no token.
var showSettings = rule.OnNodes(`sudo grep -rlsiE '(K3S|RKE2)_(URL|TOKEN)|^ *(server|token)|--(server|token)' ` +
	`{{distro.Config}}* /etc/systemd/system/{{distro.Program}}*`)

// backOff is longer than any wait between two tries of a kubelet.
const backOff = 6 * time.Minute

// startsNow ends a fault that would show again at every start, or at every retry of a pod in back-off.
var startsNow = []rule.Ending{
	rule.RanOn(time.Minute, facts.Started), rule.NodeReady, rule.WriterRecovered, logs.StoppedFor(backOff),
}

// orAfter adds recoveries to a list of endings.
func orAfter(endings []rule.Ending, recoveries ...evidence.Sign) []rule.Ending {
	return append([]rule.Ending{rule.After(recoveries...)}, endings...)
}
