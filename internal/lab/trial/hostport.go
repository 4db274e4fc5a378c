package trial

import (
	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// lostHostPorts are the nodes whose standing pod had lost its hostPort before the fix. That hostPort is there only to show a fix
// that flushes the nat table. A flush by the scenario's own steps is not the fault that the scenario is about.
type lostHostPorts map[string]bool

// blameFix keeps a failure of a standing pod's hostPort only if the fix removed its rules.
func (lost lostHostPorts) blameFix(swept evidence.Attempts, fixHasBegun bool) (kept evidence.Attempts) {
	for _, r := range swept {
		if r.Part == evidence.SweepRunningPod && !fixHasBegun {
			lost[r.From] = r.Status != evidence.SweepPassed
		}
		if r.Part == evidence.SweepRunningPod && r.Status == evidence.SweepFailed {
			ofNewPod := r.SweepAttempt
			ofNewPod.Part = ""
			// If a new pod's hostPort fails too, that attempt decides.
			if lost[r.From] || swept.StatusOf(ofNewPod) != evidence.SweepPassed {
				continue
			}
			r.Detail += "; a pod that was running has lost its rules, as after a flush of the nat table"
		}
		kept = append(kept, r)
	}
	return kept
}

// hideStandingHostPorts keeps detectors from naming the standing pods' hostPorts, since blameFix judges those.
func hideStandingHostPorts(ev *evidence.Evidence) {
	for i := range ev.Pods {
		if ev.Pods[i].Namespace == sweep.StandingNamespace {
			ev.Pods[i].HostPorts = nil
		}
	}
}
