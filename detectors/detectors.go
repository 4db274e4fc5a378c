// Package detectors holds the built-in detectors.
package detectors

import (
	"slices"

	"github.com/k3repro/k3repro/detectors/agentchurn"
	"github.com/k3repro/k3repro/detectors/agentunreachable"
	"github.com/k3repro/k3repro/detectors/cidrexhaustion"
	"github.com/k3repro/k3repro/detectors/cidrheadroom"
	"github.com/k3repro/k3repro/detectors/cidrmismatch"
	"github.com/k3repro/k3repro/detectors/cidroverlap"
	"github.com/k3repro/k3repro/detectors/flannelleaseexhaustion"
	"github.com/k3repro/k3repro/detectors/internal/network"
	"github.com/k3repro/k3repro/detectors/missingsubnetenv"
	"github.com/k3repro/k3repro/detectors/nodepasswordrejected"
	"github.com/k3repro/k3repro/detectors/podcidrunassigned"
	"github.com/k3repro/k3repro/detectors/podipexhaustion"
	"github.com/k3repro/k3repro/detectors/stalecnibridge"
	"github.com/k3repro/k3repro/detectors/stalenodeaddress"
	"github.com/k3repro/k3repro/detectors/versionskew"
	"github.com/k3repro/k3repro/detectors/vxlanblocked"
	"github.com/k3repro/k3repro/pkg/detector"
)

// All gives the built-in detectors.
func All() []detector.Detector {
	all := []detector.Detector{
		cidrexhaustion.New(),
		cidrheadroom.New(),
		podcidrunassigned.New(),
		missingsubnetenv.New(),
		flannelleaseexhaustion.New(),
		cidrmismatch.New(),
		cidroverlap.New(),
		podipexhaustion.New(),
		stalecnibridge.New(),
		vxlanblocked.New(),
		versionskew.New(),
		stalenodeaddress.New(),
		nodepasswordrejected.New(),
		agentunreachable.New(),
		agentchurn.New(),
	}
	for _, d := range slices.Concat(network.Detectors(), ofNodes()) {
		all = append(all, d.Build())
	}
	return all
}
