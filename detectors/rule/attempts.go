package rule

import (
	"slices"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// Attempts are results of the sweep, each passed or failed.
type Attempts []evidence.SweepResult

// Tried gives the sweep's attempts at some checks, without those that could not be made.
func (f *Facts) Tried(checks ...evidence.SweepCheck) Attempts {
	return Attempts(f.Sweep).Where(func(r evidence.SweepResult) bool {
		return r.Status != evidence.SweepNotChecked && slices.Contains(checks, r.Check)
	})
}

// Where keeps those that pass a test.
func (a Attempts) Where(keep func(evidence.SweepResult) bool) Attempts {
	var kept Attempts
	for _, result := range a {
		if keep(result) {
			kept = append(kept, result)
		}
	}
	return kept
}

// Failed keeps those that failed.
func (a Attempts) Failed() Attempts {
	return a.Where(func(r evidence.SweepResult) bool { return r.Status == evidence.SweepFailed })
}

// Of keeps those of some checks.
func (a Attempts) Of(checks ...evidence.SweepCheck) Attempts {
	return a.Where(func(r evidence.SweepResult) bool { return slices.Contains(checks, r.Check) })
}

// Part keeps those of one part of a check.
func (a Attempts) Part(part evidence.SweepPart) Attempts {
	return a.Where(func(r evidence.SweepResult) bool { return r.Part == part })
}

// At keeps those with an end on a node. An unknown node may be any.
func (a Attempts) At(node string) Attempts {
	return a.Where(func(r evidence.SweepResult) bool { return node == "" || r.From == node || r.To == node })
}

// AcrossNodes keeps those between two nodes.
func (a Attempts) AcrossNodes() Attempts { return a.Where(CrossesNodes) }

// WithinNodes keeps those with both ends on one node.
func (a Attempts) WithinNodes() Attempts {
	return a.Where(func(r evidence.SweepResult) bool { return r.From == r.To })
}

// CrossesNodes reports whether an attempt has its ends on two nodes.
func CrossesNodes(r evidence.SweepResult) bool { return r.To != "" && r.From != r.To }

// State is that of a fault which would make the attempts fail.
func (a Attempts) State() State {
	if len(a) == 0 {
		return Unknown
	}
	return HoldsIf(len(a.Failed()) > 0)
}

// AnyPassed reports whether at least one passed.
func (a Attempts) AnyPassed() bool { return len(a.Failed()) < len(a) }

// Ends gives the nodes at both ends.
func (a Attempts) Ends() []string {
	var nodes []string
	for _, result := range a {
		nodes = append(nodes, result.From, result.To)
	}
	return say.Names(nodes)
}

// Senders gives the nodes that they ran on.
func (a Attempts) Senders() []string {
	var nodes []string
	for _, result := range a {
		nodes = append(nodes, result.From)
	}
	return say.Names(nodes)
}

// ByNode indexes them by the nodes at both ends.
func (a Attempts) ByNode() map[string]Attempts {
	index := map[string]Attempts{}
	for _, result := range a {
		index[result.From] = append(index[result.From], result)
		if CrossesNodes(result) {
			index[result.To] = append(index[result.To], result)
		}
	}
	return index
}

// Quotes words the first few as evidence.
func (a Attempts) Quotes() []evidence.Quote {
	var quotes []evidence.Quote
	for _, result := range a {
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
		quotes = append(quotes, evidence.Quote{Source: evidence.Source{Name: "sweep"}, Text: text})
	}
	return message.Few(quotes)
}
