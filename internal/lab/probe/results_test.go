package probe

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func TestChecksWithOneNameAreJudgedApart(t *testing.T) {
	m := &Monitor{cluster: &cluster.Cluster{}}
	for _, passes := range []bool{true, false, true} {
		added := newCheck(scenario.Check{Name: "web", Node: "agent-0"}, m.checks)
		for range minFailures {
			added.record(passes, time.Now())
		}
		m.checks = append(m.checks, added)
	}
	results := m.Results()
	assert.True(t, results[`check "web"`].Passing)
	assert.Equal(t, Result{}, results[`check "web" number 2, on agent-0`])
	assert.Contains(t, results, Name(`check "web" number 2, on agent-0`))
	assert.True(t, results[`check "web" number 3, on agent-0`].Passing)
	assert.True(t, m.CheckFails("web"))
	assert.False(t, m.CheckFails("db"))
}
