package findings

import (
	"slices"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// isAllClear reports whether a sweep passed all that was asked for, and nothing else needs a look.
func (r *Report) isAllClear() bool {
	if _, isUnread := r.ev.NodeListGap(); isUnread {
		return false
	}
	if r.Comparison != nil && len(r.Comparison.Worse)+len(r.Comparison.NotCompared) > 0 {
		return false
	}
	return len(r.Sweep) > 0 && len(r.Findings)+len(r.Stops) == 0 && !slices.ContainsFunc(r.Sweep, evidence.SweepResult.FallsShort)
}

// allClear takes the place of a grid in which every cell says the same.
func (p printer) allClear(results []evidence.SweepResult) {
	var nodes, checks []string
	for _, r := range results {
		if r.Status == evidence.SweepPassed {
			nodes, checks = append(nodes, r.From), append(checks, string(r.Check))
		}
	}
	p.line(0, "All is well: %s passed on %s, and no detector finds a fault.", say.Count(len(say.Names(checks)), "check"), say.Nodes(say.Names(nodes)...))
	writeReasons(p.w, retriesTitle, retries(results))
	writeReasons(p.w, "Not checked", omissions(results))
}

// briefEnding keeps what could not be read, and counts the rest.
func (p printer) briefEnding(r *Report) {
	p.section("Could not read", describeGaps(r.NotRead))
	p.line(0, "")
	if len(r.UnknownErrors) > 0 && r.isAllClear() {
		p.line(0, "The logs have errors that no detector knows.")
	}
	p.line(0, "%d of %d detectors could check in full. Add -v to see the rest, and what was read.", len(r.Checked), len(r.Checked)+len(r.NotChecked))
}

func describeGaps(gaps []evidence.Gap) (lines []string) {
	for _, gap := range gaps {
		lines = append(lines, gap.What+": "+gap.Reason)
	}
	return lines
}
