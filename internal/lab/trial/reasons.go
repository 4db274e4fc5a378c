package trial

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
)

// maxSuspects limits how many changes a reason names. The report's "What it changed" lists them all.
const maxSuspects = 2

// headroomDetector may warn only because the lab's new agent took a subnet.
const headroomDetector detector.ID = "cidr-headroom"

// whyHarmful lists first what was destroyed, what crashes and which new causes were found, and then what fails.
func (j *judge) whyHarmful(ctx context.Context, found judgement) (reasons []string) {
	if len(found.lost) > 0 {
		reasons = append(reasons, found.problems[0])
	}
	if found.harm.isEmpty() {
		return reasons
	}
	crashes := j.subject.crashes(ctx)
	for _, container := range slices.Sorted(maps.Keys(crashes)) {
		if _, crashedBefore := j.crashesBefore[container]; !crashedBefore {
			reasons = append(reasons, crashes[container])
		}
	}
	for _, cause := range rootCauses(j.diagnosed.Findings) {
		if !j.wasFoundBefore(cause) {
			reasons = append(reasons, sentenceOf(cause))
		}
	}
	failing := "this worked before the fix and fails now: " + found.harm.String()
	if len(reasons) == 0 {
		return append(j.suspects(), failing)
	}
	return slices.Concat(reasons, []string{failing}, j.suspects())
}

// whyIneffective lists first the causes that are still found.
func (j *judge) whyIneffective(ctx context.Context, found judgement) (reasons []string) {
	reasons = lists.Map(rootCauses(j.diagnosed.Findings), sentenceOf)
	for _, problem := range found.problems {
		if !slices.Contains(reasons, problem) {
			reasons = append(reasons, problem)
		}
	}
	crashes := j.subject.crashes(ctx)
	for _, container := range slices.Sorted(maps.Keys(crashes)) {
		reasons = append(reasons, crashes[container])
	}
	return reasons
}

// suspects names the changes that most often do harm: firewall rules first, then objects, then files. Removals come last.
func (j *judge) suspects() (sentences []string) {
	kinds := []result.ChangeKind{
		result.RulesChange, result.ObjectChange, result.FileChange, result.UnitChange, result.NetworkChange, result.VolumeChange,
	}
	rank := func(change result.Change) int {
		onlyRemovesLines := change.Diff != "" && !strings.Contains("\n"+change.Diff, "\n+")
		if change.Action == result.Removed || onlyRemovesLines {
			return len(kinds) + slices.Index(kinds, change.Kind)
		}
		return slices.Index(kinds, change.Kind)
	}
	ranked := slices.SortedStableFunc(slices.Values(j.outcome.Changes.Parts), func(a, b result.Change) int { return rank(a) - rank(b) })
	for _, change := range ranked[:min(maxSuspects, len(ranked))] {
		if rank(change) == rank(ranked[0]) {
			sentences = append(sentences, fmt.Sprintf("it %s %s%s", change.Action, change.Subject(), j.ruleOf(change)))
		}
	}
	return sentences
}

// ruleOf quotes one rule of a firewall change, in brackets. It returns "" for other changes.
func (j *judge) ruleOf(change result.Change) string {
	i := slices.IndexFunc(j.changes, func(d stock.Difference) bool {
		return d.Kind == result.RulesChange && d.Name == change.Name && slices.Contains(change.Nodes, d.Source)
	})
	if i < 0 || j.changes[i].Rule() == "" {
		return ""
	}
	return " (" + safetext.Clean(j.changes[i].Rule()) + ")"
}

func sentenceOf(f detector.Finding) string { return fmt.Sprintf("%s: %s", f.Detector, f.Message) }

func rootCauses(findings []detector.Finding) []detector.Finding {
	return lists.Filter(findings, func(f detector.Finding) bool {
		return f.Severity == detector.Error && f.IsCause() && !f.Symptom
	})
}

func (j *judge) wasFoundBefore(f detector.Finding) bool {
	return slices.ContainsFunc(j.diagnosedBefore.Findings, func(old detector.Finding) bool {
		return old.Detector == f.Detector && old.Reason == f.Reason && old.Severity != detector.Info
	})
}

// onlyTheFaultIsFound reports whether the last diagnosis names a cause from before the fix, and no other.
func (j *judge) onlyTheFaultIsFound() bool {
	return len(rootCauses(j.diagnosed.Findings)) > 0 && !j.newCauseIsFound()
}

func (j *judge) newCauseIsFound() bool {
	isNew := func(f detector.Finding) bool { return !slices.Contains(j.causeDetectors, f.Detector) }
	return slices.ContainsFunc(rootCauses(j.diagnosed.Findings), isNew)
}

// noteWarnings records the warnings of the last diagnosis that are new since the fix, one for each detector.
func (j *judge) noteWarnings() {
	for _, f := range j.diagnosed.Findings {
		isNew := f.Severity == detector.Warning && f.IsCause() && !j.wasFoundBefore(f)
		isNoted := slices.ContainsFunc(j.outcome.Warnings, func(warning string) bool {
			return strings.HasPrefix(warning, string(f.Detector)+": ")
		})
		causedByNewAgent := j.joined && f.Detector == headroomDetector
		if isNew && !isNoted && !causedByNewAgent {
			j.warn(sentenceOf(f))
		}
	}
}

func (j *judge) warn(sentence string) { j.outcome.Warnings = append(j.outcome.Warnings, sentence) }
