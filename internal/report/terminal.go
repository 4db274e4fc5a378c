package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
)

// WriteTerminal prints each scenario's diagnosis and table of fixes, and ends
// with one line for the whole run.
func WriteTerminal(w io.Writer, r *result.Report) {
	run := viewOf(r)
	for _, s := range run.Scenarios {
		writeScenario(w, s)
		fmt.Fprintln(w)
	}
	writeFacts(w, "", known([]fact{{"k3repro", run.Version}, {"Repeat with", run.Command}}))
	closing := fmt.Sprintf("%s in %s. %s", run.Status, duration(run.Duration), run.Tally)
	if run.Offline {
		closing += " The offline image ran, not k3s."
	}
	fmt.Fprintln(w, oneLine(closing))
}

func writeScenario(w io.Writer, s scenarioView) {
	fmt.Fprintln(w, oneLine(fmt.Sprintf("== %s: %s in %s. %s", s.Name, s.Status, duration(s.Duration), s.Answer())))
	writeFacts(w, "", known([]fact{{"Reason", s.Reason}}))
	if s.Diagnosis != nil && len(s.Diagnosis.Findings) > 0 {
		fmt.Fprintln(w)
		findings.Write(w, withoutAdvice(*s.Diagnosis))
	}
	fmt.Fprintln(w)
	if len(s.Fixes) > 0 {
		writeFixTable(w, s.Fixes)
	}
	for _, c := range s.Caveats {
		fmt.Fprintf(w, "[%d] %s\n", c.Number, oneLine(c.Text))
	}
	if len(s.Fixes)+len(s.Caveats) > 0 {
		fmt.Fprintln(w)
	}
	explained := false
	for _, f := range s.Fixes {
		if notes := f.Notes(); len(notes) > 0 {
			fmt.Fprintf(w, "%s: %s\n", oneLine(f.Name), f.Status)
			writeFacts(w, "  ", notes)
			explained = true
		}
	}
	if explained {
		fmt.Fprintln(w)
	}
	writeFacts(w, "", s.Facts())
	writeFacts(w, "", s.KeptClusters())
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
func writeFixTable(w io.Writer, fixes []fixView) {
	upper, lower := []string{"", "", ""}, []string{"FIX", "VERDICT", "EXPECTED"}
	for _, heading := range costHeadings {
		words := append([]string{""}, strings.Fields(strings.ToUpper(heading))...)
		upper, lower = append(upper, words[len(words)-2]), append(lower, words[len(words)-1])
	}
	rows := [][]string{append(upper, ""), append(lower, "")}
	for _, f := range fixes {
		row := []string{oneLine(f.Name), strings.TrimSpace(f.Status + " " + f.CaveatNumbers()), string(f.Expected)}
		rows = append(rows, append(append(row, f.Costs()...), strings.Join(f.Marks(), ", ")))
	}
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	table.Flush()
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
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
