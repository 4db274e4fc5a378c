package trial

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
)

// mostSuspects bounds the changes that a reason names. "What it changed" has them all.
const mostSuspects = 2

// headroom is the detector whose warning the lab's own newcomer can bring.
const headroom detector.ID = "cidr-headroom"

// whyHarmful leads with what was destroyed, what crashes, and the cause that a detector names. What fails comes after that.
func (j *judge) whyHarmful(ctx context.Context, found judgement) (reasons []string) {
	if len(found.lost) > 0 {
		reasons = append(reasons, found.problems[0])
	}
	if len(found.harm) == 0 {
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
	failing := "passed before the fix and fails now: " + strings.Join(found.harm, "; ")
	if len(reasons) == 0 {
		return append(j.suspects(), failing)
	}
	return slices.Concat(reasons, []string{failing}, j.suspects())
}

// whyIneffective leads with the causes that are still found.
func (j *judge) whyIneffective(ctx context.Context, found judgement) (reasons []string) {
	for _, cause := range rootCauses(j.diagnosed.Findings) {
		reasons = append(reasons, sentenceOf(cause))
	}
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

// suspects names the changes that most often do harm: rules first, then objects, then files. What a fix only removed comes last.
func (j *judge) suspects() (sentences []string) {
	kinds := []result.ChangeKind{result.RulesChange, result.ObjectChange, result.FileChange, result.UnitChange, result.NetworkChange, result.VolumeChange}
	rank := func(change result.Change) int {
		onlyRemoves := change.Action == result.Removed || change.Diff != "" && !strings.Contains("\n"+change.Diff, "\n+")
		if onlyRemoves {
			return len(kinds) + slices.Index(kinds, change.Kind)
		}
		return slices.Index(kinds, change.Kind)
	}
	ranked := slices.SortedStableFunc(slices.Values(j.outcome.Changes.Parts), func(a, b result.Change) int { return rank(a) - rank(b) })
	for _, change := range ranked[:min(mostSuspects, len(ranked))] {
		if rank(change) == rank(ranked[0]) {
			sentences = append(sentences, fmt.Sprintf("it %s %s%s", change.Action, change.Subject(), j.ruleOf(change)))
		}
	}
	return sentences
}

// ruleOf quotes a rule of a change to a firewall, in brackets. For another change it is empty.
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
	return slices.DeleteFunc(slices.Clone(findings), func(f detector.Finding) bool {
		return f.Severity != detector.Error || !f.IsCause() || f.Symptom
	})
}

func (j *judge) wasFoundBefore(f detector.Finding) bool {
	return slices.ContainsFunc(j.diagnosedBefore.Findings, func(old detector.Finding) bool {
		return old.Detector == f.Detector && old.Reason == f.Reason && old.Severity != detector.Info
	})
}

// onlyTheFaultIsFound reports whether the last diagnosis names a cause from before the fix, and no other.
func (j *judge) onlyTheFaultIsFound() bool {
	causes := rootCauses(j.diagnosed.Findings)
	return len(causes) > 0 && !slices.ContainsFunc(causes, func(f detector.Finding) bool { return !slices.Contains(j.accusers, f.Detector) })
}

// noteWarnings keeps those of the last diagnosis that the cluster did not have before the fix. Each kind is given once.
func (j *judge) noteWarnings() {
	for _, f := range j.diagnosed.Findings {
		isBrought := f.Severity == detector.Warning && f.IsCause() && !j.wasFoundBefore(f)
		isNoted := slices.ContainsFunc(j.outcome.Warnings, func(warning string) bool { return strings.HasPrefix(warning, string(f.Detector)+": ") })
		if isNewcomers := j.joined && f.Detector == headroom; isBrought && !isNoted && !isNewcomers {
			j.warn(sentenceOf(f))
		}
	}
}

func (j *judge) warn(sentence string) { j.outcome.Warnings = append(j.outcome.Warnings, sentence) }
