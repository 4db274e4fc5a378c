package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
)

// markdown builds a document. Its methods take plain text, except where they say otherwise.
type markdown struct {
	text strings.Builder
}

func (md *markdown) String() string { return md.text.String() }

// raw takes text that is Markdown already.
func (md *markdown) raw(text string) { md.text.WriteString(text) }

func writeMarkdown(w io.Writer, run *runView) error {
	var md markdown
	md.heading(1, "k3repro: "+run.Status)
	md.paragraph(run.Tally)
	if run.Offline {
		md.raw("> " + mdText(offlineCaveat) + "\n\n")
	}
	if len(run.Scenarios) > 1 {
		var rows [][]string
		for _, s := range run.Scenarios {
			rows = append(rows, []string{mdText(s.Name), boldUnless(s.Passed, s.Status), mdText(s.Answer()), duration(s.Duration)})
		}
		md.table([]string{"Scenario", "Outcome", "Result", "Took"}, rows)
	}
	for _, s := range run.Scenarios {
		md.scenario(s)
	}
	md.heading(2, "This run")
	md.facts(run.Facts())
	md.block("Repeat it with:", run.Command)
	_, err := io.WriteString(w, strings.TrimSuffix(md.String(), "\n"))
	return err
}

func (md *markdown) scenario(s scenarioView) {
	md.heading(2, s.Name+": "+s.Status)
	md.paragraph(s.Summary)
	md.raw(boldUnless(false, s.Answer()) + "\n\n")
	opening := []fact{{"Reason", s.Reason}}
	for _, cause := range s.Causes() {
		opening = append(opening, fact{"Cause", fmt.Sprintf("%s: %s", cause.Detector, cause.Message)})
	}
	md.facts(known(opening))

	var rows [][]string
	verdict := func(status string, marks []string) string {
		return strings.Join(slices.Concat([]string{boldUnless(false, status)}, marks), ", ")
	}
	for _, f := range s.Fixes {
		cell := strings.TrimSpace(verdict(f.Status, f.Marks()) + " " + f.CaveatNumbers())
		rows = append(rows, append([]string{mdText(f.Name), cell, mdText(f.ExpectedStatus)}, f.Costs()...))
		for _, row := range f.RollbackRows() {
			rows = append(rows, append([]string{"its rollback", verdict(row.Status, row.Marks), mdText(row.Expected)}, row.Costs...))
		}
	}
	md.table(append([]string{s.Noun(), "Verdict", "Expected"}, s.CostHeadings()...), rows)
	md.facts(s.Warnings())
	for _, c := range s.Caveats {
		fmt.Fprintf(&md.text, "[%d] %s\n\n", c.Number, mdText(c.Text))
	}
	for _, f := range s.Fixes {
		md.heading(3, f.Name+": "+f.Status)
		md.paragraph(f.Summary)
		md.facts(slices.Concat(f.Account(), f.Leftovers(), addressFacts("Subnets afterwards", f.Addresses)))
		md.sweep(f.Sweep())
		md.changes(4, f)
	}

	md.heading(3, "Evidence and conditions")
	md.sweep(s.Sweep())
	md.block("Symptoms:", describeSymptoms(s.Symptoms))
	var diagnosis strings.Builder
	if s.Diagnosis != nil {
		findings.Write(&diagnosis, *s.Diagnosis)
	}
	md.block("Diagnosis:", diagnosis.String())
	md.facts(slices.Concat(addressFacts("Subnets when diagnosed", s.Addresses), s.Checks(), s.Facts()))
	for _, kept := range s.KeptClusters() {
		md.block(kept.Label+":", kept.Text)
	}
}

func (md *markdown) changes(level int, f fixView) {
	if changes := f.WhatItChanged(); len(changes) > 0 {
		md.heading(level, changesHeading)
		md.facts(changes)
	}
}

func describeSymptoms(quotes []evidence.Quote) string {
	var lines strings.Builder
	for _, quote := range quotes {
		fmt.Fprintln(&lines, oneLine(place(quote.Source)+": "+quote.Text))
	}
	return lines.String()
}

func (md *markdown) sweep(grid sweepGrid) {
	var rows [][]string
	for _, row := range grid.Rows {
		cells := []string{row.Check}
		for _, cell := range row.Cells {
			cells = append(cells, boldUnless(cell.Tone != bad, cell.Text))
		}
		rows = append(rows, cells)
	}
	md.table(append([]string{"What the cluster could do"}, grid.Moments...), rows)
	md.facts(grid.Notes())
}

func addressFacts(label string, maps []result.AddressMap) []fact {
	var facts []fact
	for _, m := range maps {
		facts = append(facts, fact{label, describeAddresses(m)})
	}
	return facts
}

func boldUnless(plain bool, text string) string {
	if plain {
		return mdText(text)
	}
	return "**" + mdText(text) + "**"
}

func (md *markdown) heading(level int, text string) {
	fmt.Fprintf(&md.text, "%s %s\n\n", strings.Repeat("#", level), mdText(text))
}

func (md *markdown) paragraph(text string) {
	if text != "" {
		md.raw(mdText(text) + "\n\n")
	}
}

func (md *markdown) block(caption, text string) {
	if text != "" {
		md.paragraph(caption)
		md.raw(mdBlock("", "text", text) + "\n")
	}
}

// script is a block that the reader is to run.
func (md *markdown) script(caption, text string) {
	md.paragraph(caption)
	md.raw(mdBlock("", "sh", text) + "\n")
}

func (md *markdown) facts(facts []fact) {
	for _, f := range facts {
		first, rest := firstLine(f.Text)
		if f.Label != "" {
			first = f.Label + ": " + first
		}
		md.raw("- " + mdText(first) + "\n")
		if rest != "" {
			md.raw(mdBlock("  ", "text", rest))
		}
	}
	if len(facts) > 0 {
		md.raw("\n")
	}
}

// table takes cells that are Markdown already.
func (md *markdown) table(headings []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	rule := slices.Repeat([]string{"---"}, len(headings))
	for _, row := range slices.Concat([][]string{headings, rule}, rows) {
		md.raw("| " + strings.Join(row, " | ") + " |\n")
	}
	md.raw("\n")
}
