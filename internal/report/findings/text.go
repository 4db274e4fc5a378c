package findings

import (
	"bytes"
	"io"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report/grid"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// WriteText writes for people, in colour on a terminal.
func (r *Report) WriteText(w io.Writer) error {
	var out bytes.Buffer
	p := printer{w: &out, Palette: colour.For(w)}
	// The results of --against, --from and --for come first, because the user asked for them.
	if r.Comparison != nil {
		p.comparison(r.Comparison)
	}
	if r.Connection != nil {
		p.connection(r.Connection)
	}
	if r.Traffic != nil {
		p.traffic(r.Traffic, r.Sweep)
	}
	switch {
	case r.Brief && r.Connection != nil && r.hasNothingToShow():
		p.line(0, "No detector finds a fault in the cluster itself.")
	case r.Brief && r.isAllClear():
		p.allClear(r.Sweep)
	default:
		p.diagnosis(r)
	}
	if r.Brief {
		p.briefEnding(r)
	} else {
		p.nextCommand(r)
		p.harmless(r.Harmless)
		p.inputs(r.ev)
		// After --watch, the user needs to know whether the watch was long enough.
		p.notChecked(r.Diagnosis, r.Verbose || r.ev.Watch != nil)
	}
	_, err := out.WriteTo(w)
	return err
}

func (p printer) diagnosis(r *Report) {
	p.stops(notInFindings(r.Stops, r.Findings))
	p.sweep(r.Sweep)
	// An unexplained exit of k3s comes first, because it may cause all the other findings.
	isExit := func(f detector.Finding) bool { return isOpenQuestion(f) && f.Detector == "k3s-exiting" }
	p.findings(append(lists.Filter(r.Findings, isExit), slices.DeleteFunc(slices.Clone(r.Findings), isExit)...))
	switch {
	case len(r.Findings) > 0:
	case len(r.Stops) > 0:
		p.line(0, "No detector knows the cause.")
	case len(r.NotRead) > 0:
		p.line(0, "Nothing found in what could be read. That does not show that the cluster is healthy.")
	default:
		p.line(0, "Nothing found in this evidence. That does not show that the cluster is healthy.")
	}
	if !r.namesACause(detector.Error) {
		p.unknownErrors(r.UnknownErrors)
	} else if len(r.UnknownErrors) > 0 {
		p.paragraph("There are other errors that no finding explains (-o json lists them).")
	}
}

// hasNothingToShow reports whether there is no finding or stop, and every requested attempt passed.
func (r *Report) hasNothingToShow() bool {
	return len(r.Findings)+len(r.Stops) == 0 && !slices.ContainsFunc(r.Sweep, evidence.SweepResult.FallsShort)
}

// isAllClear also requires that a sweep ran, that all nodes were listed, and that --against found no regression.
func (r *Report) isAllClear() bool {
	_, nodesNotRead := r.ev.NodeListGap()
	mayHaveRegressed := r.Comparison != nil && len(r.Comparison.Worse)+len(r.Comparison.NotCompared) > 0
	return len(r.Sweep) > 0 && r.hasNothingToShow() && !nodesNotRead && !mayHaveRegressed
}

// allClear prints one line instead of a grid in which every cell is "ok".
func (p printer) allClear(results evidence.Attempts) {
	passed := results.With(evidence.SweepPassed)
	p.line(0, "All is well: %s passed on %s, and no detector finds a fault.",
		say.Count(len(passed.Checks()), "check"), say.Nodes(passed.Senders()...))
	p.retries(results)
	p.section("Not checked", maxReasons, grid.NotChecked(results, false))
}

// briefEnding lists what could not be read, and counts the detectors.
func (p printer) briefEnding(r *Report) {
	p.notRead(r.NotRead)
	p.blankLine()
	if len(r.UnknownErrors) > 0 && r.isAllClear() {
		p.line(0, "The logs have errors that no detector knows.")
	}
	p.line(0, "%d of %d detectors could check in full. Add -v to see the rest, and what was read.",
		len(r.Checked), len(r.Checked)+len(r.NotChecked))
}
