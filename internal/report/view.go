package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
)

const offlineCaveat = "The nodes ran the offline image: upstream Kubernetes and flannel, not k3s."

// runView is a cleaned report, with the wording that all formats share.
type runView struct {
	*result.Report
	Scenarios []scenarioView
	// Status is PASSED, FAILED, INTERRUPTED, MACHINE FAILURE or NOTHING RAN.
	Status string
	Tone   colour.Tone
	// Tally is the sentence that follows Status.
	Tally   string
	Offline bool
}

func viewOf(r *result.Report) *runView {
	run := &runView{Report: cleaned(r)}
	var failed []string
	machineFailed := false
	for _, s := range run.Report.Scenarios {
		view := scenarioViewOf(s)
		run.Scenarios = append(run.Scenarios, view)
		run.Offline = run.Offline || s.Offline
		machineFailed = machineFailed || s.MachineFailure
		if !view.Passed {
			failed = append(failed, s.Name)
		}
	}
	run.Tally = tallyOf(run.Scenarios, failed)
	// After an interrupt or a machine failure, unfinished scenarios are not called failed.
	rest := ""
	if all := len(run.Scenarios); all > 1 {
		rest = fmt.Sprintf(" %d of %d scenarios ran to the end as expected.", all-len(failed), all)
	}
	switch {
	case run.Interrupted:
		run.Status, run.Tone, run.Tally = "INTERRUPTED", colour.Doubt, "This report is partial."+rest
	case machineFailed:
		run.Status, run.Tone = "MACHINE FAILURE", colour.Doubt
		run.Tally = "The machine or Docker failed. This says nothing about a fix." + rest
	case len(run.Scenarios) == 0:
		run.Status, run.Tone, run.Tally = "NOTHING RAN", colour.Doubt, "No scenario was run."
	case len(failed) > 0:
		run.Status, run.Tone = "FAILED", colour.Bad
	default:
		run.Status, run.Tone = "PASSED", colour.Good
	}
	if r.Shard != nil {
		run.Tally += fmt.Sprintf(" This is only shard %d of %d.", r.Shard.Index, r.Shard.Count)
	}
	return run
}

func tallyOf(scenarios []scenarioView, failed []string) string {
	switch all := len(scenarios); {
	case all == 1 && len(failed) == 0:
		return scenarios[0].Name + " went as expected."
	case all == 1:
		return scenarios[0].Name + " did not go as expected."
	case len(failed) == 0:
		return fmt.Sprintf("All %d scenarios went as expected.", all)
	default:
		return fmt.Sprintf("%d of %d scenarios did not go as expected: %s.", len(failed), all, say.ListUpTo(5, failed))
	}
}

// Facts say when and with what the run was made.
func (r *runView) Facts() []fact {
	started := ""
	if !r.Started.IsZero() {
		started = r.Started.UTC().Format("2006-01-02 15:04:05 UTC")
	}
	return nonEmpty([]fact{
		{"k3repro", r.Version},
		{"Engine", r.Engine},
		{"Started", started},
		{"Took", duration(r.Duration)},
		{"Files run", strings.Join(r.Inputs, ", ")},
	})
}

type scenarioView struct {
	result.Scenario
	Fixes []fixView
	// Caveats are those of the scenario and of all its fixes, which refer to them by number.
	Caveats []caveat
	// Passed needs a passed Outcome, and a verdict for every fix.
	Passed bool
	Status string
	Tone   colour.Tone
}

type caveat struct {
	Number int
	Text   string
}

func scenarioViewOf(s result.Scenario) scenarioView {
	view := scenarioView{Scenario: s, Passed: s.Outcome == result.Passed && !s.MachineFailure}
	shared := view.addCaveats(s.Caveats)
	for _, f := range s.Fixes {
		// If a fix has caveats, they include the scenario's, with the figures of the fix's own cluster.
		caveats := shared
		if len(f.Caveats) > 0 {
			caveats = view.addCaveats(f.Caveats)
		}
		// A failure that ended every fix is shown once, as the reason of the scenario.
		f.Reasons = lists.Filter(f.Reasons, func(reason string) bool { return reason != s.Reason })
		fix := fixViewOf(f, caveats, s.NoFault)
		view.Fixes = append(view.Fixes, fix)
		view.Passed = view.Passed && fix.Passed
	}
	switch {
	case view.Passed:
		view.Status, view.Tone = string(result.Passed), colour.Good
	case s.MachineFailure:
		view.Status, view.Tone = "machine failure", colour.Doubt
	case s.Outcome == result.Passed || s.Outcome == "":
		view.Status, view.Tone = "incomplete", colour.Doubt
	default:
		view.Status, view.Tone = string(s.Outcome), colour.Bad
	}
	return view
}

// addCaveats numbers the texts that are new, and returns the caveats for all the texts.
// It adds the caveat about the offline image, if that image ran.
func (s *scenarioView) addCaveats(texts []string) []caveat {
	if s.Offline && !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, "offline image") }) {
		texts = append(slices.Clip(texts), offlineCaveat)
	}
	for _, text := range texts {
		if !slices.ContainsFunc(s.Caveats, func(c caveat) bool { return c.Text == text }) {
			s.Caveats = append(s.Caveats, caveat{len(s.Caveats) + 1, text})
		}
	}
	return lists.Filter(s.Caveats, func(c caveat) bool { return slices.Contains(texts, c.Text) })
}

// CostHeadings name the values of fixView.Costs. A healthy cluster has nothing to recover from.
func (s scenarioView) CostHeadings() []string {
	if s.NoFault {
		return costHeadings[1:]
	}
	return costHeadings
}

func (s scenarioView) costFacts(values []string) (facts []fact) {
	for i, heading := range s.CostHeadings() {
		facts = append(facts, fact{heading, values[i]})
	}
	return facts
}

// Causes are the errors that no other finding explains.
func (s scenarioView) Causes() []detector.Finding {
	if s.Diagnosis == nil {
		return nil
	}
	return lists.Filter(s.Diagnosis.Findings, func(f detector.Finding) bool { return f.CausedBy == "" && f.Severity == detector.Error })
}

// Opening is why the scenario did not pass, and the causes that were found.
func (s scenarioView) Opening() []fact {
	facts := []fact{{"Reason", s.Reason}}
	for _, cause := range s.Causes() {
		facts = append(facts, fact{"Cause", oneLine(fmt.Sprintf("%s: %s", cause.Detector, cause.Message))})
	}
	return nonEmpty(facts)
}

func (s scenarioView) SymptomText() string {
	lines := lists.Map(s.Symptoms, func(quote evidence.Quote) string { return oneLine(findings.Place(quote.Source) + ": " + quote.Text) })
	return strings.Join(lines, "\n")
}

func (s scenarioView) DiagnosisText() string {
	var text strings.Builder
	if s.Diagnosis != nil {
		findings.Write(&text, *s.Diagnosis)
	}
	return text.String()
}

// Facts are the conditions that the scenario ran under.
func (s scenarioView) Facts() []fact {
	images := lists.Map(s.Images, func(image result.Image) string { return image.Role + " " + image.Ref })
	var waits, unchecked []string
	wait := func(name string, length result.Seconds) {
		if length > 0 {
			waits = append(waits, fmt.Sprintf("%s %gs", name, length))
		}
	}
	wait("healthy", s.Deadlines.Healthy)
	wait("symptoms", s.Deadlines.Symptoms)
	wait("diagnosis", s.Deadlines.Diagnosis)
	wait("recovery", s.Deadlines.Recovery)
	wait("quiet window", s.Deadlines.QuietWindow)
	for _, stage := range s.Stages {
		if stage.Status == result.StageNotChecked {
			unchecked = append(unchecked, strings.TrimSuffix(fmt.Sprintf("the %s stage: %s", stage.Name, stage.Detail), ": "))
		}
	}
	reproduced := ""
	if expectsSymptoms := len(s.Symptoms) > 0 || s.Outcome == result.NotReproduced; expectsSymptoms && s.Clusters > 0 {
		reproduced = fmt.Sprintf("on %d of %s", s.Reproduced, say.Count(s.Clusters, "cluster"))
	}
	return nonEmpty([]fact{
		{"Reproduced", reproduced},
		{"Not checked", strings.Join(unchecked, "; ")},
		{"Kubernetes", s.KubernetesVersion},
		{"Images", strings.Join(images, ", ")},
		{"Deadlines", strings.Join(waits, ", ")},
	})
}

// Checks say which detectors ran, and on what.
func (s scenarioView) Checks() []fact {
	if s.Diagnosis == nil {
		return nil
	}
	facts := []fact{{"Diagnosed from", s.Evidence}, {"Checked", say.ListUpTo(len(s.Diagnosis.Checked), s.Diagnosis.Checked)}}
	for _, skipped := range s.Diagnosis.NotChecked {
		facts = append(facts, fact{"Not checked", fmt.Sprintf("%s: %s", skipped.Detector, skipped.Reason)})
	}
	return nonEmpty(facts)
}

// KeptClusters are the commands that reach the clusters that were left up.
func (s scenarioView) KeptClusters() []fact {
	kept := lists.Map(s.Fixes, func(f fixView) fact { return fact{"Kept cluster of " + f.Name, f.Kept} })
	if !slices.ContainsFunc(kept, func(f fact) bool { return f.Text == s.Kept }) {
		kept = append(kept, fact{"Kept cluster", s.Kept})
	}
	return nonEmpty(kept)
}
