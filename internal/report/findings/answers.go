package findings

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/compare"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report/grid"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// maxPairs is enough for all pairs of five nodes.
	maxPairs   = 25
	maxChanges = 30
)

func (p printer) comparison(c *compare.Result) {
	since := "the earlier check"
	if !c.Before.IsZero() {
		since = "the check of " + c.Before.UTC().Format("2006-01-02 15:04 MST")
	}
	switch {
	case len(c.Worse) > 0:
		fmt.Fprintf(p.w, "%s since %s.\n", p.Paint(colour.Bad, say.Count(len(c.Worse), "regression")), since)
	case len(c.NotCompared) > 0:
		fmt.Fprintf(p.w, "%s with %s, so there may be a regression.\n", p.Paint(colour.Doubt, "Not everything could be compared"), since)
	default:
		fmt.Fprintf(p.w, "%s since %s.\n", p.Paint(colour.Good, "No regression"), since)
	}
	p.section("Worse", maxListed, c.Worse)
	p.section("Better", maxListed, c.Better)
	p.section("Still failing", maxListed, c.StillFailing)
	p.section("Not compared", maxListed, c.NotCompared)
	p.section("Changed on the nodes", maxChanges, describeChanges(c.Changes))
	p.blankLine()
}

// describeChanges returns one line for a change, even if several nodes have it.
func describeChanges(changes []compare.Change) []string {
	describe := func(change compare.Change) string {
		if change.Added {
			return change.Topic + ": + " + change.Line
		}
		return change.Topic + ": - " + change.Line
	}
	return lists.Map(lists.GroupBy(changes, describe), func(same []compare.Change) string {
		nodes := lists.Map(same, func(change compare.Change) string { return change.Node })
		return say.List(say.Names(nodes)) + ", " + describe(same[0])
	})
}

func (p printer) connection(c *evidence.Connection) {
	from := oneLine(c.From.Namespace + "/" + c.From.Name)
	switch to := oneLine(c.To); c.Status() {
	case evidence.SweepPassed:
		fmt.Fprintf(p.w, "%s %s %s.\n", from, p.Paint(colour.Good, "reaches"), to)
	case evidence.SweepFailed:
		fmt.Fprintf(p.w, "%s %s %s: %s.\n", from, p.Paint(colour.Bad, "cannot reach"), to, oneLine(c.Stop().Detail))
	case evidence.SweepNotChecked:
		fmt.Fprintf(p.w, "It is %s whether %s reaches %s. The hops that could be checked do not block it.\n",
			p.Paint(colour.Doubt, "not known"), from, to)
	}
	p.blankLine()
	for _, hop := range c.Hops {
		cell := grid.Count(evidence.Attempts{{Status: hop.Status}})
		status := p.Paint(cell.Tone(), fmt.Sprintf("%-4s", cell.Short()))
		fmt.Fprintf(p.w, "  %s  %-14s  %s\n", status, oneLine(string(hop.Kind)), oneLine(hop.Detail))
		if hop.Rule.Text != "" {
			p.line(13, "%s", quoted(hop.Rule))
		}
	}
	p.blankLine()
}

func (p printer) traffic(traffic *evidence.Traffic, results evidence.Attempts) {
	p.line(0, "%s", describeTraffic(traffic.End.Sub(traffic.Start).Round(time.Second), results.Part(evidence.SweepOverTime)))
	pairs := slices.Clone(traffic.Pairs)
	if len(pairs) > maxPairs {
		slices.SortStableFunc(pairs, func(a, b evidence.PairTraffic) int { return cmp.Compare(b.Loss(), a.Loss()) })
		pairs = pairs[:maxPairs]
	}
	width := 0
	for _, pair := range pairs {
		width = max(width, len(pair.From+" to "+pair.To))
	}
	p.blankLine()
	const row = "%-*s  %6s  %14s  %s"
	scale := fmt.Sprintf("From %s, %s per mark", traffic.Start.UTC().Format("15:04:05 MST"), traffic.Step)
	p.line(1, row, width, "", "Lost", "Longest outage", scale)
	for _, pair := range pairs {
		lost, outage := "-", "-"
		if pair.Tried > 0 {
			lost, outage = fmt.Sprintf("%.1f%%", 100*pair.Loss()), "none"
		}
		if pair.Outages > 0 {
			outage = pair.LongestOutage.String()
		}
		p.line(1, row, width, pair.From+" to "+pair.To, lost, outage, string(lists.Map(pair.Timeline, mark)))
	}
	if hidden := len(traffic.Pairs) - len(pairs); hidden > 0 {
		p.line(1, "and %s that lost no more than these (-o json lists all)", say.Count(hidden, "pair"))
	}
	p.line(1, "Marks: . none lost, x some lost, X all lost, ? not tried")
	p.blankLine()
}

// describeTraffic sums up the pairs. If exactly one node is in every failing pair, it names that node.
func describeTraffic(duration time.Duration, results evidence.Attempts) string {
	all, failed := grid.Count(results), results.Failed()
	nodes, byNode := failed.Ends(), failed.ByNode()
	common := lists.Filter(nodes, func(node string) bool { return len(byNode[node]) == all.Failed })
	pairs := say.Count(all.All, "pair")
	failing := fmt.Sprintf("In %s, %d of %s lost connections", duration, all.Failed, pairs)
	switch {
	case len(common) == 1:
		return failing + ", all to or from node " + common[0] + "."
	case all.Failed > 0:
		return failing + ", on " + say.Nodes(nodes...) + "."
	case all.NotChecked() > 0:
		return fmt.Sprintf("In %s, %d of %s could not be tested for long enough.", duration, all.NotChecked(), pairs)
	}
	return fmt.Sprintf("In %s, none of %s had an outage or lasting loss.", duration, pairs)
}

func mark(part evidence.Tally) rune {
	switch {
	case part.Tried == 0:
		return '?'
	case part.Lost == 0:
		return '.'
	case part.Lost < part.Tried:
		return 'x'
	}
	return 'X'
}
