// Package procedure turns the steps of a fix into what an operator types on real k3s hosts.
package procedure

import (
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// Of gives the steps of a fix, and those of its rollback.
func Of(s *scenario.Scenario, fix *scenario.Fix) (steps, rollback []result.Step) {
	l := brokenLab(s)
	steps = l.describeAll(fix.Steps)
	return steps, l.describeAll(fix.Rollback)
}

// Checks gives a scenario's own checks.
func Checks(s *scenario.Scenario) []result.Step {
	l := brokenLab(s)
	var checks []result.Step
	for _, check := range s.Checks {
		step := l.describe(scenario.Step{Exec: &scenario.Exec{Node: scenario.Targets{check.Node}, Command: check.Command}})
		step.Summary = fmt.Sprintf("The check %q must exit with 0.", check.Name)
		checks = append(checks, step)
	}
	return checks
}

func (l *lab) describeAll(steps []scenario.Step) []result.Step {
	var described []result.Step
	for _, step := range steps {
		described = append(described, l.describe(step))
	}
	return described
}

// describe also notes what the step changes in the lab.
func (l *lab) describe(step scenario.Step) result.Step {
	described := l.translate(step)
	for i, action := range described.Actions {
		described.Notes = append(described.Notes, l.madeUp(action.Script)...)
		described.Actions[i].Script = strings.TrimRight(scenario.ExpandAddresses(action.Script, addressOf), "\n")
	}
	described.Notes = slices.Compact(described.Notes)
	return described
}

func (l *lab) translate(step scenario.Step) result.Step {
	switch {
	case step.Exec != nil:
		return l.exec(*step.Exec)
	case step.Kubectl != nil:
		command := "kubectl " + shellescape.QuoteCommand(step.Kubectl)
		return result.Step{Summary: "Run " + command, Actions: withKubectl(command)}
	case step.Apply != "":
		return result.Step{Summary: "Apply a manifest.", Input: step.Apply, Actions: withKubectl(feed("kubectl apply -f -", step.Apply))}
	case step.Configure != nil:
		return l.configure(*step.Configure)
	case step.RestartK3s != nil:
		return result.Step{Summary: "Restart k3s on " + inTurn(step.RestartK3s) + ".", Actions: l.onEach(step.RestartK3s, restartScript)}
	case step.Reboot != nil:
		return l.reboot(step.Reboot)
	case step.Upgrade != nil:
		return l.upgrade(*step.Upgrade)
	case step.StopNode != nil:
		return l.powerOff(step.StopNode)
	case step.Retire != nil:
		return l.powerOff(step.Retire)
	case step.AddAgent != nil:
		return l.addAgent(*step.AddAgent)
	case step.ReplaceNode != nil:
		return l.replace(*step.ReplaceNode)
	case step.RegisterNodes != nil:
		l.standIns = append(l.standIns, string(step.RegisterNodes.Prefix))
		return labOnly("Register %s with no kubelet.", say.Count(step.RegisterNodes.Count, "Node"))
	case step.AddHost != nil:
		l.add(scenario.Target(step.AddHost.Name), sideHost)
		return labOnly("Start the side host %s.", step.AddHost.Name)
	case step.Rebuild != nil:
		return rebuild(*step.Rebuild)
	case step.WaitFor != nil:
		return result.Step{Summary: "Wait until this is seen: " + flowYAML(step.WaitFor)}
	}
	return result.Step{}
}

func labOnly(format string, args ...any) result.Step {
	return result.Step{Summary: fmt.Sprintf(format, args...), LabOnly: true}
}

func withKubectl(script string) []result.Action { return []result.Action{{Script: script}} }

func (l *lab) exec(exec scenario.Exec) result.Step {
	script, manner := exec.Script, ""
	if script == "" {
		script = shellescape.QuoteCommand(exec.Command)
	}
	step := result.Step{Input: script}
	if exec.Background {
		script, manner = "nohup sh -ec "+shellescape.Quote(script)+" &", " in the background"
	}
	if exec.AtBoot != "" {
		manner += " now and at every boot"
		step.Notes = []string{"Also have this run at every boot, before k3s: from a systemd unit, or your firewall's saved rules."}
	}
	step.Summary = fmt.Sprintf("Run%s on %s:", manner, inTurn(exec.Node))
	step.Actions = l.onEach(exec.Node, always(script))
	return step
}

const awaitServer = "until kubectl get --raw /readyz; do sleep 2; done"

func restartScript(r role) string {
	if r == server {
		return "systemctl restart k3s\n" + awaitServer
	}
	return "systemctl restart k3s-agent"
}

func (l *lab) reboot(targets scenario.Targets) result.Step {
	l.setStopped(targets, false)
	return result.Step{
		Summary: "Reboot " + inTurn(targets) + ".",
		Actions: l.onEach(targets, always("systemctl reboot")),
		Notes:   []string{"Wait until k3s is up on a machine before you take the next. The lab did not drain them."},
	}
}

func (l *lab) powerOff(targets scenario.Targets) result.Step {
	step := result.Step{Summary: "Power off " + inTurn(targets) + ".", Actions: l.onEach(targets, always("systemctl poweroff"))}
	l.setStopped(targets, true)
	return step
}

func rebuild(network scenario.Network) result.Step {
	return result.Step{
		Summary: "Build a new cluster with " + describeSettings(settingsOf(network, false)) + ", and move the live nodes and workloads to it.",
		Notes: []string{"No command does this: use your own provisioning. The lab deleted the old cluster first, " +
			"applied its manifests again, and moved no data."},
	}
}

// feed gives a command a text on its standard input, with an end mark that the text does not hold.
func feed(command, text string) string {
	end := "END"
	for strings.Contains(text, end) {
		end += "_"
	}
	return fmt.Sprintf("%s <<'%s'\n%s\n%[2]s\n", command, end, strings.TrimRight(text, "\n"))
}
