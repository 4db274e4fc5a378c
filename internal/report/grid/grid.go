// Package grid lays out the results of sweeps, with a row for each check.
// The columns are nodes for k3repro check, and the moments of a trial for k3repro run.
package grid

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Column is a heading and the results under it.
type Column struct {
	Heading string
	Results evidence.Attempts
	// Waived are the checks that a fix is allowed to break.
	Waived []evidence.SweepCheck
}

// Row has a cell for each column.
type Row struct {
	Check evidence.SweepCheck
	Cells []Cell
}

// Cell counts the attempts of one check in one column.
type Cell struct {
	Passed, Failed, All int
	Waived              bool
}

// Rows leaves out the checks that have no attempt, such as etcd-peers on a single server.
func Rows(columns []Column) (rows []Row) {
	for _, check := range evidence.SweepChecks() {
		cells := lists.Map(columns, func(column Column) Cell {
			cell := Count(column.Results.Of(check))
			cell.Waived = slices.Contains(column.Waived, check)
			return cell
		})
		if slices.ContainsFunc(cells, func(c Cell) bool { return c.All > 0 }) {
			rows = append(rows, Row{check, cells})
		}
	}
	return rows
}

// Count counts results of any checks.
func Count(results evidence.Attempts) Cell {
	return Cell{Passed: len(results.With(evidence.SweepPassed)), Failed: len(results.Failed()), All: len(results)}
}

// NotChecked is the number of attempts that could not be made.
func (c Cell) NotChecked() int { return c.All - c.Passed - c.Failed }

// Tone is good only if every attempt passed.
func (c Cell) Tone() colour.Tone {
	switch {
	case c.Failed > 0 && !c.Waived:
		return colour.Bad
	case c.Waived || c.Passed == 0 || c.Passed < c.All:
		return colour.Doubt
	}
	return colour.Good
}

// Short is the cell's text in a narrow column.
func (c Cell) Short() string {
	switch {
	case c.Failed > 0 && c.Failed == c.All:
		return "FAIL"
	case c.Failed > 0:
		return fmt.Sprintf("FAIL %d/%d", c.Failed, c.All)
	case c.Passed == 0:
		return "-"
	case c.Passed < c.All:
		return fmt.Sprintf("ok %d/%d", c.Passed, c.All)
	}
	return "ok"
}

// String is the cell's text in a report.
func (c Cell) String() string {
	text := "passed"
	switch {
	case c.Failed > 0:
		text = fmt.Sprintf("%d of %d FAILED", c.Failed, c.All)
	case c.Passed == 0:
		text = "not checked"
	case c.Passed < c.All:
		text = fmt.Sprintf("%d of %d not checked", c.NotChecked(), c.All)
	}
	if c.Waived {
		text += ", waived"
	}
	return text
}

// NotChecked returns a line for each reason why attempts could not be made.
// namesNodes is for a grid whose columns do not show the nodes.
func NotChecked(results evidence.Attempts, namesNodes bool) []string {
	groups := lists.GroupBy(results.With(evidence.SweepNotChecked), func(r evidence.SweepResult) string { return r.Detail })
	return lists.Map(groups, func(same []evidence.SweepResult) string {
		line := say.List(lists.Unique(lists.Map(same, say.Check)))
		if namesNodes {
			line += ", on " + say.List(evidence.Attempts(same).Senders())
		}
		return line + ": " + same[0].Detail
	})
}
