package evidence

import (
	"maps"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
)

// MostQuotes is how many quotes one finding shows.
const MostQuotes = 10

// Attempts are the results of one sweep, or some of them. Its filters return new lists, and can be chained.
type Attempts []SweepResult

// Tried returns the sweep's attempts at some checks, without those that could not be made.
func (ev *Evidence) Tried(checks ...SweepCheck) Attempts {
	return Attempts(ev.Sweep).Of(checks...).With(SweepPassed, SweepFailed)
}

// Where keeps the attempts that pass a test.
func (a Attempts) Where(keep func(SweepResult) bool) Attempts { return lists.Filter(a, keep) }

// With keeps the attempts that have one of the statuses.
func (a Attempts) With(statuses ...SweepStatus) Attempts {
	return a.Where(func(r SweepResult) bool { return slices.Contains(statuses, r.Status) })
}

// Failed keeps the attempts that failed.
func (a Attempts) Failed() Attempts { return a.With(SweepFailed) }

// Of keeps the attempts of some checks.
func (a Attempts) Of(checks ...SweepCheck) Attempts {
	return a.Where(func(r SweepResult) bool { return slices.Contains(checks, r.Check) })
}

// Part keeps the attempts of one part of a check.
func (a Attempts) Part(part SweepPart) Attempts {
	return a.Where(func(r SweepResult) bool { return r.Part == part })
}

// From keeps the attempts that ran on a node.
func (a Attempts) From(node string) Attempts {
	return a.Where(func(r SweepResult) bool { return r.From == node })
}

// To keeps the attempts whose other end is on a node.
func (a Attempts) To(node string) Attempts {
	return a.Where(func(r SweepResult) bool { return r.To == node })
}

// At keeps the attempts that have either end on a node. It keeps none for an empty name.
func (a Attempts) At(node string) Attempts {
	return a.Where(func(r SweepResult) bool { return node != "" && (r.From == node || r.To == node) })
}

// AcrossNodes keeps the attempts between two nodes.
func (a Attempts) AcrossNodes() Attempts { return a.Where(SweepResult.CrossesNodes) }

// WithinNodes keeps the attempts that have both ends on one node.
func (a Attempts) WithinNodes() Attempts {
	return a.Where(func(r SweepResult) bool { return r.From == r.To })
}

// CrossesNodes reports whether the attempt has its ends on two nodes.
func (r SweepResult) CrossesNodes() bool { return r.To != "" && r.From != r.To }

// AnyFailed reports whether at least one attempt failed.
func (a Attempts) AnyFailed() bool {
	return slices.ContainsFunc(a, func(r SweepResult) bool { return r.Status == SweepFailed })
}

// AnyPassed reports whether at least one attempt passed.
func (a Attempts) AnyPassed() bool {
	return slices.ContainsFunc(a, func(r SweepResult) bool { return r.Status == SweepPassed })
}

// AllPassed reports whether there are attempts, and all of them passed.
func (a Attempts) AllPassed() bool {
	return len(a) > 0 && !slices.ContainsFunc(a, func(r SweepResult) bool { return r.Status != SweepPassed })
}

// StatusOf returns the status of one attempt, or "" if it is not in the list.
func (a Attempts) StatusOf(attempt SweepAttempt) SweepStatus {
	if i := slices.IndexFunc(a, func(r SweepResult) bool { return r.SweepAttempt == attempt }); i >= 0 {
		return a[i].Status
	}
	return ""
}

// Checks returns the checks that have an attempt in the list, in the order of SweepChecks.
func (a Attempts) Checks() []SweepCheck {
	return slices.DeleteFunc(SweepChecks(), func(check SweepCheck) bool {
		return !slices.ContainsFunc(a, func(r SweepResult) bool { return r.Check == check })
	})
}

// Senders returns the nodes that the attempts ran on, sorted.
func (a Attempts) Senders() []string { return a.nodes(func(r SweepResult) string { return r.From }) }

// Receivers returns the nodes at their other ends, sorted.
func (a Attempts) Receivers() []string { return a.nodes(func(r SweepResult) string { return r.To }) }

// Ends returns the nodes at both ends, sorted.
func (a Attempts) Ends() []string {
	return slices.Compact(slices.Sorted(slices.Values(append(a.Senders(), a.Receivers()...))))
}

func (a Attempts) nodes(end func(SweepResult) string) []string {
	nodes := map[string]bool{}
	for _, result := range a {
		nodes[end(result)] = true
	}
	delete(nodes, "")
	return slices.Sorted(maps.Keys(nodes))
}

// ByNode indexes the attempts by the nodes at both ends.
func (a Attempts) ByNode() map[string]Attempts {
	index := map[string]Attempts{}
	for _, result := range a {
		index[result.From] = append(index[result.From], result)
		if result.CrossesNodes() {
			index[result.To] = append(index[result.To], result)
		}
	}
	return index
}

// Quotes describes the first few attempts, as the evidence of a finding.
func (a Attempts) Quotes() []Quote {
	var quotes []Quote
	for _, result := range a[:min(len(a), MostQuotes)] {
		text := string(result.Check)
		if result.Part != "" {
			text += " (" + string(result.Part) + ")"
		}
		text += " from " + result.From
		if result.To != "" {
			text += " to " + result.To
		}
		text += " " + string(result.Status)
		if result.Detail != "" {
			text += ": " + result.Detail
		}
		quotes = append(quotes, Quote{Source: Source{Name: "sweep"}, Text: text})
	}
	return quotes
}
