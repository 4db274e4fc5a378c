package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
)

const offlineCaveat = "The nodes ran the offline image: upstream Kubernetes and flannel, not k3s."

// tone is the colour of a result. Only what was checked and went well is good.
type tone string

const (
	good    tone = "good"
	doubt   tone = "doubt"
	bad     tone = "bad"
	neutral tone = "neutral"
)

// fact is a labelled piece of text.
type fact struct {
	Label, Text string
}

// runView is a cleaned report, with the words that every format uses for it.
type runView struct {
	*result.Report
	Scenarios []scenarioView
	// Status is PASSED, FAILED, INTERRUPTED, MACHINE FAILURE or NOTHING RAN.
	Status string
	Tone   tone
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
	// A scenario that was cut short did not go either way, so none is named as failed.
	rest := ""
	if all := len(run.Scenarios); all > 1 {
		rest = fmt.Sprintf(" %d of %d scenarios ran to the end as expected.", all-len(failed), all)
	}
	switch {
	case run.Interrupted:
		run.Status, run.Tone, run.Tally = "INTERRUPTED", doubt, "This report is partial."+rest
	case machineFailed:
		run.Status, run.Tone, run.Tally = "MACHINE FAILURE", doubt, "The machine or engine failed, which says nothing about a fix."+rest
	case len(run.Scenarios) == 0:
		run.Status, run.Tone, run.Tally = "NOTHING RAN", doubt, "No scenario was run."
	case len(failed) > 0:
		run.Status, run.Tone = "FAILED", bad
	default:
		run.Status, run.Tone = "PASSED", good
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
	return known([]fact{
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
	// Passed does not rest on Outcome alone: every fix must have been judged.
	Passed bool
	Status string
	Tone   tone
}

type caveat struct {
	Number int
	Text   string
}

func scenarioViewOf(s result.Scenario) scenarioView {
	view := scenarioView{Scenario: s, Passed: s.Outcome == result.Passed && !s.MachineFailure}
	shared := view.number(s.Caveats)
	for _, f := range s.Fixes {
		// A fix's own caveats include the scenario's, with its own cluster's numbers.
		caveats := shared
		if len(f.Caveats) > 0 {
			caveats = view.number(f.Caveats)
		}
		// One failure can end every fix, and is told once.
		f.Reasons = slices.DeleteFunc(slices.Clone(f.Reasons), func(reason string) bool { return reason == s.Reason })
		fix := fixViewOf(f, caveats, s.NoFault)
		view.Fixes = append(view.Fixes, fix)
		view.Passed = view.Passed && fix.Passed
	}
	switch {
	case view.Passed:
		view.Status, view.Tone = string(result.Passed), good
	case s.MachineFailure:
		view.Status, view.Tone = "machine failure", doubt
	case s.Outcome == result.Passed || s.Outcome == "":
		view.Status, view.Tone = "incomplete", doubt
	default:
		view.Status, view.Tone = string(s.Outcome), bad
	}
	return view
}

// number adds the caveats that are new, and gives all of them in order. The
// offline image is always among them if it ran.
func (s *scenarioView) number(texts []string) []caveat {
	if s.Offline && !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, "offline image") }) {
		texts = append(slices.Clip(texts), offlineCaveat)
	}
	for _, text := range texts {
		if !slices.ContainsFunc(s.Caveats, func(c caveat) bool { return c.Text == text }) {
			s.Caveats = append(s.Caveats, caveat{len(s.Caveats) + 1, text})
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Caveats), func(c caveat) bool { return !slices.Contains(texts, c.Text) })
}

// CostHeadings name the values of fixView.Costs. A healthy cluster has nothing to recover from.
func (s scenarioView) CostHeadings() []string {
	if s.NoFault {
		return costHeadings[1:]
	}
	return costHeadings
}

// Causes are the errors that nothing else explains.
func (s scenarioView) Causes() []detector.Finding {
	if s.Diagnosis == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.Diagnosis.Findings), func(f detector.Finding) bool {
		return f.CausedBy != "" || f.Severity != detector.Error
	})
}

// Facts are the conditions that the scenario ran under.
func (s scenarioView) Facts() []fact {
	var images []string
	for _, image := range s.Images {
		images = append(images, image.Role+" "+image.Ref)
	}
	var waits, unchecked []string
	for _, wait := range []struct {
		name   string
		length result.Seconds
	}{
		{"healthy", s.Deadlines.Healthy},
		{"symptoms", s.Deadlines.Symptoms},
		{"diagnosis", s.Deadlines.Diagnosis},
		{"recovery", s.Deadlines.Recovery},
		{"quiet window", s.Deadlines.QuietWindow},
	} {
		if wait.length > 0 {
			waits = append(waits, fmt.Sprintf("%s %gs", wait.name, wait.length))
		}
	}
	for _, stage := range s.Stages {
		if stage.Status == result.StageNotChecked {
			unchecked = append(unchecked, strings.TrimSuffix(fmt.Sprintf("the %s stage: %s", stage.Name, stage.Detail), ": "))
		}
	}
	reproduced := ""
	if s.Clusters > 0 && (len(s.Symptoms) > 0 || s.Outcome == result.NotReproduced) {
		reproduced = fmt.Sprintf("on %d of %s", s.Reproduced, say.Count(s.Clusters, "cluster"))
	}
	return known([]fact{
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
	return known(facts)
}

// KeptClusters are the commands that reach the clusters that were left up.
func (s scenarioView) KeptClusters() []fact {
	var kept []fact
	for _, f := range s.Fixes {
		kept = append(kept, fact{"Kept cluster of " + f.Name, f.Kept})
	}
	if !slices.ContainsFunc(kept, func(f fact) bool { return f.Text == s.Kept }) {
		kept = append(kept, fact{"Kept cluster", s.Kept})
	}
	return known(kept)
}

func unlabelled(texts []string) (facts []fact) {
	for _, text := range texts {
		facts = append(facts, fact{"", text})
	}
	return facts
}

func known(facts []fact) []fact {
	return slices.DeleteFunc(facts, func(f fact) bool { return f.Text == "" })
}
