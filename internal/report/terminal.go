package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
)

// WriteTerminal prints each scenario's diagnosis, each fix's steps and checks, and
// the table of fixes. It ends with one line for the whole run.
func WriteTerminal(w io.Writer, r *result.Report) {
	run := viewOf(r)
	for _, s := range run.Scenarios {
		writeScenario(w, s)
		fmt.Fprintln(w)
	}
	writeFacts(w, "", known([]fact{{"k3repro", run.Version}, {"Repeat with", run.Command}}))
	writeClosing(w, run)
}

func writeClosing(w io.Writer, run *runView) {
	closing := fmt.Sprintf("%s in %s. %s", paint(w, run.Tone, run.Status), duration(run.Duration), run.Tally)
	if run.Offline {
		closing += " The offline image ran, not k3s."
	}
	fmt.Fprintln(w, oneLine(closing))
}

func paint(w io.Writer, t tone, text string) string {
	switch palette := colour.For(w); t {
	case good:
		return palette.Good(text)
	case doubt:
		return palette.Warn(text)
	case bad:
		return palette.Bad(text)
	default:
		return text
	}
}

func writeHeadline(w io.Writer, s scenarioView) {
	fmt.Fprintln(w, oneLine(fmt.Sprintf("== %s: %s in %s. %s", s.Name, paint(w, s.Tone, s.Status), duration(s.Duration), s.Answer())))
	writeFacts(w, "", known([]fact{{"Reason", s.Reason}}))
}

func writeScenario(w io.Writer, s scenarioView) {
	writeHeadline(w, s)
	if s.Diagnosis != nil && len(s.Diagnosis.Findings) > 0 {
		fmt.Fprintln(w)
		findings.Write(w, withoutAdvice(*s.Diagnosis))
	}
	fmt.Fprintln(w)
	for _, f := range s.Fixes {
		if account := f.Account(); len(account)+len(f.Sweeps) > 0 {
			fmt.Fprintf(w, "%s: %s\n", oneLine(f.Name), paint(w, f.Tone, f.Status))
			writeFacts(w, "  ", account)
			if changes := f.WhatItChanged(); len(changes) > 0 {
				fmt.Fprintf(w, "  %s:\n", changesHeading)
				writeFacts(w, "    ", changes)
			}
			writeSweep(w, f.Sweep())
			fmt.Fprintln(w)
		}
	}
	if grid := s.Sweep(); len(grid.Rows) > 0 {
		writeSweep(w, grid)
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
	writeFacts(w, "", s.Facts())
	writeFacts(w, "", s.KeptClusters())
}

// writeSweep gives checks that went alike one row, and names them last, a few to a line.
func writeSweep(w io.Writer, grid sweepGrid) {
	const checksPerLine = 5
	if len(grid.Rows) == 0 {
		return
	}
	rows := [][]string{strings.Split(strings.ToUpper(strings.Join(grid.Moments, "\t"))+"\tCHECKS", "\t")}
	for _, row := range grid.Grouped() {
		var cells []string
		for _, cell := range row.Cells {
			cells = append(cells, cell.Text)
		}
		for checks := range slices.Chunk(strings.Fields(row.Check), checksPerLine) {
			rows = append(rows, append(cells, strings.Join(checks, " ")))
			cells = make([]string, len(row.Cells))
		}
	}
	writeTable(w, "  ", rows)
}

// withoutAdvice keeps the fixes that a detector suggests from burying those that were tried.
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
	add := func(name, status, expected string, costs, marks []string) {
		rows = append(rows, slices.Concat([]string{name, status, expected}, costs, []string{strings.Join(marks, ", ")}))
	}
	for _, f := range s.Fixes {
		add(oneLine(f.Name), strings.TrimSpace(f.Status+" "+f.CaveatNumbers()), f.ExpectedStatus, f.Costs(), f.Marks())
		for _, row := range f.RollbackRows() {
			add("  its rollback", row.Status, row.Expected, row.Costs, row.Marks)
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

// writeFacts sets quoted output behind a bar, so that it cannot pose as a line of the report.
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
