package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/compare"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// mostPairs is all the pairs of five nodes.
	mostPairs   = 25
	mostChanges = 30
)

// answers come first: they are what the user asked check for.
func (p printer) answers(r *Report) {
	if r.Comparison != nil {
		p.comparison(r.Comparison)
	}
	if r.Connection != nil {
		p.connection(r.Connection)
	}
	if r.Traffic != nil {
		p.traffic(r.Traffic, r.Sweep)
	}
}

// isAnswered is true where the hops of a connection say all that there is to say.
func (r *Report) isAnswered() bool {
	return r.Connection != nil && len(r.Findings)+len(r.Stops) == 0 && !slices.ContainsFunc(r.Sweep, evidence.SweepResult.FallsShort)
}

func (p printer) comparison(c *compare.Result) {
	since := "the earlier check"
	if !c.Before.IsZero() {
		since = "the check of " + c.Before.UTC().Format("2006-01-02 15:04 MST")
	}
	switch {
	case len(c.Worse) > 0:
		fmt.Fprintf(p.w, "%s since %s.\n", p.palette.Bad(say.Count(len(c.Worse), "regression")), since)
	case len(c.NotCompared) > 0:
		fmt.Fprintf(p.w, "%s with %s, so a regression is not ruled out.\n", p.palette.Warn("Not all could be compared"), since)
	default:
		fmt.Fprintf(p.w, "%s since %s.\n", p.palette.Good("No regression"), since)
	}
	p.section("Worse", c.Worse)
	p.section("Better", c.Better)
	p.section("Still failing", c.StillFailing)
	p.section("Not compared", c.NotCompared)
	if len(c.Changes) > 0 {
		p.heading("Changed on the nodes")
		p.list(mostChanges, describeChanges(c.Changes))
	}
	fmt.Fprintln(p.w)
}

// describeChanges gives one line to a change that several nodes share.
func describeChanges(changes []compare.Change) (lines []string) {
	var distinct []compare.Change
	nodes := map[compare.Change][]string{}
	for _, change := range changes {
		node := change.Node
		if change.Node = ""; nodes[change] == nil {
			distinct = append(distinct, change)
		}
		nodes[change] = append(nodes[change], node)
	}
	for _, change := range distinct {
		sign := "-"
		if change.Added {
			sign = "+"
		}
		lines = append(lines, fmt.Sprintf("%s, %s: %s %s", say.List(say.Names(nodes[change])), change.Topic, sign, change.Line))
	}
	return lines
}

func (p printer) connection(c *evidence.Connection) {
	from := oneLine(c.From.Namespace + "/" + c.From.Name)
	switch to := oneLine(c.To); c.Status() {
	case evidence.SweepPassed:
		fmt.Fprintf(p.w, "%s %s %s.\n", from, p.palette.Good("reaches"), to)
	case evidence.SweepFailed:
		fmt.Fprintf(p.w, "%s %s %s: %s.\n", from, p.palette.Bad("cannot reach"), to, oneLine(c.Stop().Detail))
	case evidence.SweepNotChecked:
		fmt.Fprintf(p.w, "It is %s whether %s reaches %s. No hop that could be checked stops it.\n", p.palette.Warn("not known"), from, to)
	}
	fmt.Fprintln(p.w)
	for _, hop := range c.Hops {
		var one tally
		one.add(hop.Status)
		status, paint := one.cell(p.palette)
		fmt.Fprintf(p.w, "  %s  %-14s  %s\n", paint(fmt.Sprintf("%-4s", status)), oneLine(string(hop.Kind)), oneLine(hop.Detail))
		if hop.Rule.Text != "" {
			p.line(13, "%s", quoted(hop.Rule))
		}
	}
	fmt.Fprintln(p.w)
}

func (p printer) traffic(traffic *evidence.Traffic, results []evidence.SweepResult) {
	results = slices.DeleteFunc(slices.Clone(results), func(r evidence.SweepResult) bool { return r.Part != evidence.SweepOverTime })
	p.line(0, "%s", describeTraffic(traffic.End.Sub(traffic.Start).Round(time.Second), results))
	pairs := slices.Clone(traffic.Pairs)
	if len(pairs) > mostPairs {
		slices.SortStableFunc(pairs, func(a, b evidence.PairTraffic) int { return cmp.Compare(b.Loss(), a.Loss()) })
		pairs = pairs[:mostPairs]
	}
	width := 0
	for _, pair := range pairs {
		width = max(width, len(pair.From+" to "+pair.To))
	}
	fmt.Fprintln(p.w)
	p.line(1, "%-*s  %6s  %14s  From %s, %s a mark", width, "", "Lost", "Longest outage", traffic.Start.UTC().Format("15:04:05 MST"), traffic.Step)
	for _, pair := range pairs {
		lost, outage := "-", "-"
		if pair.Tried > 0 {
			lost, outage = fmt.Sprintf("%.1f%%", 100*pair.Loss()), "none"
		}
		if pair.Outages > 0 {
			outage = pair.LongestOutage.String()
		}
		p.line(1, "%-*s  %6s  %14s  %s", width, pair.From+" to "+pair.To, lost, outage, timeline(pair.Timeline))
	}
	if hidden := len(traffic.Pairs) - len(pairs); hidden > 0 {
		p.line(1, "and %s that lost no more than these (-o json lists all)", say.Count(hidden, "pair"))
	}
	p.line(1, "Marks: . none lost, x some lost, X all lost, ? not tried")
	fmt.Fprintln(p.w)
}

// describeTraffic names the node that every failing pair has in common, if just one does.
func describeTraffic(duration time.Duration, results []evidence.SweepResult) string {
	var all tally
	var nodes []string
	pairsOf := map[string]int{}
	for _, r := range results {
		if all.add(r.Status); r.Status == evidence.SweepFailed {
			for _, node := range say.Names([]string{r.From, r.To}) {
				nodes, pairsOf[node] = append(nodes, node), pairsOf[node]+1
			}
		}
	}
	common := slices.DeleteFunc(say.Names(nodes), func(node string) bool { return pairsOf[node] < all.failed })
	failing := fmt.Sprintf("In %s, %d of %s lost connections", duration, all.failed, say.Count(all.all, "pair"))
	switch {
	case len(common) == 1:
		return failing + ", all to or from node " + common[0] + "."
	case all.failed > 0:
		return failing + ", on " + say.Nodes(nodes...) + "."
	case all.passed < all.all:
		return fmt.Sprintf("In %s, %d of %s could not be tried for long enough.", duration, all.all-all.passed, say.Count(all.all, "pair"))
	}
	return fmt.Sprintf("In %s, none of %s had an outage or lasting loss.", duration, say.Count(all.all, "pair"))
}

func timeline(parts []evidence.Tally) string {
	var marks strings.Builder
	for _, part := range parts {
		switch {
		case part.Tried == 0:
			marks.WriteByte('?')
		case part.Lost == 0:
			marks.WriteByte('.')
		case part.Lost < part.Tried:
			marks.WriteByte('x')
		default:
			marks.WriteByte('X')
		}
	}
	return marks.String()
}

// retries lists what passed only on a later try. A fault that comes and goes may show in no other way.
func retries(results []evidence.SweepResult) (lines []string) {
	retried := slices.DeleteFunc(slices.Clone(results), func(r evidence.SweepResult) bool { return r.Retries == 0 })
	checks, places := gathered(retried, evidence.SweepPassed, func(r evidence.SweepResult) (string, string) {
		place := "on " + r.From
		if r.To != "" {
			place = r.From + " to " + r.To
		}
		return checkName(r), fmt.Sprintf("%s (try %d)", place, r.Retries+1)
	})
	for _, check := range checks {
		lines = append(lines, check+", "+say.List(places[check]))
	}
	return lines
}

const retriesTitle = "Passed only on a later try (check --for 2m looks for loss)"
