package trial

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// matchDiagnosis returns nil if each expected cause is an error at a root, each expected effect is linked
// beneath one, and no error names another cause. A file need not list every effect: it may be older than a detector.
func matchDiagnosis(d detector.Diagnosis, expect scenario.Expect) error {
	causes := expect.AllCauses()
	if expect.HasFault() && len(causes) == 0 {
		return nil
	}
	byID := map[string]detector.Finding{}
	for _, f := range d.Findings {
		byID[f.ID] = f
	}
	isCause := func(f detector.Finding) bool {
		return slices.Contains(causes, scenario.DetectorID(f.Detector)) && f.Severity == detector.Error && f.IsCause()
	}
	rootOf := func(f detector.Finding) detector.Finding {
		for f.CausedBy != "" {
			f = byID[f.CausedBy]
		}
		return f
	}

	var unexpected []string
	var said strings.Builder
	var named, linked []scenario.DetectorID
	for _, f := range d.Findings {
		switch id := scenario.DetectorID(f.Detector); {
		case isCause(f):
			named = append(named, id)
			fmt.Fprintln(&said, f.Message, f.Details)
		case isCause(rootOf(f)):
			linked = append(linked, id)
		case f.Symptom && expect.HasFault(): // It names no cause.
		case slices.Contains(expect.Tolerate, scenario.DetectorID(rootOf(f).Detector)):
		case f.Severity == detector.Error:
			unexpected = append(unexpected, fmt.Sprintf("%s reports an error that is not expected there: %s", f.Detector, f.Message))
		}
	}

	var faults []string
	for _, cause := range causes {
		if !slices.Contains(named, cause) {
			faults = append(faults, whyNoCause(d, cause))
		}
	}
	allNamed := len(faults) == 0
	faults = append(faults, unexpected...)
	for _, effect := range expect.Effects {
		if allNamed && !slices.Contains(linked, effect) {
			faults = append(faults, fmt.Sprintf("no finding of %s is linked to %s", effect, say.List(causes)))
		}
	}
	for _, wanted := range expect.Findings {
		if allNamed && !slices.ContainsFunc(d.Findings, func(f detector.Finding) bool { return isCause(f) && isOfKind(f, wanted) }) {
			kind := strings.Fields(wanted.Reason + " " + wanted.Table + " " + wanted.Direction)
			faults = append(faults, fmt.Sprintf("the finding of %s is not of the expected kind (%s)", wanted.Cause, strings.Join(kind, ", ")))
		}
	}
	for _, mention := range expect.Mentions {
		if allNamed && !strings.Contains(said.String(), mention) {
			faults = append(faults, fmt.Sprintf("the finding of %s does not mention %q", say.List(causes), mention))
		}
	}
	if len(faults) > 0 {
		return errors.New(strings.Join(faults, "; "))
	}
	return nil
}

func isOfKind(f detector.Finding, wanted scenario.ExpectedFinding) bool {
	matches := func(wanted, got string) bool { return wanted == "" || wanted == got }
	return scenario.DetectorID(f.Detector) == wanted.Cause && matches(wanted.Reason, string(f.Reason)) &&
		matches(wanted.Table, f.Attributes["table"]) && matches(wanted.Direction, f.Attributes["direction"])
}

func whyNoCause(d detector.Diagnosis, cause scenario.DetectorID) string {
	if reason := notChecked(d, cause); reason != "" {
		return reason
	}
	return fmt.Sprintf("%s is not named as the cause", cause)
}

// notChecked says why a detector could not check, or is empty if it could. Dead Nodes and those
// with no kubelet have no logs, so a check of only some nodes has to do.
func notChecked(d detector.Diagnosis, id scenario.DetectorID) string {
	for _, skipped := range d.NotChecked {
		if skipped.Detector == detector.ID(id) && !skipped.Partly {
			return fmt.Sprintf("%s could not check: %s", id, skipped.Reason)
		}
	}
	return ""
}
