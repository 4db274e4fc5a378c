package rule

import (
	"fmt"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
)

// Fix is a detector.Fix whose texts are templates.
type Fix struct {
	Summary  string
	Commands []Command
	Caution  string
	// RehearsedBy is the scenario/fix that makes the same change in the lab.
	RehearsedBy string
	// InTurn is for commands that take a node out of service. They are given for one node, and the summary says to repeat them.
	InTurn bool
	// If, when set, must hold for the fix to be given.
	If func(Match) bool
}

// Cause is a detector.PossibleCause whose summary is a template.
type Cause struct {
	Detector detector.ID
	Summary  string
	// Command shows whether this is the cause.
	Command Command
}

// Command returns lines for a shell.
type Command func(Match) []string

// Advise fills in the fixes that apply.
func (m Match) Advise(fixes ...Fix) []detector.Fix {
	var advice []detector.Fix
	for _, fix := range fixes {
		// Every fix is filled in, so that any test of a rule finds a mistake in any of its templates.
		filled := detector.Fix{Summary: m.Say(fix.Summary), Caution: m.Say(fix.Caution), RehearsedBy: fix.RehearsedBy}
		target := m
		if fix.InTurn {
			var repeat string
			target.Nodes, repeat = FirstInTurn(m.Nodes)
			filled.Summary += repeat
		}
		for _, command := range fix.Commands {
			filled.Commands = append(filled.Commands, command(target)...)
		}
		if fix.If == nil || fix.If(m) {
			advice = append(advice, filled)
		}
	}
	return advice
}

// FirstInTurn returns the first of the nodes and, if there are others, sentences about them to append to a fix's summary.
// Draining all the nodes at once would leave their pods nowhere to go, and rebooting all servers would stop etcd.
func FirstInTurn(nodes []string) (first []string, repeat string) {
	if nodes = say.Names(nodes); len(nodes) < 2 {
		return nodes, ""
	}
	return nodes[:1], fmt.Sprintf(" The commands are for %s. When it is Ready and runs pods again, repeat them for %s, one node at a time.",
		nodes[0], say.List(nodes[1:]))
}

// Rank fills in the templates of possible causes, and keeps their order.
func (m Match) Rank(causes ...Cause) []detector.PossibleCause {
	return lists.Map(causes, func(c Cause) detector.PossibleCause {
		cause := detector.PossibleCause{Detector: c.Detector, Summary: m.Say(c.Summary)}
		if c.Command != nil {
			cause.Command = strings.Join(c.Command(m), "; ")
		}
		return cause
	})
}

// IfRancher is an If for k3s, k3d and RKE2.
func IfRancher(m Match) bool { return m.Facts.Distro().IsRancher() }

// IfK3s is an If for k3s and k3d.
func IfK3s(m Match) bool { return m.Facts.Distro().IsK3s() }

// IfKubeadm is an If for the other clusters.
func IfKubeadm(m Match) bool { return !IfRancher(m) }

// IfSystemd is an If for k3s and RKE2 that run under systemd.
func IfSystemd(m Match) bool { return IfRancher(m) && m.Facts.Distro().ServerUnit != "" }

// Run is a command for the operator's own machine. Its text is a template: see Match.Shell.
// One that comes out empty is left out.
func Run(text string) Command {
	return placed(text, func(_ distro.Distribution, command string, _ ...string) string { return command })
}

// OnNodes is a command to run inside the finding's nodes.
func OnNodes(text string) Command { return placed(text, distro.Distribution.On) }

// OnHosts is OnNodes for a command about the kernel, the firewall or packages.
// A k3d node shares these with the machine that runs Docker.
func OnHosts(text string) Command { return placed(text, distro.Distribution.OnHost) }

// OnServers is a command to run on every server.
func OnServers(text string) Command {
	return placed(text, func(d distro.Distribution, command string, _ ...string) string { return d.OnServers(command) })
}

// EditOnServers opens a file on every server.
func EditOnServers(path string) Command {
	return placed(path, func(d distro.Distribution, path string, _ ...string) string { return d.EditOnServers(path) })
}

// Log shows the lines of the nodes' logs that match an extended regular expression.
func Log(pattern string) Command { return placed(pattern, distro.Distribution.Log) }

// WhileStopped runs a command on the nodes between a stop and a start of a unit. If one of the three fails, the rest do not run.
func WhileStopped(unit, command string) Command {
	return OnNodes("sudo systemctl stop " + unit + " && " + command + " && sudo systemctl start " + unit)
}

// RestartRancherServers is RestartServers after an edit of the control plane's settings.
// It gives nothing for kubeadm, whose kubelet restarts a pod when its manifest changes.
func RestartRancherServers(m Match) []string {
	if IfKubeadm(m) {
		return nil
	}
	return RestartServers(m)
}

func placed(text string, place func(d distro.Distribution, command string, nodes ...string) string) Command {
	return func(m Match) []string {
		if command := m.Shell(text); command != "" {
			return []string{place(m.Facts.Distro(), command, m.Nodes...)}
		}
		return nil
	}
}

// The commands that many fixes share. All but EditServerConfigs and RestartServers concern the finding's nodes.
var (
	EditConfig                = placed("{{distro.Config}}", distro.Distribution.Edit)
	Restart           Command = func(m Match) []string { return m.Facts.Distro().Service("restart", m.Nodes...) }
	RestartServer     Command = func(m Match) []string { return []string{m.Facts.Distro().ServerService("restart", m.Nodes...)} }
	EditServerConfigs         = EditOnServers("{{distro.Config}}")
	Uncordon                  = Run("kubectl uncordon {{nodes}}")
	DeleteNode                = Run("kubectl delete node {{nodes}}")
	Drain             Command = func(m Match) []string { return []string{distro.Drain(m.Nodes...)} }
	Reboot            Command = func(m Match) []string { return []string{m.Facts.Distro().Reboot(m.Nodes...)} }
	RestartFlannel    Command = func(m Match) []string { return m.Facts.Distro().RestartFlannel(m.Nodes...) }
	RestartServers    Command = func(m Match) []string { return []string{m.Facts.Distro().RestartServers()} }
)
