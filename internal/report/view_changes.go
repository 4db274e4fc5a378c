package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
)

const (
	// maxChanges keeps the list short. report.json has every change.
	maxChanges = 15
	// If manyObjects objects of one kind changed in the same way, they share one line.
	manyObjects = 4
)

// Warnings are side effects that do not count as harm. They are shown next to the verdict, above the caveats.
func (f fixView) Warnings() []string {
	warnings := f.Fix.Warnings
	if f.Changes != nil && len(f.Changes.OpenedPorts) > 0 {
		warnings = append([]string{"It opens these ports to any outside address: " + say.List(f.Changes.OpenedPorts) + "."}, warnings...)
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
	facts = limited(maxChanges, labelled("", lists.Map(grouped(f.Changes.Parts), changeText)))
	if len(facts) == 0 {
		facts = append(facts, fact{"", "no object, file, rule, unit or network setting"})
	}
	for _, port := range f.Changes.OpenedPorts {
		facts = append(facts, fact{"", "opened to outside: port " + port.String()})
	}
	if len(f.Changes.NotRead) > 0 {
		facts = append(facts, fact{"", say.List(f.Changes.NotRead) + " could not be read, so changes there are not known"})
	}
	return facts
}

// changesInOneLine names what changed, without the diffs.
func (f fixView) changesInOneLine() string {
	if f.Changes == nil {
		return ""
	}
	subjects := lists.Map(grouped(f.Changes.Parts), result.Change.Subject)
	return inOneLine([]string{strings.Join(subjects, "; ")})
}

func (f fixView) isPartlyUndone() bool {
	return f.Changes != nil && slices.ContainsFunc(f.Changes.Parts, func(part result.Change) bool { return part.Undone })
}

// changeText is one line about a change, and then the start of its diff.
func changeText(change result.Change) string {
	line := string(change.Action) + " " + oneLine(change.Subject())
	if change.Lost {
		line += ": LOST"
	}
	if change.Undone {
		line += ": UNDONE by a restart"
	}
	diff := strings.Split(change.Diff, "\n")
	if len(diff) > result.ShortDiffLines {
		diff = append(diff[:result.ShortDiffLines], "and more in report.json")
	}
	return strings.TrimSuffix(line+"\n"+strings.Join(diff, "\n"), "\n")
}

// grouped joins many objects into one change, as in "20 objects of kind Node (a, b and 18 more)". Losses come first.
func grouped(parts []result.Change) []result.Change {
	type key struct {
		of           result.ChangeKind
		firstWord    string
		action       result.ChangeAction
		lost, undone bool
	}
	// An object's Name is its kind, a space and its name.
	keyOf := func(part result.Change) key {
		kind, _, _ := strings.Cut(part.Name, " ")
		return key{part.Kind, kind, part.Action, part.Lost, part.Undone}
	}
	var lost, others []result.Change
	for _, group := range lists.GroupBy(parts, keyOf) {
		if first := group[0]; first.Kind == result.ObjectChange && len(group) >= manyObjects {
			kind := keyOf(first).firstWord
			names := lists.Map(group, func(part result.Change) string { return strings.TrimPrefix(part.Name, kind+" ") })
			first.Name, first.Diff = fmt.Sprintf("%d objects of kind %s (%s)", len(group), kind, say.ListUpTo(3, names)), ""
			group = []result.Change{first}
		}
		if group[0].Lost {
			lost = append(lost, group...)
		} else {
			others = append(others, group...)
		}
	}
	return append(lost, others...)
}
