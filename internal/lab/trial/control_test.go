package trial

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func TestAFaultThatSpreadsByItselfIsNotHarm(t *testing.T) {
	const ineffective, harmful = scenario.Ineffective, scenario.Harmful
	spreads := func(s story) story { return both(theFault, from(30*second, s)) }
	toCheck, toProbe, toWorkload := checkFails(evidence.SweepPodTraffic, "c"), probeFails(bystanderPath), ready(2)
	firstSweepFails := func(w *world, since time.Duration) {
		if w.sweeps == 1 {
			toCheck(w, since)
		}
	}
	for name, test := range map[string]struct {
		play
		want     scenario.Verdict
		controls int
		says     string
	}{
		"to a check":              {play{broken: spreads(toCheck), after: []story{spreads(toCheck)}}, ineffective, 1, "without the fix: pod-traffic"},
		"to a probe":              {play{broken: spreads(toProbe), after: []story{spreads(toProbe)}}, ineffective, 1, string(bystanderPath)},
		"to a workload":           {play{broken: spreads(toWorkload), after: []story{spreads(toWorkload)}}, ineffective, 1, "web has 2 of 3"},
		"only the fix spreads it": {play{after: []story{spreads(toCheck)}}, harmful, 1, "pod-traffic fails on c"},
		"the fix breaks more": {
			play{broken: spreads(toProbe), after: []story{spreads(both(toProbe, toCheck))}}, harmful, 1, "fails now: pod-traffic fails on c",
		},
		"the fix loses more replicas": {play{broken: spreads(toWorkload), after: []story{spreads(ready(1))}}, harmful, 1, "web has 1 of 3"},
		"the fault alone loses more":  {play{broken: spreads(ready(1)), after: []story{spreads(toWorkload)}}, ineffective, 1, ""},
		"the second cluster fails only once": {
			play{broken: spreads(firstSweepFails), after: []story{spreads(toCheck)}}, harmful, 1, "pod-traffic fails on c",
		},
		"its cause is gone": {
			play{broken: spreads(toCheck), after: []story{both(toCheck, checkFails(evidence.SweepPodTraffic, "b"))}}, harmful, 0, "",
		},
		"the second cluster cannot run": {
			play{broken: spreads(toCheck), after: []story{spreads(toCheck)}, controlErr: errors.New("no room")}, harmful, 1, "no room",
		},
		"the fault is gone":    {play{broken: spreads(toProbe), after: []story{toProbe}}, harmful, 0, ""},
		"a new cause is named": {play{broken: spreads(toProbe), after: []story{spreads(both(toProbe, finds("new", detector.Error)))}}, harmful, 0, ""},
		"nothing new fails":    {play{after: []story{theFault}}, ineffective, 0, ""},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := test.run(t.Context())
			assert.Equal(t, test.want, got.Verdict, got.Reasons)
			assert.Equal(t, test.controls, got.cluster.controls)
			assert.Contains(t, strings.Join(append(got.Reasons, got.Caveats...), "\n"), test.says)
		})
	}
}
