package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report/grid"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// gridWidth limits the nodes' columns. Nodes that do not fit share the last column.
	gridWidth  = 84
	checkWidth = 18
	cellWidth  = len("FAIL 1/4")
	columnGap  = 2
	maxReasons = 15
)

func widthOf(column grid.Column) int { return max(cellWidth, len(column.Heading)) + columnGap }

// sweep prints a grid of checks and nodes, and says why any attempt did not pass.
func (p printer) sweep(results evidence.Attempts) {
	if len(results) == 0 {
		return
	}
	columns := nodeColumns(results)
	writeRow := func(name string, cell func(column int) (colour.Tone, string)) {
		row := fmt.Sprintf("%-*s", checkWidth, name)
		for i, column := range columns {
			tone, text := cell(i)
			row += p.Paint(tone, text) + strings.Repeat(" ", max(columnGap, widthOf(column)-len(text)))
		}
		fmt.Fprintln(p.w, strings.TrimRight(row, " "))
	}
	writeRow("From", func(i int) (colour.Tone, string) { return colour.Neutral, columns[i].Heading })
	for _, row := range grid.Rows(columns) {
		writeRow(string(row.Check), func(i int) (colour.Tone, string) { return row.Cells[i].Tone(), row.Cells[i].Short() })
	}
	p.section("Failed", maxReasons, say.Attempts(results.Failed()))
	p.retries(results)
	p.section("Not checked (-)", maxReasons, grid.NotChecked(results, false))
	p.blankLine()
}

// nodeColumns returns a column for each node. If they do not all fit, it shows the nodes with the most failures.
func nodeColumns(results evidence.Attempts) (columns []grid.Column) {
	for _, ofNode := range lists.GroupBy(results, func(r evidence.SweepResult) string { return r.From }) {
		columns = append(columns, grid.Column{Heading: oneLine(ofNode[0].From), Results: ofNode})
	}
	byName := func(a, b grid.Column) int { return cmp.Compare(a.Heading, b.Heading) }
	slices.SortFunc(columns, func(a, b grid.Column) int {
		first, second := grid.Count(a.Results), grid.Count(b.Results)
		return cmp.Or(second.Failed-first.Failed, second.NotChecked()-first.NotChecked(), byName(a, b))
	})
	shown, width := 0, 0
	for ; shown < len(columns); shown++ {
		width += widthOf(columns[shown])
		if isAtEnd := shown == 0 || shown == len(columns)-1; width > gridWidth && !isAtEnd {
			break
		}
	}
	slices.SortFunc(columns[:shown], byName)
	if shown == len(columns) {
		return columns
	}
	others := grid.Column{Heading: fmt.Sprintf("%d others", len(columns)-shown)}
	for _, column := range columns[shown:] {
		others.Results = append(others.Results, column.Results...)
	}
	return append(columns[:shown], others)
}

func wasRetried(r evidence.SweepResult) bool { return r.Retries > 0 }

// retries lists the attempts that passed only on a later try. That may be the only sign of an intermittent fault.
func (p printer) retries(results evidence.Attempts) {
	retried := results.With(evidence.SweepPassed).Where(wasRetried)
	for i := range retried {
		retried[i].Detail = fmt.Sprintf("passed on try %d", retried[i].Retries+1)
	}
	p.section("Passed only on a later try (to measure packet loss, add --for 2m)", maxReasons, say.Attempts(retried))
}
