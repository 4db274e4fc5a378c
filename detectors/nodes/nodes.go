// Package nodes holds the detectors of a node's machine and version, and of how it joins its cluster.
package nodes

import (
	"embed"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
)

//go:embed docs
var docs embed.FS

// Detectors gives them all.
func Detectors() []detector.Detector {
	return rule.BuildAll(docs,
		configInvalid, versionSkew, passwordRejected, kernelFeatureMissing, portInUse, diskPressure, sandboxImagePull,
		tokenMismatch, serverUnreachable, serverConfigMismatch, certificateInvalid, runtimeFailing, stateStale, deniedByHost,
		knownBadRelease, k3sExiting, nodeNotReady, systemPodFailing,
	)
}
