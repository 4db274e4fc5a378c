package findings

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/evidence"
)

func TestABriefReportSaysAllIsWellOnlyIfAllWasTried(t *testing.T) {
	attempt := func(check evidence.SweepCheck) evidence.SweepAttempt {
		return evidence.SweepAttempt{Check: check, From: "a"}
	}
	brief := func(optional bool) string {
		report, err := NewReport(&evidence.Evidence{
			Sweep: []evidence.SweepResult{
				{SweepAttempt: attempt(evidence.SweepDNS), Status: evidence.SweepPassed},
				{SweepAttempt: attempt(evidence.SweepEgress), Status: evidence.SweepNotChecked, Detail: "the reason", Optional: optional},
			},
			Gaps: []evidence.Gap{{What: "ip_forward on node a", Reason: "refused"}},
		}, nil)
		require.NoError(t, err)
		report.Brief = true
		var text strings.Builder
		require.NoError(t, report.WriteText(&text))
		assert.Contains(t, text.String(), "egress: the reason")
		assert.Contains(t, text.String(), "ip_forward on node a: refused")
		return text.String()
	}
	assert.Contains(t, brief(true), "All is well: 1 check passed on node a")
	assert.Less(t, strings.Count(brief(true), "\n"), 12)
	assert.NotContains(t, brief(false), "All is well")
}
