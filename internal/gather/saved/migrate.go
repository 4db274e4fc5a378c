package saved

import (
	"slices"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// migrateProbes converts the probes of an agent's server in older files into sweep results, which is what detectors read.
func migrateProbes(ev *evidence.Evidence) {
	parts := map[evidence.ProbeKind]evidence.SweepPart{evidence.PodToURL: evidence.SweepFromPod, evidence.NodeToURL: evidence.SweepFromHost}
	for _, probe := range ev.Probes {
		attempt := evidence.SweepAttempt{
			Check: evidence.SweepAgentServer, From: probe.From, Part: parts[probe.Kind], Server: evidence.ServerOf(probe.To),
		}
		isAgent := func(pod evidence.Pod) bool {
			return pod.Node == probe.From && pod.ManagementURL != "" && evidence.ServerOf(pod.ManagementURL) == attempt.Server
		}
		isKnown := func(r evidence.SweepResult) bool { return r.SweepAttempt == attempt }
		if attempt.Part == "" || !slices.ContainsFunc(ev.Pods, isAgent) || slices.ContainsFunc(ev.Sweep, isKnown) {
			continue
		}
		result := evidence.SweepResult{SweepAttempt: attempt, Status: evidence.SweepPassed}
		if !probe.Passed {
			result.Status, result.Detail = evidence.SweepFailed, evidence.NoAnswer
		}
		ev.Sweep = append(ev.Sweep, result)
	}
}
