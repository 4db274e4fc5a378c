package steps

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/pkg/scenario"
)

func TestWithAMapStepsHaveProductionsNamesAndAScriptItsOwnText(t *testing.T) {
	words := strings.NewReplacer("{{address server-0}}", "10.1.2.3", "agent-0", "web-7", "eth0", "ens3")
	s := &scenario.Scenario{Cluster: scenario.Cluster{Agents: 1}, Replica: &scenario.Replica{InSourceWords: words.Replace}}
	on := scenario.Targets{"agent-0"}
	described, _ := Describe(s, &scenario.Fix{Steps: []scenario.Step{
		{Exec: &scenario.Exec{Node: on, Script: "ping -I eth0 {{address server-0}}"}},
		{Script: &scenario.Script{Node: on, File: "fix.sh", Text: "ip link set eth0 up"}},
	}})
	assert.Equal(t, "ping -I ens3 10.1.2.3", described[0].Actions[0].Script)
	assert.Empty(t, described[0].Notes)
	assert.Equal(t, "ip link set eth0 up", described[1].Actions[0].Script)
	assert.EqualValues(t, "web-7", described[1].Actions[0].On)
}
