package rule

import (
	"slices"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Check is code, for a fault that shows only when state is compared.
type Check struct {
	// Reasons are those that its findings can have. A finding with none is given the first.
	Reasons []detector.Reason
	// From is the evidence that it needs. It is nil for a check that only adds to what the rules find.
	From detector.Need
	// Signs are the messages from which Find can raise a finding, and Context the others that it reads.
	Signs, Context []evidence.Sign
	Effects        []detector.ID
	// Find may return any number of quotes. Only the first few of each finding are kept.
	Find func(*Facts) []detector.Finding
}

// Affected collects the nodes on which a Check finds a fault, and the quotes that show it.
type Affected struct {
	Nodes  []string
	Quotes []evidence.Quote
}

// Add records a node.
func (a *Affected) Add(node string, quotes ...evidence.Quote) {
	a.Nodes, a.Quotes = append(a.Nodes, node), append(a.Quotes, quotes...)
}

// Report adds the nodes, their quotes and the fixes to a Check's finding. If there are no quotes, there is no finding.
func (f *Facts) Report(affected Affected, found detector.Finding, fixes ...Fix) []detector.Finding {
	if len(affected.Quotes) == 0 {
		return nil
	}
	found.Objects = say.NodeRefs(affected.Nodes...)
	found.Evidence = slices.Concat(found.Evidence, affected.Quotes)
	found.Fixes = append(found.Fixes, f.On(affected.Nodes...).Advise(fixes...)...)
	return []detector.Finding{found}
}
