package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// longestReason is the most characters that are shown of why a fix got its verdict.
	longestReason = 150
	// countedCosts is how many of the last costHeadings count things. The short table shows only the times before them.
	countedCosts = 3
)

// WriteVerdicts is the short form of WriteTerminal. It prints each scenario's
// cause, its table of verdicts and one line of reason for each.
func WriteVerdicts(w io.Writer, r *result.Report) {
	run := viewOf(r)
	for _, s := range run.Scenarios {
		writeHeadline(w, s)
		for _, cause := range s.Causes() {
			fmt.Fprintf(w, "Cause: %s: %s\n", cause.Detector, oneLine(cause.Message))
		}
		if len(s.Fixes) > 0 {
			fmt.Fprintln(w)
			writeVerdictTable(w, s)
			fmt.Fprintln(w)
		}
		for _, f := range s.Fixes {
			writeFacts(w, "", f.shortReasons())
		}
		writeFacts(w, "", slices.Concat(s.Warnings(), s.shortCaveats(), s.KeptClusters()))
		fmt.Fprintln(w)
	}
	writeClosing(w, run)
}

func writeVerdictTable(w io.Writer, s scenarioView) {
	var rows [][]string
	add := func(name, status string, costs, marks []string) {
		rows = append(rows, slices.Concat([]string{name, status}, costs[:len(costs)-countedCosts], []string{strings.Join(marks, ", ")}))
	}
	add(s.Noun(), "Verdict", s.CostHeadings(), nil)
	for i, heading := range rows[0] {
		rows[0][i] = strings.ToUpper(heading)
	}
	for _, f := range s.Fixes {
		marks := f.Marks()
		if f.Unexpected() {
			marks = append(marks, "expected "+f.ExpectedStatus)
		}
		if f.Cost != nil && f.Cost.PodsLost > 0 {
			marks = append(marks, say.Count(f.Cost.PodsLost, "pod")+" lost")
		}
		add(oneLine(f.Name), f.Status, f.Costs(), marks)
		for _, row := range f.RollbackRows() {
			add("  its rollback", row.Status, row.Costs, row.Marks)
		}
	}
	writeTable(w, "", rows)
}

// shortReasons has one line for the verdict, one for what changed, and one for a rollback that did not restore the cluster.
// An error that kept a fix from being judged is given whole, since the user must mend it.
func (f fixView) shortReasons() []fact {
	reasons := []fact{{f.Name, inOneLine(slices.Concat(f.OverBudget, f.Reasons))}}
	if !f.Judged() {
		reasons = reasonFacts(f.Name, f.Reasons)
	}
	reasons = append(reasons, fact{"What " + f.Name + " changed", f.changesInOneLine()})
	if f.Rollback != nil && f.Rollback.Verdict != scenario.Restored {
		reasons = append(reasons, fact{"Rollback of " + f.Name, inOneLine(f.Rollback.Reasons)})
	}
	return known(reasons)
}

// inOneLine joins reasons, without the output that they quote.
func inOneLine(reasons []string) string {
	var sentences []string
	for _, reason := range reasons {
		first, _ := firstLine(reason)
		sentences = append(sentences, strings.TrimSuffix(strings.TrimRight(first, ".:"), "; its log ends"))
	}
	line := []rune(strings.Join(sentences, "; "))
	if len(line) <= longestReason {
		return string(line)
	}
	kept := string(line[:longestReason])
	if space := strings.LastIndex(kept, " "); space > 0 {
		kept = kept[:space]
	}
	return kept + " ..."
}

// shortCaveats name the fixes that a caveat is about, unless it is about all. The closing line tells of the offline image.
func (s scenarioView) shortCaveats() (notes []fact) {
	for _, c := range s.Caveats {
		label := "Note"
		fixes := s.fixesThat(func(f fixView) bool { return slices.Contains(f.Caveats, c) })
		if len(fixes) > 0 && len(fixes) < len(s.Fixes) {
			label += " on " + say.ListUpTo(len(fixes), fixes)
		}
		if c.Text != offlineCaveat || !s.Offline {
			notes = append(notes, fact{label, oneLine(c.Text)})
		}
	}
	return notes
}
