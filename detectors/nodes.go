package detectors

import (
	"github.com/k3repro/k3repro/detectors/internal/agents"
	"github.com/k3repro/k3repro/detectors/internal/datastore"
	"github.com/k3repro/k3repro/detectors/internal/joining"
	"github.com/k3repro/k3repro/detectors/internal/kubelet"
	"github.com/k3repro/k3repro/detectors/internal/machine"
	"github.com/k3repro/k3repro/internal/analysis/rule"
)

// ofNodes gives the detectors of nodes, joining, certificates, etcd and Rancher's agents.
func ofNodes() []rule.Detector {
	return []rule.Detector{
		machine.KernelFeatureMissing,
		machine.PortInUse,
		machine.DiskPressure,
		machine.SandboxImagePull,
		joining.TokenMismatch,
		joining.ServerUnreachable,
		joining.ServerConfigMismatch,
		joining.CertificateInvalid,
		kubelet.Unreachable,
		datastore.QuorumLost,
		datastore.PeerUnreachable,
		datastore.SpaceExceeded,
		datastore.Slow,
		agents.Rejected,
		agents.Crashing,
	}
}
