package vxlanblocked

import "github.com/k3repro/k3repro/pkg/evidence"

// traffic counts attempts between the pods of two nodes. Replies cross the other way, so each tests both directions.
type traffic map[nodePair]attempts

type nodePair struct{ first, second string }

type attempts struct{ passed, failed int }

func pairOf(a, b string) nodePair { return nodePair{min(a, b), max(a, b)} }

// trafficOf reads the sweep and the lab's probes.
func trafficOf(ev *evidence.Evidence) traffic {
	all := traffic{}
	add := func(from, to string, passed bool) {
		count := all[pairOf(from, to)]
		if passed {
			count.passed++
		} else {
			count.failed++
		}
		if from != to {
			all[pairOf(from, to)] = count
		}
	}
	for _, probe := range ev.Probes {
		if probe.Kind == evidence.PodToPod {
			add(probe.From, probe.To, probe.Passed)
		}
	}
	for _, result := range ev.Sweep {
		if result.Check == evidence.SweepPodTraffic && result.Status != evidence.SweepNotChecked {
			add(result.From, result.To, result.Status == evidence.SweepPassed)
		}
	}
	return all
}

func (a attempts) allPass() bool { return a.passed > 0 && a.failed == 0 }

func (t traffic) allPasses() bool {
	for _, count := range t {
		if !count.allPass() {
			return false
		}
	}
	return len(t) > 0
}
