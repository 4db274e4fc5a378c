package trial

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/pkg/evidence"
)

func TestOnlyAFixIsBlamedForAStandingPodsHostPort(t *testing.T) {
	const passed, failed = evidence.SweepPassed, evidence.SweepFailed
	sweepOf := func(newPod, runningPod evidence.SweepStatus) evidence.Attempts {
		ofNew := evidence.SweepAttempt{Check: evidence.SweepHostPort, From: "a", To: "a"}
		ofRunning := ofNew
		ofRunning.Part = evidence.SweepRunningPod
		return evidence.Attempts{{SweepAttempt: ofNew, Status: newPod}, {SweepAttempt: ofRunning, Status: runningPod}}
	}
	works, flushed := sweepOf(passed, passed), sweepOf(passed, failed)
	for name, test := range map[string]struct {
		before []evidence.Attempts
		after  evidence.Attempts
		blamed bool
	}{
		"the fix flushes":                          {[]evidence.Attempts{works, works}, flushed, true},
		"the break flushes":                        {[]evidence.Attempts{works, flushed}, flushed, false},
		"the break repairs what the setup flushed": {[]evidence.Attempts{flushed, works}, flushed, true},
		"no pod gets a hostPort":                   {[]evidence.Attempts{sweepOf(failed, passed)}, sweepOf(failed, failed), false},
	} {
		rules := lostHostPorts{}
		for _, swept := range test.before {
			assert.Empty(t, rules.blameFix(swept, false).Part(evidence.SweepRunningPod).Failed(), name)
		}
		assert.Equal(t, test.blamed, len(rules.blameFix(test.after, true).Part(evidence.SweepRunningPod).Failed()) > 0, name)
	}
}
