package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
)

var moments = []struct {
	moment  result.Moment
	heading string
}{
	{result.WhenHealthy, "Healthy"},
	{result.BeforeFix, "Before"},
	{result.AtVerdict, "Verdict"},
	{result.AfterRollback, "Rolled back"},
}

// sweepGrid sets the checks of the sweep against the moments of one cluster. With no sweep it has no rows.
type sweepGrid struct {
	Moments []string
	Rows    []sweepRow
}

type sweepRow struct {
	Check string
	Cells []sweepCell
}

type sweepCell struct {
	Text string
	Tone tone
	// Why names the attempts that did not pass, and says what the first one saw.
	Why string
}

// Sweep is the grid of this fix's own cluster.
func (f fixView) Sweep() sweepGrid { return sweepGridOf(f.Sweeps, f.Waived) }

// Sweep has rows only if no fix has a grid, since a fix's begins with the same moments.
func (s scenarioView) Sweep() sweepGrid {
	if slices.ContainsFunc(s.Fixes, func(f fixView) bool { return len(f.Sweeps) > 0 }) {
		return sweepGrid{}
	}
	return sweepGridOf(s.Sweeps, nil)
}

type sweepPanel struct {
	sweepGrid
	Title string
	Fix   *fixView
}

// SweepPanels are all of a scenario's grids.
func (s scenarioView) SweepPanels() (panels []sweepPanel) {
	panels = append(panels, sweepPanel{s.Sweep(), s.Name, nil})
	for _, f := range s.Fixes {
		panels = append(panels, sweepPanel{f.Sweep(), f.Name, &f})
	}
	return slices.DeleteFunc(panels, func(panel sweepPanel) bool { return len(panel.Rows) == 0 })
}

// sweepGridOf shows the last sweep of each moment.
func sweepGridOf(sweeps []result.Sweep, waived []evidence.SweepCheck) (grid sweepGrid) {
	last := map[result.Moment][]evidence.SweepResult{}
	for _, sweep := range sweeps {
		last[sweep.Moment] = sweep.Results
	}
	if len(last) == 0 {
		return grid
	}
	// A check with no attempts does not apply to this cluster, as etcd-peers does not to one server.
	attempted := map[evidence.SweepCheck]bool{}
	for _, results := range last {
		for _, r := range results {
			attempted[r.Check] = true
		}
	}
	checks := slices.DeleteFunc(evidence.SweepChecks(), func(check evidence.SweepCheck) bool { return !attempted[check] })
	for _, check := range checks {
		grid.Rows = append(grid.Rows, sweepRow{Check: string(check)})
	}
	for _, column := range moments {
		results, ran := last[column.moment]
		if !ran {
			continue
		}
		grid.Moments = append(grid.Moments, column.heading)
		for i, check := range checks {
			cell := sweepCellOf(check, results)
			if column.moment == result.AtVerdict && slices.Contains(waived, check) {
				cell.Text, cell.Tone = cell.Text+", waived", doubt
			}
			grid.Rows[i].Cells = append(grid.Rows[i].Cells, cell)
		}
	}
	return grid
}

func sweepCellOf(check evidence.SweepCheck, results []evidence.SweepResult) sweepCell {
	byStatus, all := map[evidence.SweepStatus][]evidence.SweepResult{}, 0
	for _, r := range results {
		if r.Check == check {
			byStatus[r.Status] = append(byStatus[r.Status], r)
			all++
		}
	}
	failed, unchecked := byStatus[evidence.SweepFailed], byStatus[evidence.SweepNotChecked]
	switch passed := len(byStatus[evidence.SweepPassed]); {
	case len(failed) > 0:
		return sweepCell{fmt.Sprintf("%d of %d FAILED", len(failed), all), bad, describeAttempts(failed)}
	case passed == 0:
		return sweepCell{"not checked", neutral, describeAttempts(unchecked)}
	case passed < all:
		return sweepCell{fmt.Sprintf("%d of %d not checked", all-passed, all), doubt, describeAttempts(unchecked)}
	}
	return sweepCell{Text: "passed", Tone: good}
}

func describeAttempts(results []evidence.SweepResult) string {
	if len(results) == 0 {
		return ""
	}
	var names []string
	for _, r := range results {
		name := strings.TrimSuffix(r.From+" to "+r.To, " to ")
		if r.Part != "" {
			name += fmt.Sprintf(" (%s)", r.Part)
		}
		names = append(names, name)
	}
	return strings.TrimSuffix(say.ListUpTo(mostNames, names)+": "+results[0].Detail, ": ")
}

// Grouped puts checks that went alike in one row.
func (g sweepGrid) Grouped() (rows []sweepRow) {
	for _, row := range g.Rows {
		alike := slices.IndexFunc(rows, func(other sweepRow) bool {
			return slices.EqualFunc(row.Cells, other.Cells, func(a, b sweepCell) bool { return a.Text == b.Text })
		})
		if alike < 0 {
			rows = append(rows, row)
		} else {
			rows[alike].Check += ", " + row.Check
		}
	}
	return rows
}

// Notes explain the cells that did not pass. Checks with the same explanation share a note.
func (g sweepGrid) Notes() (notes []fact) {
	for column, moment := range g.Moments {
		var ofMoment []fact
		for _, row := range g.Rows {
			why := row.Cells[column].Why
			if same := slices.IndexFunc(ofMoment, func(f fact) bool { return f.Text == why }); same >= 0 {
				ofMoment[same].Label += ", " + row.Check
			} else if why != "" {
				ofMoment = append(ofMoment, fact{moment + ", " + row.Check, why})
			}
		}
		notes = append(notes, ofMoment...)
	}
	return notes
}
