package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
)

const (
	changesHeading = "What it changed"
	// mostChanges keeps the list short. report.json has all.
	mostChanges = 15
	// manyObjects of one kind that changed in the same way get one line.
	manyObjects = 4
)

// Warnings are what the fix brought that is no harm. They stand beside the verdict, above the caveats.
func (f fixView) Warnings() []string {
	warnings := f.Fix.Warnings
	if f.Changes != nil && len(f.Changes.OpenedPorts) > 0 {
		warnings = append([]string{"It opens to any outside address: " + say.List(f.Changes.OpenedPorts) + "."}, warnings...)
	}
	return warnings
}

// Warnings are those of all fixes, each labelled with its fix.
func (s scenarioView) Warnings() (facts []fact) {
	for _, f := range s.Fixes {
		for _, warning := range f.Warnings() {
			facts = append(facts, fact{"Warning on " + f.Name, oneLine(warning)})
		}
	}
	return facts
}

// WhatItChanged is empty if no stock was taken.
func (f fixView) WhatItChanged() (facts []fact) {
	if f.Changes == nil {
		return nil
	}
	parts := grouped(f.Changes.Parts)
	for _, part := range parts[:min(mostChanges, len(parts))] {
		facts = append(facts, fact{"", strings.TrimSuffix(changeLine(part)+"\n"+shortDiff(part.Diff), "\n")})
	}
	if more := len(parts) - mostChanges; more > 0 {
		facts = append(facts, fact{"", fmt.Sprintf("and %d more in report.json", more)})
	}
	if len(parts) == 0 {
		facts = append(facts, fact{"", "no object, file, rule, unit or network setting"})
	}
	for _, port := range f.Changes.OpenedPorts {
		facts = append(facts, fact{"", "opened to outside: port " + port.String()})
	}
	if len(f.Changes.NotRead) > 0 {
		facts = append(facts, fact{"", "not known for " + say.List(f.Changes.NotRead) + ", which could not be read"})
	}
	return facts
}

// changesInOneLine has no diffs.
func (f fixView) changesInOneLine() string {
	if f.Changes == nil || len(f.Changes.Parts) == 0 {
		return ""
	}
	var subjects []string
	for _, part := range grouped(f.Changes.Parts) {
		subjects = append(subjects, part.Subject())
	}
	return inOneLine([]string{strings.Join(subjects, "; ")})
}

func (f fixView) isPartlyUndone() bool {
	return f.Changes != nil && slices.ContainsFunc(f.Changes.Parts, func(part result.Change) bool { return part.Undone })
}

func changeLine(change result.Change) string {
	line := string(change.Action) + " " + oneLine(change.Subject())
	if change.Lost {
		line += ": LOST"
	}
	if change.Undone {
		line += ": UNDONE by a restart"
	}
	return line
}

func shortDiff(diff string) string {
	lines := strings.Split(diff, "\n")
	if len(lines) > result.ShortDiffLines {
		lines = append(lines[:result.ShortDiffLines], "and more in report.json")
	}
	return strings.Join(lines, "\n")
}

// grouped joins many objects into one change, as in "20 objects of kind Node (a, b and 18 more)". Losses come first.
func grouped(parts []result.Change) []result.Change {
	type likeness struct {
		kind         string
		action       result.ChangeAction
		lost, undone bool
	}
	likenessOf := func(part result.Change) (likeness, string) {
		kind, name, _ := strings.Cut(part.Name, " ")
		return likeness{kind, part.Action, part.Lost, part.Undone}, name
	}
	names := map[likeness][]string{}
	for _, part := range parts {
		if like, name := likenessOf(part); part.Kind == result.ObjectChange {
			names[like] = append(names[like], name)
		}
	}
	var lost, others []result.Change
	given := map[likeness]bool{}
	for _, part := range parts {
		like, _ := likenessOf(part)
		if all := names[like]; part.Kind == result.ObjectChange && len(all) >= manyObjects {
			if given[like] {
				continue
			}
			given[like] = true
			part.Name, part.Diff = fmt.Sprintf("%d objects of kind %s (%s)", len(all), like.kind, say.ListUpTo(3, all)), ""
		}
		if part.Lost {
			lost = append(lost, part)
		} else {
			others = append(others, part)
		}
	}
	return append(lost, others...)
}
