package steps

import (
	"context"
	"reflect"
	"strings"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// verb is all that the lab and the runbook know about one field of scenario.Step.
type verb struct {
	// describe gives the step as the runbook prints it, and notes in the plan what the step changes.
	describe func(*plan, scenario.Step) result.Step
	// run takes the step in the lab.
	run func(context.Context, Runner, scenario.Step) error
	// startsK3s marks a step that boots something, which takes all the CPU that it can get.
	startsK3s bool
	// leavesPodsAlone marks a step that does not touch the running nodes, so pods may be ending while it runs.
	leavesPodsAlone bool
}

// verbs has one line for each field of scenario.Step, under the field's name in a file.
var verbs = map[string]verb{
	"addAgent":      addAgentVerb,
	"addHost":       addHostVerb,
	"apply":         applyVerb,
	"clusterReset":  clusterResetVerb,
	"configure":     configureVerb,
	"exec":          execVerb,
	"kubectl":       kubectlVerb,
	"playbook":      playbookVerb,
	"reboot":        rebootVerb,
	"rebuild":       rebuildVerb,
	"registerNodes": registerNodesVerb,
	"replaceNode":   replaceNodeVerb,
	"restartK3s":    restartK3sVerb,
	"retire":        retireVerb,
	"script":        scriptVerb,
	"stopNode":      stopNodeVerb,
	"upgrade":       upgradeVerb,
	"waitFor":       waitForVerb,
}

// verbOf names the field that is set. Validation has made sure that there is exactly one.
func verbOf(step scenario.Step) string {
	for field, value := range reflect.ValueOf(step).Fields() {
		if !value.IsZero() {
			name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
			return name
		}
	}
	return ""
}

// StartsK3s reports whether a step boots something.
func StartsK3s(step scenario.Step) bool { return verbs[verbOf(step)].startsK3s }

// LeavesPodsAlone reports whether a step leaves the running nodes as they are.
func LeavesPodsAlone(step scenario.Step) bool { return verbs[verbOf(step)].leavesPodsAlone }
