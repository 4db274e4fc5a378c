package detector

import (
	"errors"
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// validate allows a cause that is not in the set, so that any subset of a valid set is valid.
func validate(detectors []Detector) error {
	var faults []error
	refuse := func(format string, args ...any) { faults = append(faults, fmt.Errorf(format, args...)) }
	taken := map[ID]bool{}
	phrases := map[evidence.SignID][]string{}
	for i, d := range detectors {
		if d.ID == "" {
			refuse("detector %d has no id", i+1)
			continue
		}
		if taken[d.ID] {
			refuse("two detectors have the id %s", d.ID)
		}
		taken[d.ID] = true
		if d.Summary == "" || d.Doc == "" {
			refuse("detector %s needs a summary and a doc", d.ID)
		}
		if d.Detect == nil {
			refuse("detector %s has no Detect function", d.ID)
		}
		for _, source := range slices.Concat(d.Needs...) {
			if source.Name == "" || source.Read == nil {
				refuse("detector %s needs a source with no name or no Read function", d.ID)
			}
		}
		for _, sign := range d.allSigns() {
			if sign.ID == "" || len(sign.Phrases) == 0 || slices.Contains(sign.Phrases, "") {
				refuse("detector %s has a sign with no id or an empty phrase", d.ID)
			}
			if known, ok := phrases[sign.ID]; ok && !slices.Equal(known, sign.Phrases) {
				refuse("two different signs have the id %s", sign.ID)
			}
			phrases[sign.ID] = sign.Phrases
		}
	}
	causes := candidates(detectors)
	for _, d := range detectors {
		if canCause(d.ID, d.ID, causes, map[ID]bool{}) {
			refuse("detector %s is among its own causes", d.ID)
		}
	}
	return errors.Join(faults...)
}

func canCause(id, symptom ID, causes map[ID][]candidate, visited map[ID]bool) bool {
	visited[symptom] = true
	return slices.ContainsFunc(causes[symptom], func(cause candidate) bool {
		if cause.detector == id {
			return true
		}
		return !visited[cause.detector] && canCause(id, cause.detector, causes, visited)
	})
}
