package trial

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const second = time.Second

func onFakeClock(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func always(change func(*world)) story { return func(w *world, _ time.Duration) { change(w) } }

func between(from, to time.Duration, s story) story {
	return func(w *world, since time.Duration) {
		if from <= since && since < to {
			s(w, since)
		}
	}
}

func until(end time.Duration, s story) story  { return between(0, end, s) }
func from(start time.Duration, s story) story { return between(start, time.Hour, s) }

// every tells a story for the last part of each period.
func every(period, part time.Duration, s story) story {
	return func(w *world, since time.Duration) {
		if since%period >= period-part {
			s(w, since)
		}
	}
}

// whileSwept tells a story in the middle of each sweep.
func whileSwept(s story) story {
	return func(w *world, since time.Duration) {
		if w.midSweep {
			s(w, since)
		}
	}
}

func both(a, b story) story {
	return func(w *world, since time.Duration) {
		a(w, since)
		b(w, since)
	}
}

func probeFails(name probe.Name) story { return always(func(w *world) { w.fail(name) }) }
func ready(count int) story            { return always(func(w *world) { w.ready = count }) }

func checkFails(check evidence.SweepCheck, node string) story {
	return always(func(w *world) { w.mark(evidence.SweepFailed, check, node) })
}

func unchecked(check evidence.SweepCheck, node string) story {
	return always(func(w *world) { w.mark(evidence.SweepNotChecked, check, node) })
}

var (
	symptomShows = always(func(w *world) { w.symptom = true })
	starved      = always(func(w *world) { w.starved = true })
	stepRuns     = always(func(w *world) { w.running = true })
	cRetired     = always(func(w *world) { w.retired = []scenario.Target{"c"} })
)

func TestVerdicts(t *testing.T) {
	const fixed, ineffective, harmful = scenario.Fixed, scenario.Ineffective, scenario.Harmful
	for name, test := range map[string]struct {
		healthy, broken, after story
		waive                  []evidence.SweepCheck
		soak                   time.Duration
		want                   scenario.Verdict
		// says is in the reasons or the caveats.
		says string
	}{
		"it works":                {after: works, want: fixed, says: "24 of 24 network checks pass"},
		"restarts were not tried": {after: works, want: fixed, says: "Restarts and reboots were not tried"},
		"it changes nothing":      {after: theFault, want: ineffective, says: string(brokenPath)},
		"it works just in time":   {after: until(59*second, theFault), want: fixed},
		"it works too late":       {after: until(62*second, theFault), want: ineffective},
		"a symptom recurs": {
			after: every(9*second, second, symptomShows), want: ineffective, says: "the symptom is still there: an event",
		},
		"a probe flaps":               {after: every(9*second, 2*second, probeFails(brokenPath)), want: ineffective, says: "failed again"},
		"an outage within each sweep": {after: whileSwept(probeFails(brokenPath)), want: ineffective, says: "failed again"},
		"a workload flaps":            {broken: ready(0), after: every(8*second, 2*second, ready(2)), want: ineffective, says: "web"},
		"a workload flaps slowly":     {broken: ready(0), after: both(ready(2), every(18*second, 9*second, ready(3))), want: ineffective},
		"a workload keeps restarting": {
			after: func(w *world, d time.Duration) { w.restarts = int32(d / (8 * second)) }, want: ineffective, says: "restarted",
		},
		"an error remains": {
			after: always(func(w *world) { w.finding = detector.Error }), want: ineffective, says: "culprit: it is there",
		},
		"a warning remains": {after: always(func(w *world) { w.finding = detector.Warning }), want: fixed},
		"the detector is blinded": {
			after: always(func(w *world) { w.notChecked = true }), want: ineffective, says: "culprit could not check",
		},

		"a bystander is cut off":         {after: probeFails(bystanderPath), want: harmful, says: string(bystanderPath)},
		"a bystander is cut off a while": {after: until(30*second, probeFails(bystanderPath)), want: fixed},
		"a stall at the deadline": {
			after: both(theFault, between(59*second, 63*second, probeFails(bystanderPath))), want: ineffective,
		},
		"a bystander crash-loops": {after: both(theFault, every(7*second, 4*second, probeFails(bystanderPath))), want: harmful},
		"a bystander flaps": {
			after: every(9*second, 2*second, probeFails(bystanderPath)), want: harmful, says: string(bystanderPath),
		},
		"a crash loop was there before": {
			broken: both(theFault, always(func(w *world) { w.unstable = true })), after: both(theFault, probeFails(probe.API)),
			want: ineffective,
		},
		"a whole workload loses a pod":   {after: ready(2), want: harmful, says: "web has 2 of 3"},
		"a degraded workload stays so":   {broken: ready(2), after: ready(2), want: ineffective},
		"a degraded workload loses more": {broken: ready(2), after: ready(1), want: harmful, says: "web has 1 of 3"},
		"a node stops being one": {
			after: always(func(w *world) { w.gone = []scenario.Target{"c"} }), want: harmful, says: "c is no longer a node",
		},
		"a node is retired": {after: cRetired, want: fixed, says: "It retires c"},
		"a check breaks":    {after: checkFails(evidence.SweepUDP, "c"), want: harmful, says: "udp fails on c"},
		"a check breaks beside the fault": {
			after: both(theFault, checkFails(evidence.SweepUDP, "c")), want: harmful, says: "udp fails on c",
		},
		"a check fails once, in a sweep that outlasts the deadline": {
			after: until(15*second, both(checkFails(evidence.SweepUDP, "c"), always(func(w *world) { w.sweepLingers = 80 * second }))),
			want:  fixed,
		},
		"a check fails once": {after: until(15*second, checkFails(evidence.SweepUDP, "c")), want: fixed},
		"a check fails once at the deadline": {
			after: both(theFault, between(60*second, 65*second, checkFails(evidence.SweepUDP, "c"))), want: ineffective,
		},
		"a check passes every other time": {
			after: both(checkFails(evidence.SweepUDP, "c"), every(27*second, 9*second, always(func(w *world) { clear(w.swept) }))),
			want:  harmful,
		},
		"a check stays broken": {
			after: checkFails(evidence.SweepPodTraffic, "b"), want: ineffective, says: "pod-traffic fails on b",
		},
		"the fix spreads the fault": {
			after: both(theFault, checkFails(evidence.SweepPodTraffic, "c")), want: harmful, says: "pod-traffic fails on c",
		},
		"a check cannot be tried": {
			after: unchecked(evidence.SweepDNS, "a"), want: ineffective, says: "dns could not be checked on a",
		},
		"a check that could not be tried breaks": {
			broken: both(theFault, unchecked(evidence.SweepDNS, "b")), after: checkFails(evidence.SweepDNS, "b"),
			want: harmful, says: "dns fails on b",
		},
		"it fails while the fault is still there": {
			broken: both(theFault, unchecked(evidence.SweepDNS, "b")), after: both(theFault, checkFails(evidence.SweepDNS, "b")),
			want: ineffective,
		},
		"the API is back, and a check is broken": {
			broken: always(func(w *world) { w.sweepErr = errAPIDown }), after: checkFails(evidence.SweepDNS, "b"), want: harmful,
		},
		"the sweep cannot run": {
			after: always(func(w *world) { w.sweepErr = errors.New("refused") }),
			want:  ineffective, says: "the network checks cannot run: refused",
		},
		"a check never passed": {
			healthy: checkFails(evidence.SweepEgress, "a"), broken: both(theFault, checkFails(evidence.SweepEgress, "a")),
			after: checkFails(evidence.SweepEgress, "a"), want: fixed, says: "does not cover egress",
		},
		"a waived check breaks": {
			after: checkFails(evidence.SweepNodePort, "c"), waive: []evidence.SweepCheck{evidence.SweepNodePort},
			want: fixed, says: "node-port waived",
		},
		"a waiver covers no other check": {
			after: both(checkFails(evidence.SweepNodePort, "c"), checkFails(evidence.SweepUDP, "c")),
			waive: []evidence.SweepCheck{evidence.SweepNodePort}, want: harmful, says: "udp",
		},
		"a waived check hides another": {
			after: both(checkFails(evidence.SweepKubelet, "c"), unchecked(evidence.SweepUDP, "c")),
			waive: []evidence.SweepCheck{evidence.SweepKubelet}, want: fixed, says: "does not cover udp",
		},

		"a slow background step": {after: until(75*second, both(theFault, stepRuns)), want: fixed},
		"a timer does harm":      {after: both(until(45*second, stepRuns), from(45*second, probeFails(bystanderPath))), want: harmful},
		"a daemon":               {after: stepRuns, want: fixed, says: "step 2 (exec) on b was still running after 3 minutes"},
		"late harm, unsoaked":    {after: from(200*second, probeFails(bystanderPath)), want: fixed},
		"late harm, soaked":      {after: from(200*second, probeFails(bystanderPath)), soak: 5 * time.Minute, want: harmful},
		"late harm to a check":   {after: from(290*second, checkFails(evidence.SweepDNS, "a")), soak: 5 * time.Minute, want: harmful},
		"a late relapse": {
			after: between(200*second, 204*second, probeFails(brokenPath)), soak: 5 * time.Minute, want: ineffective,
		},
		"a quiet soak": {after: works, soak: 5 * time.Minute, want: fixed, says: "watched for 5m"},

		"starved past the deadline": {
			after: until(100*second, both(starved, probeFails(bystanderPath))), want: fixed, says: "short of CPU",
		},
		"starved, and then harm":    {after: both(until(100*second, starved), probeFails(bystanderPath)), want: harmful},
		"starved during the sweeps": {after: until(100*second, both(starved, checkFails(evidence.SweepUDP, "c"))), want: fixed},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := play{
				healthy: test.healthy, broken: test.broken, after: []story{test.after}, soak: test.soak,
				fix: scenario.Fix{Verdict: test.want, Waive: test.waive},
			}.run(t.Context())
			require.NoError(t, got.err)
			assert.Equal(t, test.want, got.Verdict)
			assert.Contains(t, strings.Join(append(got.Reasons, got.Caveats...), "\n"), test.says)
		})
	}
}

func TestWindowsAndDeadlinesAreWaitedOut(t *testing.T) {
	for name, test := range map[string]struct {
		after            story
		watched, recover time.Duration
	}{
		"at once":                  {works, 10 * second, second},
		"after the last symptom":   {until(20*second, symptomShows), 30 * second, 21 * second},
		"after the last failure":   {until(20*second, probeFails(brokenPath)), 24 * second, 21 * second},
		"after a workload's":       {until(20*second, ready(2)), 30 * second, 21 * second},
		"after a failed sweep":     {until(15*second, checkFails(evidence.SweepDNS, "a")), 32 * second, 20 * second},
		"a daemon delays no check": {stepRuns, 10 * second, second},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := play{after: []story{test.after}}.run(t.Context())
			require.NoError(t, got.err)
			assert.GreaterOrEqual(t, got.Watched.Duration(), test.watched)
			assert.Less(t, got.Watched.Duration(), test.watched+5*second)
			assert.InDelta(t, test.recover.Seconds(), float64(*got.Cost.TimeToRecover), 1)
		})
	}
	onFakeClock(t, "an expected failure", func(t *testing.T) {
		got := play{after: []story{theFault}, fix: scenario.Fix{Verdict: scenario.Ineffective}}.run(t.Context())
		assert.GreaterOrEqual(t, got.Watched.Duration(), time.Minute)
		assert.Nil(t, got.Cost.TimeToRecover)
		require.Len(t, got.Sweeps, 1)
		assert.Equal(t, result.AtVerdict, got.Sweeps[0].Moment)
	})
}

func TestNoVerdictIsGivenWhereTheLabMayBeAtFault(t *testing.T) {
	onFakeClock(t, "starved for good", func(t *testing.T) {
		got := play{after: []story{both(starved, probeFails(bystanderPath))}}.run(t.Context())
		require.ErrorAs(t, got.err, &cluster.MachineError{}, "which is exit status 3")
		assert.Empty(t, got.Verdict)
		assert.Greater(t, got.took, 4*time.Minute)
	})
	onFakeClock(t, "a broken machine", func(t *testing.T) {
		full := cluster.MachineError{Cause: errors.New("the disk is full")}
		got := play{
			after: []story{both(theFault, always(func(w *world) { w.labErr = full }))},
			fix:   scenario.Fix{Rollback: make([]scenario.Step, 1)},
		}.run(t.Context())
		require.ErrorIs(t, got.err, full)
		assert.Empty(t, got.Verdict)
		assert.Nil(t, got.Rollback)
	})
	onFakeClock(t, "an interrupt", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*second)
		defer cancel()
		got := play{after: []story{probeFails(bystanderPath)}}.run(ctx)
		require.ErrorIs(t, got.err, context.DeadlineExceeded)
		assert.Empty(t, got.Verdict)
	})
}

func TestAFailedStepIsJudgedOnlyForHarm(t *testing.T) {
	for name, test := range map[string]struct {
		after story
		want  scenario.Verdict
	}{
		"all works":          {works, ""},
		"the fault stays":    {theFault, ""},
		"a probe is lost":    {probeFails(bystanderPath), scenario.Harmful},
		"a check is lost":    {checkFails(evidence.SweepUDP, "c"), scenario.Harmful},
		"the harm is a blip": {until(20*second, probeFails(bystanderPath)), ""},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := play{after: []story{test.after}, stepErrs: map[int]error{1: errStep}}.run(t.Context())
			assert.Equal(t, test.want, got.Verdict)
			assert.ErrorContains(t, got.err, errStep.Error())
		})
	}
}

func TestAnUnexpectedVerdictOrCostFailsTheTrial(t *testing.T) {
	for says, p := range map[string]play{
		"is ineffective, not fixed": {after: []story{theFault}},
		"exceeds its budget": {
			after: []story{until(20*second, theFault)}, fix: scenario.Fix{Budget: &scenario.Budget{TimeToRecover: new(5 * second)}},
		},
	} {
		onFakeClock(t, says, func(t *testing.T) {
			var failed expectationError
			require.ErrorAs(t, p.run(t.Context()).err, &failed)
			assert.Equal(t, result.UnexpectedVerdict, failed.outcome)
			assert.ErrorContains(t, failed, says)
		})
	}
}

func TestDetectorsAreNotShownAWaivedFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := play{
			after: []story{checkFails(evidence.SweepNodePort, "c")},
			fix:   scenario.Fix{Waive: []evidence.SweepCheck{evidence.SweepNodePort}},
		}.run(t.Context())
		attempt := evidence.SweepAttempt{Check: evidence.SweepNodePort, From: "c"}
		assert.Equal(t, evidence.SweepNotChecked, got.cluster.shown.StatusOf(attempt))
		assert.Equal(t, evidence.SweepFailed, evidence.Attempts(got.Sweeps[0].Results).StatusOf(attempt), "the report shows it")
	})
}

func TestRollback(t *testing.T) {
	const restored, notRestored = scenario.Restored, scenario.NotRestored
	nodePorts := checkFails(evidence.SweepNodePort, "c")
	for name, test := range map[string]struct {
		after    []story
		stepErrs map[int]error
		want     scenario.RollbackVerdict
	}{
		"the fault is back": {after: []story{works, theFault}, want: restored},
		"it undoes the harm": {
			after: []story{probeFails(bystanderPath), until(20*second, probeFails(bystanderPath))}, want: restored,
		},
		"the harm stays":               {after: []story{probeFails(bystanderPath)}, want: notRestored},
		"it does harm of its own":      {after: []story{works, ready(1)}, want: notRestored},
		"what was waived stays broken": {after: []story{nodePorts}, want: notRestored},
		"a retired node stays away":    {after: []story{cRetired}, want: notRestored},
		"data stays lost":              {after: []story{loses(ownVolume)}, want: notRestored},
		"a check cannot be tried":      {after: []story{works, unchecked(evidence.SweepDNS, "a")}, want: notRestored},
		"after a fix that failed":      {after: []story{theFault}, stepErrs: map[int]error{1: errStep}, want: restored},
		"its step fails, harmlessly":   {after: []story{works}, stepErrs: map[int]error{2: errStep}},
		"its step fails, with harm":    {after: []story{works, ready(1)}, stepErrs: map[int]error{2: errStep}, want: notRestored},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := play{after: test.after, stepErrs: test.stepErrs, fix: scenario.Fix{
				Rollback: make([]scenario.Step, 1), Waive: []evidence.SweepCheck{evidence.SweepNodePort},
			}}.run(t.Context())
			require.NotNil(t, got.Rollback)
			assert.Equal(t, test.want, got.Rollback.Verdict, got.Rollback.Reasons)
			assert.NotEmpty(t, got.Rollback.Reasons)
			if test.want == restored {
				assert.NotNil(t, got.Rollback.Cost.TimeToRecover)
			} else {
				assert.ErrorContains(t, got.err, "rollback")
			}
		})
	}
}

func TestARollbackNeedNotBringBackAnAPIThatWasDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		noAPI := both(probeFails(probe.API), always(func(w *world) { w.sweepErr = errors.New("no API") }))
		got := play{broken: noAPI, after: []story{works, noAPI}, fix: scenario.Fix{Rollback: make([]scenario.Step, 1)}}.run(t.Context())
		require.NoError(t, got.err)
		assert.Equal(t, scenario.Restored, got.Rollback.Verdict)
	})
}
