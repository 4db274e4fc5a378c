package trial

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/pkg/evidence"
)

func TestOnlyAFixIsBlamedForAStandingPodsHostPort(t *testing.T) {
	const passed, failed, notChecked = evidence.SweepPassed, evidence.SweepFailed, evidence.SweepNotChecked
	sweepOf := func(newPod, runningPod evidence.SweepStatus) evidence.Attempts {
		ofNew := evidence.SweepAttempt{Check: evidence.SweepHostPort, From: "a", To: "a"}
		ofRunning := ofNew
		ofRunning.Part = evidence.SweepRunningPod
		return evidence.Attempts{{SweepAttempt: ofNew, Status: newPod}, {SweepAttempt: ofRunning, Status: runningPod}}
	}
	working, flushed := sweepOf(passed, passed), sweepOf(passed, failed)
	const jump = "-A CNI-HOSTPORT-DNAT -p tcp -m multiport --dports 61000 -j CNI-DN-1\n"
	const rule = "-A CNI-DN-1 -p tcp -m tcp --dport 61000 -j DNAT --to-destination 10.42.0.2:8080\n"
	listed, unlisted, unreachable := firewalls{"a": jump + rule}, firewalls{"a": "", "b": jump + rule}, firewalls{"a": rule}
	for name, test := range map[string]struct {
		rules           firewalls
		before, after   evidence.Attempts
		blamed, caveats bool
	}{
		"the fix flushes":                 {listed, working, flushed, true, false},
		"the tools list another backend":  {unlisted, working, flushed, true, false},
		"the fault keeps the API down":    {listed, nil, flushed, true, false},
		"the break flushes":               {unlisted, flushed, flushed, false, false},
		"the break flushes one chain":     {unreachable, flushed, flushed, false, false},
		"the sweep overrules the rules":   {listed, flushed, flushed, false, false},
		"no jump and no sweep":            {unreachable, nil, flushed, false, true},
		"no pod gets a hostPort":          {listed, working, sweepOf(failed, failed), false, false},
		"no rule and no sweep":            {unlisted, nil, flushed, false, true},
		"no rule and no standing pod":     {unlisted, sweepOf(passed, notChecked), flushed, false, true},
		"no rule and a blocked port":      {unlisted, sweepOf(failed, failed), flushed, false, true},
		"nothing is known, nothing fails": {unlisted, nil, working, false, false},
	} {
		var tried trial
		before := tried.blameFixForHostPorts(test.before)
		assert.Empty(t, before.Part(evidence.SweepRunningPod).Failed(), name)
		tried.hostPortsBeforeFix = hostPortsIn(before, tried.deadHostPorts, test.rules)
		tried.blameFixForHostPorts(test.after)
		kept := tried.blameFixForHostPorts(test.after)
		assert.Equal(t, test.blamed, kept.Part(evidence.SweepRunningPod).AnyFailed(), name)
		if test.caveats {
			assert.Len(t, tried.Result.Fix.Caveats, 1, name)
		} else {
			assert.Empty(t, tried.Result.Fix.Caveats, name)
		}
	}
}
