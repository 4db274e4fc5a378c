// Package findings writes a diagnosis for people and for programs.
package findings

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// These limit the text form. The JSON form has every quote in full.
	quotesOfCause  = 3
	quotesOfEffect = 1
	quoteLength    = 240
	// A line that no finding explains is all that the reader has, so more of it is shown.
	unexplainedLength = 480
)

// Write prints each cause with its effects, its evidence and its fixes. It does not print what was not checked.
func Write(w io.Writer, d detector.Diagnosis) { printer{w: w}.findings(d.Findings) }

func (p printer) findings(all []detector.Finding) {
	p.effects, p.advised = map[string][]detector.Finding{}, map[string]detector.ID{}
	for _, f := range all {
		p.effects[f.CausedBy] = append(p.effects[f.CausedBy], f)
	}
	for i, f := range p.effects[""] {
		if i > 0 {
			p.blankLine()
		}
		p.cause(f)
	}
}

var severityTones = map[detector.Severity]colour.Tone{detector.Error: colour.Bad, detector.Warning: colour.Doubt}

func (p printer) cause(f detector.Finding) {
	fmt.Fprint(p.w, p.Paint(severityTones[f.Severity], strings.ToUpper(string(f.Severity))), " ")
	p.line(0, "%s: %s", f.Detector, f.Message)
	quotes := append(first(f.Evidence, quotesOfCause), p.effectsOf(f, 1)...)
	for _, detail := range f.Details {
		p.line(1, "%s", detail)
	}
	if len(quotes) > 0 {
		p.line(1, "Evidence:")
	}
	for _, quote := range lists.Unique(quotes) {
		p.line(2, "%s", quoted(quote))
	}
	if f.Next != "" {
		p.line(1, "No detector knows the cause. Next: %s", f.Next)
	}
	if len(f.PossibleCauses) > 0 {
		p.line(1, "The evidence does not show the cause. Possible causes, most likely first:")
	}
	for i, cause := range f.PossibleCauses {
		if cause.Detector != "" {
			cause.Summary += " (" + string(cause.Detector) + ")"
		}
		p.line(2, "%d. %s", i+1, cause.Summary)
		if cause.Command != "" {
			p.line(4, "%s", cause.Command)
		}
	}
	for _, fix := range f.Fixes {
		commands := strings.Join(slices.Sorted(slices.Values(fix.Commands)), "\n")
		if earlier := p.advised[commands]; earlier != "" && len(fix.Scripts) > 0 {
			p.line(1, "Fix: the commands under %s also fix this.", earlier)
			continue
		}
		p.advised[commands] = f.Detector
		p.fix(fix)
	}
}

// effectsOf prints the tree of effects under a finding, and returns their first quotes.
func (p printer) effectsOf(cause detector.Finding, depth int) []evidence.Quote {
	if cause.ID == "" {
		return nil
	}
	var quotes []evidence.Quote
	for _, f := range p.effects[cause.ID] {
		link := "so"
		if f.SameCulprit {
			link = "by the same rule"
		}
		p.line(depth, "%s: %s: %s", link, f.Detector, f.Message)
		quotes = append(quotes, first(f.Evidence, quotesOfEffect)...)
		quotes = append(quotes, p.effectsOf(f, depth+1)...)
	}
	return quotes
}

// Place is like "k3s.log:12".
func Place(source evidence.Source) string {
	if source.Line <= 0 {
		return source.Name
	}
	return fmt.Sprintf("%s:%d", source.Name, source.Line)
}

func quoted(quote evidence.Quote) string { return quotedUpTo(quoteLength, quote) }

func quotedUpTo(length int, quote evidence.Quote) string {
	// Mask before shortening, because a secret that is cut might not be recognised.
	return Place(quote.Source) + ": " + shorten(safetext.Clean(quote.Text), length)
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

// shorten cuts the middle, since a wrapped error ends with its cause.
func shorten(text string, length int) string {
	runes := []rune(text)
	if len(runes) <= length {
		return text
	}
	head := length / 4
	return string(runes[:head]) + " ... " + string(runes[len(runes)-(length-head):])
}

func first[T any](items []T, n int) []T { return slices.Clip(items[:min(n, len(items))]) }
