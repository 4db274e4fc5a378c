package detectors

import (
	"github.com/k3repro/k3repro/internal/analysis/rule"
)

// ofTraffic gives the detectors of pod traffic, CNI and DNS.
func ofTraffic() []rule.Detector {
	return []rule.Detector{}
}
