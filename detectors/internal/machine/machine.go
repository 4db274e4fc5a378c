// Package machine finds what a node's own machine lacks: kernel features, free ports, disk and the pause image.
package machine

import (
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/internal/analysis/rule"
)

// backOff is longer than any wait between two tries of a kubelet.
const backOff = 6 * time.Minute

// startsNow ends a fault that shows again at every start, or at every retry of a pod in back-off.
var startsNow = []rule.Ending{
	rule.RanOn(time.Minute, logs.Started), rule.NodeReady, rule.WriterRecovered, logs.StoppedFor(backOff),
}
