package rule

import (
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// Facts is the evidence, with indexes that are made when they are first used.
type Facts struct {
	*evidence.Evidence
	*message.Index
	// Found is what the detector's earlier rules and checks have found.
	Found []detector.Finding

	// computed holds the results of Once, by the address of its function.
	computed map[any]any
}

// NewFacts does no work until an index is used.
func NewFacts(ev *evidence.Evidence) *Facts {
	return &Facts{Evidence: ev, Index: message.NewIndex(ev), computed: map[any]any{}}
}

// Once makes a function run once for each Facts, so that When and Now can ask it about every message.
func Once[T any](compute func(*Facts) T) func(*Facts) T {
	return func(f *Facts) T {
		result, done := f.computed[&compute].(T)
		if !done {
			result = compute(f)
			f.computed[&compute] = result
		}
		return result
	}
}

var (
	hostsByNode  = Once(func(f *Facts) map[string]*evidence.Host { return facts.Hosts(f.Evidence) })
	distribution = Once(func(f *Facts) distro.Distribution { return distro.Of(f.Evidence) })
)

// Host returns what was captured on a node, or nil.
func (f *Facts) Host(node string) *evidence.Host { return hostsByNode(f)[node] }

// Distro returns the cluster's distribution.
func (f *Facts) Distro() distro.Distribution { return distribution(f) }

// Live reports whether the evidence was taken from a running cluster.
func (f *Facts) Live() bool { return facts.Live(f.Evidence) }

// HasAll reports whether the evidence holds every object of a list.
func (f *Facts) HasAll(list evidence.List) bool { return facts.Complete(f.Evidence, list) }

// Alarmed reports whether the detector has already found an error or a warning, with one of the reasons if any are given.
func (f *Facts) Alarmed(reasons ...detector.Reason) bool {
	return slices.ContainsFunc(f.Found, func(found detector.Finding) bool {
		return found.Severity != detector.Info && (len(reasons) == 0 || slices.Contains(reasons, found.Reason))
	})
}

// Reported reports whether the detector has already found an error or a warning that may be about the node.
func (f *Facts) Reported(node string) bool {
	return slices.ContainsFunc(f.Found, func(found detector.Finding) bool {
		nodes := found.Nodes()
		mayBeAbout := node == "" || len(nodes) == 0 || slices.Contains(nodes, node)
		return found.Severity != detector.Info && mayBeAbout
	})
}
