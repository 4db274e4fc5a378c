package report

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func verdicts(r *result.Report) string {
	var out strings.Builder
	WriteVerdicts(&out, r)
	return out.String()
}

func TestTheVerdictsOfFiveFixesFitOnAScreen(t *testing.T) {
	assert.Equal(t, `== sample-270: passed in 9m40s. 2 of 5 fixes worked: widen-to-14 and delete-dead-nodes. 1 did harm.
Cause: cidr-exhaustion: 10.42.0.0/16 holds 256 node subnets and all are taken; 14 of 270 nodes have none.

FIX                VERDICT      RECOVERY  TRAFFIC GAP  API DOWN
widen-to-15        ineffective  none      1.5s         7.2s      unsupported
widen-to-14        fixed        27.4s     2.5s         6.8s      durable, unsupported
move-range         harmful      none      1m2s         1m7s
delete-dead-nodes  fixed        9.6s      0s           0s        durable, 3 of 3 runs
restart-agent      ineffective  none      0s           0s

widen-to-15: A fresh pod on late did not start within 60s; cidr-exhaustion is still an error
widen-to-14: All 3 real nodes start a fresh pod and pass the probes both ways
move-range: The API answered before the fix and does not at the deadline
restart-agent: A fresh pod on late did not start within 60s
Note: Production has 3 servers and the replica has one, so a rolling change across servers was not rehearsed.
Note on widen-to-15 and widen-to-14: Production runs a network policy controller, which the replica does not.

PASSED in 10m36s. sample-270 went as expected. The offline image ran, not k3s.
`, verdicts(sample(t)))
}

func TestTheVerdictsKeepWhatWentWrong(t *testing.T) {
	type fix = *result.Fix
	for want, change := range map[string]func(fix){
		"UNEXPECTED, durable, waives node-port, unsupported, expected harmful\n": func(f fix) { f.Expected = scenario.Harmful },
		"unsupported, modelled":                func(f fix) { f.Modelled = "It edits a script." },
		"\nwiden-to-14: the gap exceeds 1s; ":  func(f fix) { f.OverBudget = []string{"the gap exceeds 1s"} },
		"\nwiden-to-14: k3s died; dns fails\n": func(f fix) { f.Reasons = []string{"k3s died:\na log line", "dns fails"} },
		" word word ...\n":                     func(f fix) { f.Reasons = []string{strings.Repeat("word ", 99)} },
		"\nwiden-to-14: step 1 failed:\n  | sh: jq: not found\n": func(f fix) {
			f.Verdict, f.Outcome, f.Reasons = "", result.Error, []string{"step 1 failed:\nsh: jq: not found"}
		},
		"\nRollback of widen-to-14: dns fails\n": func(f fix) {
			f.Rollback.Verdict, f.Rollback.Reasons = scenario.NotRestored, []string{"dns fails"}
		},
		"\nKept cluster of widen-to-14: docker exec": func(f fix) { f.Kept = "docker exec" },
	} {
		r := rehearsed(t)
		change(&r.Scenarios[0].Fixes[0])
		out := verdicts(r)
		assert.Contains(t, out, want)
		assert.NotContains(t, out, "echo two", "steps are left to the long form")
		assert.NotContains(t, out, "unique-addresses", "checks are left to the long form")
	}
}

func TestTheVerdictsOnAHealthyClusterHaveNoRecovery(t *testing.T) {
	r := rehearsed(t)
	r.Scenarios[0].NoFault = true
	assert.Regexp(t, `CHANGE +VERDICT +TRAFFIC GAP +API DOWN\nwiden-to-14 +safe +2.5s +6.8s `, verdicts(r))
}

func TestLogTextCannotPoseAsAVerdict(t *testing.T) {
	out := verdicts(withText(t, "\x1b[2J --token=hunter2hunter2\nPASSED in 1s."))
	for _, unwanted := range []string{"\x1b", "hunter2", "\nPASSED"} {
		assert.NotContains(t, out, unwanted)
	}
}
