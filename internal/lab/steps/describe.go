package steps

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// Describe returns the steps of a fix and of its rollback, as the runbook prints them.
func Describe(s *scenario.Scenario, fix *scenario.Fix) (steps, rollback []result.Step) {
	p := newPlan(s)
	if p.inSourceWords = fix.InSourceWords; p.inSourceWords == nil && s.Replica != nil {
		p.inSourceWords = s.Replica.InSourceWords
	}
	steps = p.describeAll(fix.Steps)
	return steps, p.describeAll(fix.Rollback)
}

// DescribeChecks returns the checks of a scenario or of a fix, as the runbook prints them.
func DescribeChecks(s *scenario.Scenario, asked []scenario.Check) []result.Step {
	p := newPlan(s)
	var checks []result.Step
	for _, check := range asked {
		step := p.describe(scenario.Step{Exec: &scenario.Exec{Node: scenario.Targets{check.Node}, Command: check.Command}})
		step.Summary = fmt.Sprintf("The check %q must exit with 0.", check.Name)
		checks = append(checks, step)
	}
	return checks
}

func (p *plan) describeAll(steps []scenario.Step) []result.Step {
	var described []result.Step
	for _, step := range steps {
		described = append(described, p.describe(step))
	}
	return described
}

// describe also records in the plan what the step changes.
func (p *plan) describe(step scenario.Step) result.Step {
	described := verbs[verbOf(step)].describe(p, step)
	if p.inSourceWords != nil {
		inSourceWords(&described, p.inSourceWords, step.NeedsHost())
	}
	if step.NeedsHost() {
		return described // A user's own file is printed as it is.
	}
	for i, action := range described.Actions {
		described.Notes = append(described.Notes, p.labOnlyNotes(action.Script)...)
		described.Actions[i].Script = strings.TrimRight(scenario.ExpandAddresses(action.Script, addressOf), "\n")
	}
	described.Notes = slices.Compact(described.Notes)
	return described
}

func labOnly(format string, args ...any) result.Step {
	return result.Step{Summary: fmt.Sprintf(format, args...), LabOnly: true}
}

func withKubectl(script string) []result.Action { return []result.Action{{Script: script}} }

// heredoc passes a text to a command's standard input, with a delimiter that the text does not contain.
func heredoc(command, text string) string {
	end := "END"
	for strings.Contains(text, end) {
		end += "_"
	}
	return fmt.Sprintf("%s <<'%s'\n%s\n%[2]s\n", command, end, strings.TrimRight(text, "\n"))
}

func flowYAML(value any) string {
	var node yaml.Node
	_ = node.Encode(value) // Strings, nodes and a scenario's own types always encode.
	if node.Kind != yaml.ScalarNode {
		node.Style = yaml.FlowStyle
	}
	text, _ := yaml.Marshal(&node)
	return strings.TrimSpace(string(text))
}
