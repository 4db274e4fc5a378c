// Package findings writes a diagnosis for people and for programs.
package findings

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// The JSON form has every quote, whole.
	quotesOfCause   = 3
	quotesOfSymptom = 1
	quoteLength     = 240
	// A line that no finding explains has to speak for itself.
	unexplainedLength = 480
)

// Write prints each cause with its symptoms beneath it, then its evidence and
// what to do. It prints nothing when there are no findings, and leaves what
// was not checked to the caller.
func Write(w io.Writer, d detector.Diagnosis) { printer{w: w}.findings(d.Findings) }

func (p printer) findings(all []detector.Finding) {
	p.symptoms, p.advised = map[string][]detector.Finding{}, map[string]detector.ID{}
	for _, f := range all {
		p.symptoms[f.CausedBy] = append(p.symptoms[f.CausedBy], f)
	}
	for i, f := range p.symptoms[""] {
		if i > 0 {
			fmt.Fprintln(p.w)
		}
		p.cause(f)
	}
}

type printer struct {
	w       io.Writer
	palette colour.Palette
	// symptoms are keyed by the ID of their cause.
	symptoms map[string][]detector.Finding
	// advised gives the detector under which some commands were printed.
	advised map[string]detector.ID
}

func (p printer) cause(f detector.Finding) {
	paint := p.palette.Bold
	switch f.Severity {
	case detector.Error:
		paint = p.palette.Bad
	case detector.Warning:
		paint = p.palette.Warn
	case detector.Info:
	}
	fmt.Fprint(p.w, paint(strings.ToUpper(string(f.Severity))), " ")
	p.line(0, "%s: %s", f.Detector, f.Message)
	quotes := append(first(f.Evidence, quotesOfCause), p.symptomsOf(f, 1)...)
	for _, detail := range f.Details {
		p.line(1, "%s", detail)
	}
	p.evidence(quotes)
	if f.Next != "" {
		p.line(1, "No detector knows the cause. Next: %s", f.Next)
	}
	if len(f.PossibleCauses) > 0 {
		p.line(1, "The evidence does not show the cause. Likeliest first:")
	}
	for i, cause := range f.PossibleCauses {
		if cause.Detector != "" {
			p.line(2, "%d. %s (%s)", i+1, cause.Summary, cause.Detector)
		} else {
			p.line(2, "%d. %s", i+1, cause.Summary)
		}
		if cause.Command != "" {
			p.line(4, "%s", cause.Command)
		}
	}
	for _, fix := range f.Fixes {
		commands := strings.Join(slices.Sorted(slices.Values(fix.Commands)), "\n")
		if earlier := p.advised[commands]; earlier != "" && len(fix.Scripts) > 0 {
			p.line(1, "Fix: the commands under %s mend this too.", earlier)
			continue
		}
		p.advised[commands] = f.Detector
		p.fix(fix)
	}
}

// symptomsOf prints the tree beneath a finding, and gives its best quotes.
func (p printer) symptomsOf(cause detector.Finding, depth int) []evidence.Quote {
	if cause.ID == "" {
		return nil
	}
	var quotes []evidence.Quote
	for _, f := range p.symptoms[cause.ID] {
		link := "so"
		if f.SameCulprit {
			link = "by the same rule"
		}
		p.line(depth, "%s: %s: %s", link, f.Detector, f.Message)
		quotes = append(quotes, first(f.Evidence, quotesOfSymptom)...)
		quotes = append(quotes, p.symptomsOf(f, depth+1)...)
	}
	return quotes
}

func (p printer) evidence(quotes []evidence.Quote) {
	shown := map[evidence.Quote]bool{}
	for _, quote := range quotes {
		if len(shown) == 0 {
			p.line(1, "Evidence:")
		}
		if shown[quote] {
			continue
		}
		shown[quote] = true
		p.line(2, "%s", quoted(quote))
	}
}

func quoted(quote evidence.Quote) string { return quotedUpTo(quoteLength, quote) }

func quotedUpTo(length int, quote evidence.Quote) string {
	where := quote.Source.Name
	if quote.Source.Line > 0 {
		where = fmt.Sprintf("%s:%d", where, quote.Source.Line)
	}
	// Masking comes first: a secret that was cut might not be recognised.
	return where + ": " + shorten(safetext.Clean(quote.Text), length)
}

func (p printer) fix(fix detector.Fix) {
	proof := "untested"
	if fix.TestedBy != "" {
		proof = "tested by " + fix.TestedBy
	} else if fix.RehearsedBy != "" {
		proof = "rehearsed by " + fix.RehearsedBy
	}
	p.line(1, "Fix (%s): %s", proof, fix.Summary)
	if fix.Caution != "" {
		p.line(2, "Caution: %s", fix.Caution)
	}
	for _, command := range fix.Commands {
		p.line(3, "%s", command)
	}
}

// line keeps its text on one line, so that evidence cannot pose as a finding.
func (p printer) line(depth int, format string, args ...any) {
	text := strings.ReplaceAll(safetext.Clean(fmt.Sprintf(format, args...)), "\n", `\n`)
	fmt.Fprintf(p.w, "%s%s\n", strings.Repeat("  ", depth), text)
}

// shorten cuts the middle, since a wrapped error ends with its cause.
func shorten(text string, length int) string {
	runes := []rune(text)
	if len(runes) <= length {
		return text
	}
	head := length / 4
	return string(runes[:head]) + " ... " + string(runes[len(runes)-(length-head):])
}

func first(quotes []evidence.Quote, n int) []evidence.Quote {
	n = min(n, len(quotes))
	return quotes[:n:n]
}
