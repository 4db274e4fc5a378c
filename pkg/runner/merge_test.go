package runner

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/trial"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func judged(outcome result.Outcome, verdict scenario.Verdict, gap result.Seconds) trial.Result {
	return trial.Result{
		Scenario: result.Scenario{Outcome: outcome, Clusters: 1, Reproduced: 1},
		Fix:      result.Fix{Outcome: outcome, Verdict: verdict, Cost: &result.Cost{LongestTrafficGap: gap}},
	}
}

func TestOneBadRunIsNotHiddenByGoodOnes(t *testing.T) {
	s := &scenario.Scenario{Name: "s", Fixes: []scenario.Fix{{Name: "steady"}, {Name: "flaky"}}}
	good := func(gap result.Seconds) trial.Result { return judged(result.Passed, scenario.Fixed, gap) }
	unseen := trial.Result{Scenario: result.Scenario{Outcome: result.NotReproduced, Clusters: 1}, Fix: result.Fix{Outcome: result.NotReproduced}}

	got := merge(plansOf(s, Options{Repeat: 3}), []trial.Result{
		good(4), unseen, good(1),
		judged(result.UnexpectedVerdict, scenario.Ineffective, 0), judged(result.UnexpectedVerdict, scenario.Harmful, 60), good(2),
	})

	assert.Equal(t, result.NotReproduced, got.Outcome)
	assert.Equal(t, []int{5, 6}, []int{got.Reproduced, got.Clusters})
	require.Len(t, got.Fixes, 2)
	assert.Equal(t, &result.Spread{Min: 1, Median: 2.5, Max: 4}, got.Fixes[0].Repeats.LongestTrafficGap)
	assert.Equal(t, scenario.Harmful, got.Fixes[1].Verdict)
	assert.Equal(t, map[scenario.Verdict]int{scenario.Fixed: 1, scenario.Ineffective: 1, scenario.Harmful: 1}, got.Fixes[1].Repeats.Verdicts)
}
