package network

import (
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// traffic counts attempts between the pods of two nodes. Replies cross the other way, so each tests both directions.
type traffic map[nodePair]attemptCounts

type nodePair struct{ first, second string }

type attemptCounts struct{ passed, failed int }

func pairOf(a, b string) nodePair { return nodePair{min(a, b), max(a, b)} }

func crossesTunnel(r evidence.SweepResult) bool {
	return r.Check == evidence.SweepPodTraffic && r.From != r.To
}

func trafficOf(ev *evidence.Evidence) traffic {
	all := traffic{}
	for _, result := range ev.Sweep {
		if !crossesTunnel(result) || result.Status == evidence.SweepNotChecked {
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

func (a attemptCounts) allPass() bool { return a.passed > 0 && a.failed == 0 }

func (t traffic) allPasses() bool {
	for _, count := range t {
		if !count.allPass() {
			return false
		}
	}
	return len(t) > 0
}

// vxlanRuledOut reports whether the fault cannot be there, whatever the rules say, and names the nodes of which that is not known.
func vxlanRuledOut(ev *evidence.Evidence) (bool, []string) {
	if !usesVXLAN(ev) {
		return true, nil
	}
	_, untried := need.SweepCoverage(ev, crossesTunnel)
	return trafficOf(ev).allPasses(), untried
}
