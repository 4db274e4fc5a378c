package detectors

import (
	"github.com/k3repro/k3repro/detectors/internal/datastore"
	"github.com/k3repro/k3repro/internal/analysis/rule"
)

// ofNodes gives the detectors of nodes, joining, certificates, etcd and Rancher's agents.
func ofNodes() []rule.Detector {
	return []rule.Detector{
		datastore.QuorumLost,
		datastore.PeerUnreachable,
		datastore.SpaceExceeded,
		datastore.Slow,
	}
}
