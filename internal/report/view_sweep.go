package report

import (
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report/grid"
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

// sweepGrid shows each check at each moment of one trial. It has no rows if no sweep ran.
type sweepGrid struct {
	Columns []grid.Column
	Rows    []grid.Row
	Title   string
	// Fix is nil for the scenario's own grid.
	Fix *fixView
}

func (f fixView) Sweep() sweepGrid {
	g := sweepGridOf(f.Sweeps, f.Waived)
	g.Title, g.Fix = f.Name, &f
	return g
}

// Sweep is empty if a fix has a grid, because that grid begins with the same columns.
func (s scenarioView) Sweep() (g sweepGrid) {
	if !slices.ContainsFunc(s.Fixes, func(f fixView) bool { return len(f.Sweeps) > 0 }) {
		g = sweepGridOf(s.Sweeps, nil)
	}
	g.Title = s.Name
	return g
}

func (s scenarioView) SweepGrids() []sweepGrid {
	return lists.Filter(append(lists.Map(s.Fixes, fixView.Sweep), s.Sweep()), func(g sweepGrid) bool { return len(g.Rows) > 0 })
}

// sweepGridOf shows the last sweep of each moment.
func sweepGridOf(sweeps []result.Sweep, waived []evidence.SweepCheck) (g sweepGrid) {
	last := map[result.Moment]evidence.Attempts{}
	for _, sweep := range sweeps {
		last[sweep.Moment] = sweep.Results
	}
	for _, m := range moments {
		if results, ran := last[m.moment]; ran {
			column := grid.Column{Heading: m.heading, Results: results}
			if m.moment == result.AtVerdict {
				column.Waived = waived
			}
			g.Columns = append(g.Columns, column)
		}
	}
	g.Rows = grid.Rows(g.Columns)
	return g
}

// Notes explain the cells that did not pass.
func (g sweepGrid) Notes() (notes []fact) {
	const maxNotes = 25
	for _, column := range g.Columns {
		notes = slices.Concat(notes,
			limited(maxNotes, labelled(column.Heading+", failed", say.Attempts(column.Results.Failed()))),
			limited(maxNotes, labelled(column.Heading+", not checked", grid.NotChecked(column.Results, true))))
	}
	return notes
}
