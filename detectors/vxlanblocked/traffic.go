package vxlanblocked

import "github.com/k3repro/k3repro/pkg/evidence"

// traffic counts attempts between the pods of two nodes. Replies cross the other way, so each tests both directions.
type traffic map[nodePair]attempts

type nodePair struct{ first, second string }

type attempts struct{ passed, failed int }

func pairOf(a, b string) nodePair { return nodePair{min(a, b), max(a, b)} }

func trafficOf(ev *evidence.Evidence) traffic {
	all := traffic{}
	for _, result := range ev.Sweep {
		if result.Check != evidence.SweepPodTraffic || result.Status == evidence.SweepNotChecked || result.From == result.To {
			continue
		}
		pair := pairOf(result.From, result.To)
		count := all[pair]
		if result.Status == evidence.SweepPassed {
			count.passed++
		} else {
			count.failed++
		}
		all[pair] = count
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
