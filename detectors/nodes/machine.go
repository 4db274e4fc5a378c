package nodes

import (
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
)

// backOff is longer than any wait between two tries of a kubelet.
const backOff = 6 * time.Minute

// startsNow ends a fault that shows again at every start, or at every retry of a pod in back-off.
var startsNow = []rule.Ending{
	rule.RanOn(time.Minute, facts.Started), rule.NodeReady, rule.WriterRecovered, logs.StoppedFor(backOff),
}
