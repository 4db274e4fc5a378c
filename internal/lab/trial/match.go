package trial

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// matchDiagnosis returns nil if the expected cause is an error at the root,
// each expected effect is linked beneath it, and there is no other error.
// Traffic that fails needs no entry: the sweep judges that.
func matchDiagnosis(d detector.Diagnosis, expect scenario.Expect) error {
	byID := map[string]detector.Finding{}
	for _, f := range d.Findings {
		byID[f.ID] = f
	}
	isCause := func(f detector.Finding) bool {
		return f.Detector == detector.ID(expect.Cause) && f.Severity == detector.Error && f.CausedBy == ""
	}
	isBeneathCause := func(f detector.Finding) bool {
		root := f
		for root.CausedBy != "" {
			root = byID[root.CausedBy]
		}
		return f.CausedBy != "" && isCause(root)
	}

	var faults []string
	var said strings.Builder
	var linked []scenario.DetectorID
	for _, f := range d.Findings {
		switch id := scenario.DetectorID(f.Detector); {
		case isCause(f):
			fmt.Fprintln(&said, f.Message, f.Details)
		case slices.Contains(expect.Effects, id) && isBeneathCause(f):
			linked = append(linked, id)
		case f.Severity == detector.Error && !f.Symptom:
			faults = append(faults, fmt.Sprintf("%s reports an error that is not expected there: %s", f.Detector, f.Message))
		}
	}
	if expect.Cause != "" && said.Len() == 0 {
		return errors.New(strings.Join(append([]string{whyNoCause(d, expect.Cause)}, faults...), "; "))
	}
	for _, effect := range expect.Effects {
		if !slices.Contains(linked, effect) {
			faults = append(faults, fmt.Sprintf("no finding of %s is linked to %s", effect, expect.Cause))
		}
	}
	for _, mention := range expect.Mentions {
		if !strings.Contains(said.String(), mention) {
			faults = append(faults, fmt.Sprintf("the finding of %s does not mention %q", expect.Cause, mention))
		}
	}
	if len(faults) > 0 {
		return errors.New(strings.Join(faults, "; "))
	}
	return nil
}

func whyNoCause(d detector.Diagnosis, cause scenario.DetectorID) string {
	if reason := notChecked(d, cause); reason != "" {
		return reason
	}
	return fmt.Sprintf("%s is not named as the cause", cause)
}

// notChecked says why a detector could not check, or is empty if it could.
func notChecked(d detector.Diagnosis, id scenario.DetectorID) string {
	for _, skipped := range d.NotChecked {
		if skipped.Detector == detector.ID(id) {
			return fmt.Sprintf("%s could not check: %s", id, skipped.Reason)
		}
	}
	return ""
}
