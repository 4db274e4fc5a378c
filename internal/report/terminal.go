package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/internal/report/grid"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// WriteTerminal prints each scenario's diagnosis, each fix's steps and checks, and
// the table of fixes. It ends with one line for the whole run.
func WriteTerminal(w io.Writer, r *result.Report) {
	run := viewOf(r)
	for _, s := range run.Scenarios {
		writeScenario(w, s)
		fmt.Fprintln(w)
	}
	writeFacts(w, "", nonEmpty([]fact{{"k3repro", run.Version}, {"Repeat with", run.Command}}))
	writeClosing(w, run)
}

func writeClosing(w io.Writer, run *runView) {
	closing := fmt.Sprintf("%s in %s. %s", paint(w, run.Tone, run.Status), duration(run.Duration), run.Tally)
	if run.Offline {
		closing += " The offline image ran, not k3s."
	}
	fmt.Fprintln(w, oneLine(closing))
}

func paint(w io.Writer, tone colour.Tone, text string) string { return colour.For(w).Paint(tone, text) }

func writeHeadline(w io.Writer, s scenarioView) {
	fmt.Fprintln(w, oneLine(fmt.Sprintf("== %s: %s in %s. %s", s.Name, paint(w, s.Tone, s.Status), duration(s.Duration), s.Answer())))
}

func writeScenario(w io.Writer, s scenarioView) {
	writeHeadline(w, s)
	writeFacts(w, "", nonEmpty([]fact{{"Reason", s.Reason}}))
	if s.Diagnosis != nil && len(s.Diagnosis.Findings) > 0 {
		fmt.Fprintln(w)
		findings.Write(w, withoutAdvice(*s.Diagnosis))
	}
	fmt.Fprintln(w)
	for _, f := range s.Fixes {
		if explanation := f.Explanation(); len(explanation)+len(f.Sweeps) > 0 {
			fmt.Fprintf(w, "%s: %s\n", oneLine(f.Name), paint(w, f.Tone, f.Status))
			writeFacts(w, "  ", explanation)
			if changes := f.WhatItChanged(); len(changes) > 0 {
				fmt.Fprintln(w, "  What it changed:")
				writeFacts(w, "    ", changes)
			}
			writeSweep(w, f.Sweep())
			fmt.Fprintln(w)
		}
	}
	if g := s.Sweep(); len(g.Rows) > 0 {
		writeSweep(w, g)
		fmt.Fprintln(w)
	}
	if len(s.Fixes) > 0 {
		writeFixTable(w, s)
	}
	writeFacts(w, "", s.Warnings())
	for _, c := range s.Caveats {
		fmt.Fprintf(w, "[%d] %s\n", c.Number, oneLine(c.Text))
	}
	if len(s.Fixes)+len(s.Caveats) > 0 {
		fmt.Fprintln(w)
	}
	writeFacts(w, "", append(s.Facts(), s.KeptClusters()...))
}

// writeSweep prints one row for the checks that have the same results. The last column names them.
func writeSweep(w io.Writer, g sweepGrid) {
	const checksPerLine = 5
	if len(g.Rows) == 0 {
		return
	}
	headings := lists.Map(g.Columns, func(column grid.Column) string { return strings.ToUpper(column.Heading) })
	rows := [][]string{append(headings, "CHECKS")}
	for _, same := range lists.GroupBy(g.Rows, func(row grid.Row) string { return fmt.Sprintf("%q", row.Cells) }) {
		cells := lists.Map(same[0].Cells, grid.Cell.String)
		names := strings.Join(lists.Map(same, func(row grid.Row) string { return string(row.Check) }), ", ")
		for line := range slices.Chunk(strings.Fields(names), checksPerLine) {
			rows = append(rows, append(cells, strings.Join(line, " ")))
			cells = make([]string, len(cells))
		}
	}
	writeTable(w, "  ", rows)
}

// withoutAdvice removes the fixes that detectors suggest, so that the fixes that were tested stand out.
func withoutAdvice(d detector.Diagnosis) detector.Diagnosis {
	d.Findings = slices.Clone(d.Findings)
	for i := range d.Findings {
		d.Findings[i].Fixes = nil
	}
	return d
}

// writeFixTable has two lines of headings, which keeps its columns narrow.
func writeFixTable(w io.Writer, s scenarioView) {
	upper, lower := []string{"", "", ""}, []string{strings.ToUpper(s.Noun()), "VERDICT", "EXPECTED"}
	for _, heading := range s.CostHeadings() {
		words := append([]string{""}, strings.Fields(strings.ToUpper(heading))...)
		upper, lower = append(upper, words[len(words)-2]), append(lower, words[len(words)-1])
	}
	rows := [][]string{append(upper, ""), append(lower, "")}
	for _, f := range s.Fixes {
		for _, row := range f.Rows() {
			verdict := []string{row.Name, strings.TrimSpace(row.Status + " " + row.CaveatNumbers), row.Expected}
			rows = append(rows, slices.Concat(verdict, row.Costs, []string{strings.Join(row.Marks, ", ")}))
		}
	}
	writeTable(w, "", rows)
}

func writeTable(w io.Writer, indent string, rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // A Builder does not fail.
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(w, indent+strings.TrimRight(line, " \n"))
	}
}

// writeFacts puts a bar before each line of quoted output, so that it cannot look like a line of the report.
func writeFacts(w io.Writer, indent string, facts []fact) {
	for _, f := range facts {
		first, rest := firstLine(f.Text)
		if f.Label == "" {
			fmt.Fprintf(w, "%s- %s\n", indent, first)
		} else {
			fmt.Fprintf(w, "%s%s: %s\n", indent, oneLine(f.Label), first)
		}
		for line := range strings.Lines(rest) {
			fmt.Fprintf(w, "%s  | %s\n", indent, strings.TrimSuffix(line, "\n"))
		}
	}
}

const (
	// maxReasonLength limits the line that explains a verdict.
	maxReasonLength = 150
	// The last countedCosts costs are counts. The short table leaves them out, and shows only the times.
	countedCosts = 3
)

// WriteVerdicts is the short form of WriteTerminal. It prints each scenario's
// cause, its table of verdicts and one line of reason for each.
func WriteVerdicts(w io.Writer, r *result.Report) {
	run := viewOf(r)
	for _, s := range run.Scenarios {
		writeHeadline(w, s)
		writeFacts(w, "", s.Opening())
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
	cells := func(row verdictRow) []string {
		times := row.Costs[:len(row.Costs)-countedCosts]
		return slices.Concat([]string{row.Name, row.Status}, times, []string{strings.Join(row.Marks, ", ")})
	}
	table := [][]string{lists.Map(cells(verdictRow{Name: s.Noun(), Status: "Verdict", Costs: s.CostHeadings()}), strings.ToUpper)}
	for _, f := range s.Fixes {
		rows := f.Rows()
		if f.Unexpected() {
			rows[0].Marks = append(rows[0].Marks, "expected "+f.ExpectedStatus)
		}
		if f.Cost != nil && f.Cost.PodsLost > 0 {
			rows[0].Marks = append(rows[0].Marks, say.Count(f.Cost.PodsLost, "pod")+" lost")
		}
		table = append(table, lists.Map(rows, cells)...)
	}
	writeTable(w, "", table)
}

// shortReasons has one line for the verdict, one for what changed, and one for a rollback that did not restore the cluster.
// If an error prevented the verdict, it is shown in full, because the user must correct it.
func (f fixView) shortReasons() []fact {
	reasons := []fact{{f.Name, inOneLine(slices.Concat(f.OverBudget, f.Reasons))}}
	if !f.Judged() {
		reasons = reasonFacts(f.Name, f.Reasons)
	}
	reasons = append(reasons, fact{"What " + f.Name + " changed", f.changesInOneLine()})
	if f.Rollback != nil && f.Rollback.Verdict != scenario.Restored {
		reasons = append(reasons, fact{"Rollback of " + f.Name, inOneLine(f.Rollback.Reasons)})
	}
	return nonEmpty(reasons)
}

// inOneLine joins reasons, without the output that they quote.
func inOneLine(reasons []string) string {
	var sentences []string
	for _, reason := range reasons {
		first, _ := firstLine(reason)
		sentences = append(sentences, strings.TrimSuffix(strings.TrimRight(first, ".:"), "; its log ends"))
	}
	line := []rune(strings.Join(sentences, "; "))
	if len(line) <= maxReasonLength {
		return string(line)
	}
	kept := string(line[:maxReasonLength])
	if space := strings.LastIndex(kept, " "); space > 0 {
		kept = kept[:space]
	}
	return kept + " ..."
}

// shortCaveats name the fixes that a caveat is about, unless it is about all of them.
// They leave out the offline image, which the closing line mentions.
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
