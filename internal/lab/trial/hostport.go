package trial

import (
	"fmt"
	"strings"

	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// blameFixForHostPorts keeps a failure of a standing pod's hostPort only if the pod had its rule before the fix. That hostPort is
// there only to show a fix that flushes the nat table, and the scenario's own steps may have flushed it first.
func blameFixForHostPorts(swept evidence.Attempts, before firewalls) (kept evidence.Attempts) {
	for _, r := range swept {
		if r.Part == evidence.SweepRunningPod && r.Status == evidence.SweepFailed {
			hadRule := strings.Contains(before[r.From], fmt.Sprint("dport ", sweep.StandingHostPort, " "))
			ofNewPod := r.SweepAttempt
			ofNewPod.Part = ""
			// If a new pod's hostPort fails too, that attempt decides.
			if !hadRule || swept.StatusOf(ofNewPod) != evidence.SweepPassed {
				continue
			}
			r.Detail += "; running pods have lost their rules, as after a flush of the nat table; reboot the node, " +
				"or recreate every pod with a hostPort, also those in the namespace " + sweep.StandingNamespace
		}
		kept = append(kept, r)
	}
	return kept
}

// hideStandingHostPorts keeps detectors from naming the standing pods' hostPorts, since the sweep judges those.
func hideStandingHostPorts(ev *evidence.Evidence) {
	for i := range ev.Pods {
		if ev.Pods[i].Namespace == sweep.StandingNamespace {
			ev.Pods[i].HostPorts = nil
		}
	}
}
