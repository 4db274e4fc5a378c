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
	flushed := sweepOf(passed, failed)
	withRule := firewalls{"a": "-A CNI-DN-1 -p tcp -m tcp --dport 61000 -j DNAT --to-destination 10.42.0.2:8080\n"}
	for name, test := range map[string]struct {
		before firewalls
		swept  evidence.Attempts
		blamed bool
	}{
		"the fix flushes":        {withRule, flushed, true},
		"no fix has begun":       {nil, flushed, false},
		"the break flushes":      {firewalls{"a": "", "b": withRule["a"]}, flushed, false},
		"no pod gets a hostPort": {withRule, sweepOf(failed, failed), false},
	} {
		kept := blameFixForHostPorts(test.swept, test.before)
		assert.Equal(t, test.blamed, len(kept.Part(evidence.SweepRunningPod).Failed()) > 0, name)
	}
}
