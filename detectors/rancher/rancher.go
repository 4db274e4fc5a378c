// Package rancher holds the detectors of Rancher's and Fleet's agents.
package rancher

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
		agentUnreachable, agentChurn, agentRejected, agentCrashing,
	)
}
