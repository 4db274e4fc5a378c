package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// runbook is one fix as a change to production.
type runbook struct {
	markdown
	s scenarioView
	f fixView
}

func writeRunbook(w io.Writer, run *runView, s scenarioView, f fixView) error {
	b := &runbook{s: s, f: f}
	b.heading(1, b.title())
	b.paragraph(f.Summary)
	b.facts(f.Notes())
	b.checkFirst()
	b.heading(2, "Steps")
	b.paragraph("Save each block as a file, and run it as root with sh -e, unless its step says otherwise. Keep the order: it is the lab's.")
	if b.s.NodeKind != scenario.HostNode {
		b.paragraph("The lab's nodes had no systemd, so the lab did by its own means what a block asks of systemd or of k3s's installer. " +
			"To rehearse those lines too, run again with --node-kind host.")
	}
	b.steps("Step", f.Steps)
	b.changes(2, f)
	b.heading(2, "Measured cost")
	b.cost(f.Cost, f.Costs())
	b.verify()
	b.rollback()
	b.heading(2, "Caveats")
	b.caveats()
	b.heading(2, "The rehearsal")
	b.facts(slices.Concat([]fact{{"Scenario", s.Name}}, s.Facts(), run.Facts()))
	b.block("Repeat it with:", run.Command)
	_, err := io.WriteString(w, strings.TrimSuffix(b.String(), "\n"))
	return err
}

func (b *runbook) title() string {
	but := ""
	if b.f.Rollback != nil && b.f.Rollback.Verdict != scenario.Restored {
		but = ", but its rollback did not work"
	}
	switch f := b.f; {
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

// apiIsDown means that check cannot run before the fix.
func (b *runbook) apiIsDown() bool {
	return slices.ContainsFunc(b.s.Causes(), func(f detector.Finding) bool { return slices.Contains(stopTheAPI, f.Detector) })
}

func (b *runbook) checkFirst() {
	b.heading(2, "Check first")
	b.paragraph("The verdict holds only for a cluster like the one that was rehearsed. Compare the versions and the servers with these:")
	servers := ""
	if b.s.Servers > 0 {
		servers = fmt.Sprint(b.s.Servers)
	}
	b.facts(known([]fact{{"Kubernetes", b.s.KubernetesVersion}, {"Servers", servers}}))
	apiIsDown := b.apiIsDown()
	if apiIsDown {
		b.script("See that production is in the same state. Its API is down, so do this for each server that runs:",
			"k3repro collect --script | ssh SERVER sudo sh >server.tar.gz\nk3repro diagnose server.tar.gz")
	} else {
		b.script("See that production is in the same state:", "kubectl get nodes\n"+string(b.finder()))
	}
	var causes []fact
	for _, cause := range b.s.Causes() {
		causes = append(causes, fact{string(cause.Detector), cause.Message})
	}
	switch {
	case len(causes) > 0:
		b.paragraph("It must name the same cause, and no other error. In the lab it found:")
		b.facts(causes)
	case b.s.NoFault:
		b.paragraph("It must find no error: the change was rehearsed on a healthy cluster.")
	case len(b.s.Symptoms) > 0:
		b.paragraph("No detector named this fault's cause in the lab, so compare its symptoms with yours:")
		b.block("", describeSymptoms(b.s.Symptoms))
	}
	if !apiIsDown {
		b.script("Save what works, to compare with afterwards. It asks before it starts its pods:", "k3repro check --hosts --save before.json")
	}
	b.paragraph("Back up the datastore and the token, which are in /var/lib/rancher/k3s/server. Back up an external database with its own tools.")
	if b.s.Servers > 1 && !apiIsDown {
		b.script("If the servers run k3s's own etcd, do this on one of them:", "PATH=$PATH:/usr/local/bin:/opt/bin k3s etcd-snapshot save")
	}
}

// stopTheAPI are the causes under which nothing that needs the API or a working server can be run.
var stopTheAPI = []detector.ID{"etcd-quorum-lost", "datastore-unreachable"}

func (b *runbook) steps(noun string, steps []result.Step) {
	for i, step := range steps {
		b.heading(3, fmt.Sprintf("%s %d", noun, i+1))
		b.step(step)
	}
}

func (b *runbook) step(step result.Step) {
	if step.LabOnly {
		b.raw("**Lab only.** Production has no such step. ")
	}
	b.paragraph(step.Summary)
	notes := unlabelled(step.Notes)
	if slices.ContainsFunc(step.Actions, func(a result.Action) bool { return strings.Contains(a.Script, safetext.Masked) }) {
		notes = append(notes, fact{"", "A secret is masked here. Take it from the file that was run."})
	}
	b.facts(notes)
	for _, action := range step.Actions {
		b.script(where(action), action.Script)
	}
}

func where(action result.Action) string {
	inLab := "none"
	if len(action.Machines) > 0 {
		inLab = say.ListUpTo(len(action.Machines), action.Machines)
	}
	switch action.On {
	case "":
		return "Where kubectl reaches the cluster:"
	case result.Controller:
		return "Where you run Ansible:"
	case scenario.Servers:
		return "On every server, one at a time (in the lab: " + inLab + "):"
	case scenario.Agents:
		return "On every agent, one at a time (in the lab: " + inLab + "):"
	default:
		return "On your own machine in this role (in the lab: " + string(action.On) + "):"
	}
}

func (b *runbook) cost(cost *result.Cost, values []string) {
	if cost == nil {
		b.paragraph("It was not measured.")
		return
	}
	b.table(b.s.CostHeadings(), [][]string{values})
	b.paragraph("These are the lab's figures. Real hosts take longer to restart, and there are more of them.")
}

// finder is the command that can see the fault on production. The API alone shows none of a host's.
func (b *runbook) finder() detector.Command {
	inAPI := func(source detector.Source) bool { return source.Command == detector.ReadAPI }
	beyondAPI := func(need detector.Need) bool { return !slices.ContainsFunc(need, inAPI) }
	for _, d := range detectors.All() {
		isCause := slices.ContainsFunc(b.s.Causes(), func(f detector.Finding) bool { return f.Detector == d.ID })
		if isCause && slices.ContainsFunc(d.Needs, beyondAPI) {
			return detector.ReadHosts
		}
	}
	return detector.ReadAPI
}

func (b *runbook) verify() {
	b.heading(2, "Verify")
	command := append(strings.Fields(string(b.finder())), "--fail-on", "error")
	for _, cause := range b.s.Causes() {
		if !cause.Symptom && !slices.Contains(command, string(cause.Detector)) {
			command = append(command, "--require", string(cause.Detector))
		}
	}
	b.script("This must exit with 0. If it cannot check something, it names the logs or captures to give it:", shellescape.QuoteCommand(command))
	if b.apiIsDown() {
		b.script("Every check must pass:", "k3repro check")
	} else {
		b.script("This must find no regression. It also lists what changed on the nodes:", "k3repro check --hosts --against before.json")
	}
	for _, check := range slices.Concat(b.s.OwnChecks, b.f.OwnChecks) {
		b.step(check)
	}
	if leftovers := b.f.Leftovers(); len(leftovers) > 0 {
		b.paragraph("In the lab these remained:")
		b.facts(leftovers)
	}
	b.sweep(b.f.Sweep())
}

func (b *runbook) rollback() {
	b.heading(2, "Rollback")
	switch {
	case len(b.f.RollbackSteps) == 0:
		b.paragraph("No rollback was rehearsed. Add rollback steps to the fix's file to have one judged.")
		return
	case b.f.Rollback == nil || b.f.Rollback.Verdict == "":
		b.raw("**The rollback was not judged.**\n\n")
	case b.f.Rollback.Verdict == scenario.Restored:
		b.raw("**restored**: after it, all that worked before the fix worked again.\n\n")
	default:
		b.raw("**not-restored**: these steps did not bring the cluster back. Do not rely on them.\n\n")
	}
	for _, row := range b.f.RollbackRows() {
		b.facts(reasonFacts("", b.f.Rollback.Reasons))
		b.cost(b.f.Rollback.Cost, row.Costs)
	}
	b.steps("Rollback step", b.f.RollbackSteps)
}

func (b *runbook) caveats() {
	var texts []string
	for _, c := range b.f.Caveats {
		texts = append(texts, c.Text)
	}
	b.facts(unlabelled(append(texts, "The lab's nodes were containers on one machine, and ran only the scenario's workloads.")))
}
