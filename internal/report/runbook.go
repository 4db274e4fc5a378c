package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// runbook fills runbook.md.tmpl, which says how to apply one fix to production.
type runbook struct {
	Run      *runView
	Scenario scenarioView
	Fix      fixView
}

func (b runbook) write(w io.Writer, run *runView) error {
	b.Run = run
	return renderMarkdown(w, "runbook.md.tmpl", b)
}

func (b runbook) Title() string {
	but := ""
	if b.Fix.Rollback != nil && b.Fix.Rollback.Verdict != scenario.Restored {
		but = ", but its rollback did not work"
	}
	switch f := b.Fix; {
	case f.Works() && f.noFault:
		return "Runbook: " + f.Name + " was safe in the rehearsal" + but
	case f.Works():
		return "Runbook: " + f.Name + " fixed the fault in the rehearsal" + but
	case !f.Judged():
		return "DO NOT APPLY: " + f.Name + " was not judged in the rehearsal"
	case f.Verdict == scenario.Fixed:
		return "DO NOT APPLY: " + f.Name + " exceeded its budget in the rehearsal"
	default:
		return fmt.Sprintf("DO NOT APPLY: %s was %s in the rehearsal", f.Name, f.Verdict)
	}
}

func (b runbook) isCause(id detector.ID) bool {
	return slices.ContainsFunc(b.Scenario.Causes(), func(f detector.Finding) bool { return f.Detector == id })
}

// APIIsDown reports whether the fault stops the API, so that kubectl and check cannot run before the fix.
func (b runbook) APIIsDown() bool {
	return b.isCause("etcd-quorum-lost") || b.isCause("datastore-unreachable")
}

// DiagnoseCommand is the command that can find the fault on production. The API does not show a host's faults.
func (b runbook) DiagnoseCommand() detector.Command {
	inAPI := func(source detector.Source) bool { return source.Command == detector.ReadAPI }
	beyondAPI := func(need detector.Need) bool { return !slices.ContainsFunc(need, inAPI) }
	for _, d := range detectors.All() {
		if b.isCause(d.ID) && slices.ContainsFunc(d.Needs, beyondAPI) {
			return detector.ReadHosts
		}
	}
	return detector.ReadAPI
}

func isBuiltIn(id detector.ID) bool { return len(detectors.Only(id)) > 0 }

// CustomCauses names the causes that a user's own detectors found. The k3repro command does not know them.
func (b runbook) CustomCauses() (ids []string) {
	for _, cause := range b.Scenario.Causes() {
		if !isBuiltIn(cause.Detector) {
			ids = append(ids, string(cause.Detector))
		}
	}
	return lists.Unique(ids)
}

// VerifyCommand fails if the fault is still there, or if its detector could not check.
func (b runbook) VerifyCommand() string {
	command := append(strings.Fields(string(b.DiagnoseCommand())), "--fail-on", "error")
	for _, cause := range b.Scenario.Causes() {
		if id := string(cause.Detector); isBuiltIn(cause.Detector) && !cause.Symptom && !slices.Contains(command, id) {
			command = append(command, "--require", id)
		}
	}
	return shellescape.QuoteCommand(command)
}

// Cost labels the values of a cost. It is empty if the cost was not measured.
func (b runbook) Cost(cost *result.Cost, values []string) []fact {
	if cost == nil {
		return nil
	}
	return b.Scenario.costFacts(values)
}

func (b runbook) RollbackReasons() []fact { return reasonFacts("", b.Fix.Rollback.Reasons) }

func hasMaskedSecret(s result.Step) bool {
	return slices.ContainsFunc(s.Actions, func(a result.Action) bool { return strings.Contains(a.Script, safetext.Masked) })
}

// where is the caption of a script.
func where(action result.Action) string {
	inLab := cmp.Or(say.ListUpTo(len(action.Machines), action.Machines), "none")
	switch action.On {
	case "":
		return "On a machine where kubectl reaches the cluster:"
	case result.Controller:
		return "On the machine where you run Ansible:"
	case scenario.Servers, scenario.Agents:
		return "On every " + strings.TrimSuffix(string(action.On), "s") + ", one at a time (in the lab: " + inLab + "):"
	default:
		return "On your own machine in this role (in the lab: " + string(action.On) + "):"
	}
}
