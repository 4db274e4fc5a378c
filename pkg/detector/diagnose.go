package detector

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Diagnose runs the detectors and links each symptom to its cause.
// An error means that the set of detectors is invalid, and lists every mistake.
func Diagnose(ev *evidence.Evidence, detectors []Detector) (Diagnosis, error) {
	if err := validate(detectors); err != nil {
		return Diagnosis{}, err
	}
	diagnosis := Diagnosis{Checked: []ID{}, NotChecked: []NotChecked{}}
	var findings []Finding
	for _, d := range detectors {
		found, short := run(ev, d)
		if short != nil {
			diagnosis.NotChecked = append(diagnosis.NotChecked, *short)
		} else {
			diagnosis.Checked = append(diagnosis.Checked, d.ID)
		}
		for i, f := range found {
			f.Detector, f.ID, f.CausedBy, f.SameCulprit, f.Symptom = d.ID, string(d.ID), "", false, d.Symptom
			if i > 0 {
				f.ID = fmt.Sprintf("%s#%d", d.ID, i+1)
			}
			findings = append(findings, f)
		}
	}
	link(findings, detectors)
	linkByCulprit(findings)
	diagnosis.Findings = causesFirst(findings)
	return diagnosis, nil
}

// run keeps one detector's panic from ending the diagnosis.
func run(ev *evidence.Evidence, d Detector) (found []Finding, short *NotChecked) {
	defer func() {
		if cause := recover(); cause != nil {
			found, short = nil, &NotChecked{Detector: d.ID, Reason: fmt.Sprintf("it crashed: %v", cause), Crashed: true}
		}
	}()
	found, err := d.Detect(ev)
	if err != nil {
		lacking := cmp.Or(shortfall(ev, d, false), &NotChecked{})
		return nil, &NotChecked{Detector: d.ID, Reason: err.Error(), Missed: lacking.Missed, Command: lacking.Command}
	}
	return found, shortfall(ev, d, len(found) > 0)
}

// Signs returns each sign that the detectors need, once.
func Signs(detectors []Detector) []evidence.Sign {
	all := slices.Concat(lists.Map(detectors, Detector.allSigns)...)
	return firstOfEach(all, func(sign evidence.Sign) evidence.SignID { return sign.ID })
}

func firstOfEach[T any, Key comparable](items []T, keyOf func(T) Key) []T {
	return lists.Map(lists.GroupBy(items, keyOf), func(same []T) T { return same[0] })
}

func (d Detector) allSigns() []evidence.Sign {
	signs := slices.Concat(d.Signs, d.Context)
	for _, source := range slices.Concat(d.Needs...) {
		signs = append(signs, source.Signs...)
	}
	return signs
}

var urgency = map[Severity]int{Error: 2, Warning: 1, Info: 0}

// causesFirst puts the most pressing causes first, each followed by its symptoms.
func causesFirst(findings []Finding) []Finding {
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(urgency[b.Severity], urgency[a.Severity]) })
	ordered := make([]Finding, 0, len(findings))
	var addSymptomsOf func(id string)
	addSymptomsOf = func(id string) {
		for _, f := range findings {
			if f.CausedBy == id {
				ordered = append(ordered, f)
				addSymptomsOf(f.ID)
			}
		}
	}
	addSymptomsOf("")
	return ordered
}
