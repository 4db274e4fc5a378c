package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// maxReasons keeps a fault on hundreds of nodes from filling a report.
const maxReasons = 6

var costHeadings = []string{"Recovery", "Traffic gap", "API down", "Pods lost", "Pods restarted", "Nodes restarted"}

type fixView struct {
	result.Fix
	Caveats []caveat
	// Passed means that the fix and its rollback were judged, as expected and within the budget.
	Passed bool
	// Status is the verdict, or "not judged".
	Status, ExpectedStatus string
	Tone                   colour.Tone
	noFault                bool
}

const notJudged = "not judged"

func fixViewOf(f result.Fix, caveats []caveat, noFault bool) fixView {
	view := fixView{Fix: f, Caveats: caveats, Tone: colour.Neutral, noFault: noFault}
	view.Status, view.ExpectedStatus = cmp.Or(view.verdictText(f.Verdict), notJudged), view.verdictText(f.Expected)
	view.Passed = f.Outcome == result.Passed && f.Verdict != "" && len(f.OverBudget) == 0 && !view.rollbackFailed()
	switch {
	case view.Works():
		view.Tone = colour.Good
	case f.Verdict == scenario.Harmful:
		view.Tone = colour.Bad
	case f.Verdict != "":
		view.Tone = colour.Doubt
	}
	return view
}

// verdictText says "safe" instead of "fixed" on a healthy cluster, where there was nothing to fix.
func (f fixView) verdictText(verdict scenario.Verdict) string {
	if f.noFault && verdict == scenario.Fixed {
		return "safe"
	}
	return string(verdict)
}

func (f fixView) rollbackFailed() bool {
	return f.Rollback != nil && f.Rollback.Verdict != f.Rollback.Expected
}

// Judged reports whether the verdict is final. A verdict other than harmful is not final
// if an error came after it, in a repeat or in the durable stage.
func (f fixView) Judged() bool {
	if f.Verdict == "" {
		return false
	}
	hadNoError := f.Outcome == result.Passed || f.Outcome == result.UnexpectedVerdict
	reachedRollback := f.Rollback != nil && f.Repeats == nil // The rollback starts only after the final verdict.
	return f.Verdict == scenario.Harmful || hadNoError || reachedRollback
}

// Works reports whether the fix removed the fault, lasted, and stayed within its budget.
func (f fixView) Works() bool {
	return f.Judged() && f.Verdict == scenario.Fixed && len(f.OverBudget) == 0 && !f.didNotLast()
}

func (f fixView) didNotLast() bool { return f.Durable != nil && !*f.Durable }

// Unexpected reports whether the fix got another verdict than its file expects.
func (f fixView) Unexpected() bool { return f.Verdict != "" && f.Verdict != f.Expected }

// CaveatNumbers is like [1,2], or empty.
func (f fixView) CaveatNumbers() string {
	if len(f.Caveats) == 0 {
		return ""
	}
	numbers := lists.Map(f.Caveats, func(c caveat) string { return strconv.Itoa(c.Number) })
	return "[" + strings.Join(numbers, ",") + "]"
}

// Marks are the short labels next to the verdict. Notes explain them.
func (f fixView) Marks() []string {
	var marks []string
	mark := func(text string, applies bool) {
		if applies {
			marks = append(marks, text)
		}
	}
	warnings := len(f.Warnings())
	mark("INCOMPLETE", f.Verdict != "" && !f.Judged())
	mark("UNEXPECTED", f.Unexpected())
	mark("OVER BUDGET", len(f.OverBudget) > 0)
	mark(strings.ToUpper(say.Count(warnings, "warning")), warnings > 0)
	mark("not durable", f.didNotLast())
	lasted := f.Durable != nil && *f.Durable
	mark("partly undone", lasted && f.isPartlyUndone())
	mark("durable", lasted && !f.isPartlyUndone())
	mark("waives "+say.ListUpTo(2, f.Waived), len(f.Waived) > 0)
	mark("unsupported", f.Unsupported != "")
	mark("modelled", f.Modelled != "")
	if f.Repeats != nil && f.Verdict != "" {
		marks = append(marks, fmt.Sprintf("%d of %d runs", f.Repeats.Verdicts[f.Verdict], f.Repeats.Runs))
	}
	return marks
}

// Costs has a value for each of the scenario's CostHeadings.
func (f fixView) Costs() []string { return f.costValues(f.Cost, f.Judged()) }

// costValues shows a dash, never 0, for a value that was not measured.
func (f fixView) costValues(cost *result.Cost, judged bool) []string {
	values := slices.Repeat([]string{"-"}, len(costHeadings))
	if cost != nil {
		values = []string{
			"-", duration(cost.LongestTrafficGap), duration(cost.APIDowntime),
			strconv.Itoa(cost.PodsLost), strconv.Itoa(cost.PodsRestarted), strconv.Itoa(cost.NodesRestarted),
		}
		if cost.TimeToRecover != nil {
			values[0] = duration(*cost.TimeToRecover)
		} else if judged {
			values[0] = "none"
		}
	}
	if f.noFault {
		return values[1:]
	}
	return values
}

// verdictRow is a line in the table of verdicts.
type verdictRow struct {
	Name, Status, Expected, CaveatNumbers string
	Tone                                  colour.Tone
	Costs, Marks                          []string
}

// Rows has a row for the fix, and one for its rollback if that ran.
func (f fixView) Rows() []verdictRow {
	rows := []verdictRow{{oneLine(f.Name), f.Status, f.ExpectedStatus, f.CaveatNumbers(), f.Tone, f.Costs(), f.Marks()}}
	if row := f.RollbackRow(); row != nil {
		rows = append(rows, *row)
	}
	return rows
}

// RollbackRow is nil if no rollback ran.
func (f fixView) RollbackRow() *verdictRow {
	r := f.Rollback
	if r == nil {
		return nil
	}
	tones := map[scenario.RollbackVerdict]colour.Tone{scenario.Restored: colour.Good, scenario.NotRestored: colour.Bad}
	row := &verdictRow{
		Name: "  its rollback", Status: cmp.Or(string(r.Verdict), notJudged), Expected: string(r.Expected),
		Tone: cmp.Or(tones[r.Verdict], colour.Neutral), Costs: f.costValues(r.Cost, r.Verdict != ""),
	}
	if r.Verdict != "" && f.rollbackFailed() {
		row.Marks = []string{"UNEXPECTED"}
	}
	return row
}

// Notes are the reasons for the verdict, followed by an explanation of each mark.
func (f fixView) Notes() []fact {
	notes := slices.Concat(reasonFacts("", f.Reasons), labelled("Warning", f.Warnings()), labelled("Over budget", f.OverBudget))
	// For the verdict fixed, the reasons already include this time.
	if f.Watched > 0 && f.Verdict != scenario.Fixed {
		notes = append(notes, fact{"Watched", "for " + duration(f.Watched) + " after the last step"})
	}
	return nonEmpty(append(notes,
		fact{"Waived, so not judged", say.ListUpTo(len(f.Waived), f.Waived)},
		fact{"Unsupported upstream", f.Unsupported},
		fact{"Modelled", f.Modelled},
		fact{"Repeats", f.repeats()},
	))
}

// Explanation is the text under a verdict: the notes, the steps and the rollback.
func (f fixView) Explanation() []fact {
	facts := slices.Concat(f.Notes(), stepFacts("Step", f.Steps), stepFacts("Rollback step", f.RollbackSteps))
	if row := f.RollbackRow(); row != nil {
		facts = append(facts, reasonFacts("Rollback "+row.Status, f.Rollback.Reasons)...)
	}
	return facts
}

func reasonFacts(label string, reasons []string) []fact {
	return limited(maxReasons, labelled(label, reasons))
}

func stepFacts(label string, steps []result.Step) (facts []fact) {
	for i, step := range steps {
		facts = append(facts, fact{fmt.Sprintf("%s %d", label, i+1), oneLine(step.Summary) + "\n" + step.Input})
		facts = append(facts, lists.Map(step.Output, outputFact)...)
	}
	return facts
}

func outputFact(output result.Output) fact {
	const shownLines = 20
	lines, extent := strings.Split(strings.Trim(output.Text, "\n"), "\n"), ""
	if len(lines) > shownLines {
		lines, extent = lines[len(lines)-shownLines:], fmt.Sprintf(", last %d lines (more in report.json)", shownLines)
	}
	return fact{"Output", fmt.Sprintf("On %s%s:\n%s", output.On, extent, strings.Join(lines, "\n"))}
}

func (f fixView) FoundAfterwards() (facts []fact) {
	for _, finding := range f.Remaining {
		facts = append(facts, fact{"Found afterwards", fmt.Sprintf("%s %s: %s", finding.Severity, finding.Detector, finding.Message)})
	}
	return facts
}

func (f fixView) repeats() string {
	if f.Repeats == nil {
		return ""
	}
	var verdicts []string
	unjudged := f.Repeats.Runs
	for _, verdict := range slices.Sorted(maps.Keys(f.Repeats.Verdicts)) {
		if times := f.Repeats.Verdicts[verdict]; verdict != "" {
			verdicts = append(verdicts, fmt.Sprintf("%d %s", times, f.verdictText(verdict)))
			unjudged -= times
		}
	}
	if unjudged > 0 {
		verdicts = append(verdicts, fmt.Sprintf("%d not judged", unjudged))
	}
	parts := []string{fmt.Sprintf("of %s, %s", say.Count(f.Repeats.Runs, "run"), strings.Join(verdicts, ", "))}
	add := func(name string, spread *result.Spread) {
		if spread == nil {
			return
		}
		if low, high := duration(spread.Min), duration(spread.Max); low == high {
			parts = append(parts, name+" always "+high)
		} else {
			parts = append(parts, fmt.Sprintf("%s %s to %s (median %s)", name, low, high, duration(spread.Median)))
		}
	}
	if !f.noFault {
		add("recovery", f.Repeats.TimeToRecover)
	}
	add("traffic gap", f.Repeats.LongestTrafficGap)
	add("API down", f.Repeats.APIDowntime)
	return strings.Join(parts, "; ")
}
