package findings

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// gridWidth is for the nodes' columns. Those that do not fit share the last.
	gridWidth   = 84
	checkWidth  = 18
	cellWidth   = len("FAIL 1/4")
	mostReasons = 14
)

// WriteSweep prints a grid of checks against the nodes that they ran on, and why any failed or was not checked.
func WriteSweep(w io.Writer, palette colour.Palette, results []evidence.SweepResult) {
	if len(results) == 0 {
		return
	}
	headings, columnOf := gridColumns(results)
	tallies := map[evidence.SweepCheck][]tally{}
	for _, r := range results {
		if tallies[r.Check] == nil {
			tallies[r.Check] = make([]tally, len(headings))
		}
		tallies[r.Check][columnOf[r.From]].add(r.Status)
	}
	writeRow := func(name string, cell func(column int) (string, func(string) string)) {
		row := fmt.Sprintf("%-*s", checkWidth, name)
		for column, heading := range headings {
			text, paint := cell(column)
			row += paint(text) + strings.Repeat(" ", max(0, max(cellWidth, len(heading))-len(text))+2)
		}
		fmt.Fprintln(w, strings.TrimRight(row, " "))
	}
	writeRow("From", func(column int) (string, func(string) string) { return headings[column], palette.Bold })
	for _, check := range evidence.SweepChecks() {
		if row := tallies[check]; row != nil {
			writeRow(string(check), func(column int) (string, func(string) string) { return row[column].cell(palette) })
		}
	}
	writeReasons(w, "Failed", failures(results))
	writeReasons(w, retriesTitle, retries(results))
	writeReasons(w, "Not checked (-)", omissions(results))
	fmt.Fprintln(w)
}

// gridColumns keeps the nodes with the most failures, if there is no room for all.
func gridColumns(results []evidence.SweepResult) (headings []string, columnOf map[string]int) {
	var nodes []string
	failed, unchecked := map[string]int{}, map[string]int{}
	for _, r := range results {
		nodes = append(nodes, r.From)
		switch r.Status {
		case evidence.SweepFailed:
			failed[r.From]++
		case evidence.SweepNotChecked:
			unchecked[r.From]++
		case evidence.SweepPassed:
		}
	}
	nodes = say.Names(nodes)
	slices.SortStableFunc(nodes, func(a, b string) int { return cmp.Or(failed[b]-failed[a], unchecked[b]-unchecked[a]) })
	shown, width := 0, 0
	for ; shown < len(nodes); shown++ {
		if width += max(cellWidth, len(nodes[shown])) + 2; width > gridWidth && shown > 0 && shown < len(nodes)-1 {
			break
		}
	}
	slices.Sort(nodes[:shown])
	columnOf = map[string]int{}
	for i, node := range nodes {
		if columnOf[node] = min(i, shown); i < shown {
			headings = append(headings, oneLine(node))
		}
	}
	if others := len(nodes) - shown; others > 0 {
		headings = append(headings, fmt.Sprintf("%d others", others))
	}
	return headings, columnOf
}

type tally struct{ passed, failed, all int }

func (t *tally) add(status evidence.SweepStatus) {
	t.all++
	switch status {
	case evidence.SweepPassed:
		t.passed++
	case evidence.SweepFailed:
		t.failed++
	case evidence.SweepNotChecked:
	}
}

// cell says a plain "ok" only if every attempt passed.
func (t tally) cell(palette colour.Palette) (string, func(string) string) {
	switch {
	case t.failed > 0 && t.failed == t.all:
		return "FAIL", palette.Bad
	case t.failed > 0:
		return fmt.Sprintf("FAIL %d/%d", t.failed, t.all), palette.Bad
	case t.passed == 0:
		return "-", palette.Warn
	case t.passed < t.all:
		return fmt.Sprintf("ok %d/%d", t.passed, t.all), palette.Warn
	}
	return "ok", palette.Good
}

// gathered gives the subjects of each key, with keys and subjects in the order in which they first appear.
func gathered[Key comparable](
	results []evidence.SweepResult, status evidence.SweepStatus, split func(evidence.SweepResult) (Key, string),
) (keys []Key, subjects map[Key][]string) {
	subjects = map[Key][]string{}
	for _, r := range results {
		if r.Status != status {
			continue
		}
		key, subject := split(r)
		if subjects[key] == nil {
			keys = append(keys, key)
		}
		if !slices.Contains(subjects[key], subject) {
			subjects[key] = append(subjects[key], subject)
		}
	}
	return keys, subjects
}

func checkName(r evidence.SweepResult) string {
	if r.Part == "" {
		return string(r.Check)
	}
	return fmt.Sprintf("%s (%s)", r.Check, r.Part)
}

func failures(results []evidence.SweepResult) (lines []string) {
	type failure struct{ check, detail string }
	keys, places := gathered(results, evidence.SweepFailed, func(r evidence.SweepResult) (failure, string) {
		if r.Server != "" {
			return failure{checkName(r), r.Detail}, r.From + " to " + r.Server
		}
		if r.To == "" {
			return failure{checkName(r), r.Detail}, "on " + r.From
		}
		return failure{checkName(r), r.Detail}, r.From + " to " + r.To
	})
	for _, key := range keys {
		lines = append(lines, fmt.Sprintf("%s, %s: %s", key.check, say.List(places[key]), key.detail))
	}
	return lines
}

func omissions(results []evidence.SweepResult) (lines []string) {
	details, checks := gathered(results, evidence.SweepNotChecked, func(r evidence.SweepResult) (string, string) { return r.Detail, checkName(r) })
	for _, detail := range details {
		lines = append(lines, say.List(checks[detail])+": "+detail)
	}
	return lines
}

func writeReasons(w io.Writer, title string, lines []string) {
	if len(lines) == 0 {
		return
	}
	if hidden := len(lines) - mostReasons; hidden > 1 {
		lines = append(lines[:mostReasons], fmt.Sprintf("and %d more (-o json lists all)", hidden))
	}
	fmt.Fprintf(w, "\n%s:\n", title)
	for _, line := range lines {
		fmt.Fprintln(w, " ", oneLine(line))
	}
}

func oneLine(text string) string { return strings.ReplaceAll(safetext.Clean(text), "\n", " ") }
