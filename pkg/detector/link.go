package detector

import (
	"slices"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// candidate is a detector whose findings can explain another's.
type candidate struct {
	detector ID
	// reason limits it to one kind of finding, unless it is empty.
	reason Reason
}

// candidates returns each detector's possible causes: first its own Causes, then the detectors that list it in their Effects.
func candidates(detectors []Detector) map[ID][]candidate {
	causes := map[ID][]candidate{}
	for _, d := range detectors {
		for _, id := range d.Causes {
			for _, other := range detectors {
				fitsAnyCause := id == AnyCause && !other.Symptom
				if other.ID == id || fitsAnyCause {
					causes[d.ID] = append(causes[d.ID], candidate{detector: other.ID})
				}
			}
		}
	}
	for _, d := range detectors {
		for _, kind := range d.Kinds {
			for _, effect := range kind.Effects {
				causes[effect] = append(causes[effect], candidate{d.ID, kind.Reason})
			}
		}
	}
	return causes
}

// link gives each finding the first cause that explains it.
func link(findings []Finding, detectors []Detector) {
	causes := candidates(detectors)
	for i := range findings {
		symptom := &findings[i]
		own := detectors[slices.IndexFunc(detectors, func(d Detector) bool { return d.ID == symptom.Detector })]
		for _, c := range causes[own.ID] {
			at := slices.IndexFunc(findings, func(cause Finding) bool {
				isCandidate := cause.Detector == c.detector && (c.reason == "" || cause.Reason == c.reason)
				return isCandidate && explains(cause, *symptom) && own.accepts(cause, *symptom)
			})
			if at >= 0 {
				symptom.CausedBy, symptom.PossibleCauses, symptom.Next = findings[at].ID, nil, ""
				break
			}
		}
	}
}

// linkByCulprit groups the findings that blame the same firewall rule. The first of the most severe findings stays at the root.
func linkByCulprit(findings []Finding) {
	for i := range findings {
		later := &findings[i]
		for j, first := range findings {
			winsTie := first.Severity == later.Severity && j < i
			comesFirst := urgency[first.Severity] > urgency[later.Severity] || winsTie
			if later.CausedBy == "" && first.CausedBy == "" && comesFirst && blamesAll(first, later.Culprits) {
				later.CausedBy, later.SameCulprit = first.ID, true
			}
		}
	}
}

// blamesAll reports whether the culprits are firewall rules, which the finding blames too.
func blamesAll(f Finding, culprits []Culprit) bool {
	for _, culprit := range culprits {
		if culprit.Rule == nil || !slices.ContainsFunc(f.Culprits, func(own Culprit) bool {
			return own.Node == culprit.Node && own.Input == culprit.Input && own.Rule != nil && *own.Rule == *culprit.Rule
		}) {
			return false
		}
	}
	return len(culprits) > 0
}

// accepts leaves a symptom unlinked if Explains panics. Both findings are still reported.
func (d Detector) accepts(cause, symptom Finding) (accepted bool) {
	defer func() { _ = recover() }()
	return d.Explains == nil || d.Explains(cause, symptom)
}

// explains reports whether two findings are current and about the same objects.
// Pasted logs often name no node, and then it is enough that both quote the same input.
func explains(cause, symptom Finding) bool {
	if symptom.Symptom {
		return explainsTraffic(cause, symptom)
	}
	if urgency[cause.Severity] < urgency[symptom.Severity] || symptom.Severity == Info {
		return false
	}
	affected := make(map[evidence.Ref]bool, len(cause.Objects))
	for _, object := range cause.Objects {
		affected[object] = true
	}
	if len(cause.Nodes()) > 0 && len(symptom.Nodes()) > 0 {
		uncovered := func(object evidence.Ref) bool { return isNode(object) && !affected[object] }
		return !slices.ContainsFunc(symptom.Objects, uncovered)
	}
	if slices.ContainsFunc(symptom.Objects, func(object evidence.Ref) bool { return affected[object] }) {
		return true
	}
	return slices.ContainsFunc(cause.Evidence, func(a evidence.Quote) bool {
		return slices.ContainsFunc(symptom.Evidence, func(b evidence.Quote) bool { return a.Source.Name == b.Source.Name })
	})
}

// explainsTraffic assumes that a cause with no node affects the whole cluster, unless it is less severe than the symptom.
func explainsTraffic(cause, symptom Finding) bool {
	if cause.Severity == Info || symptom.Severity == Info {
		return false
	}
	if len(cause.Nodes()) == 0 || len(symptom.Nodes()) == 0 {
		return urgency[cause.Severity] >= urgency[symptom.Severity]
	}
	return slices.ContainsFunc(cause.Objects, func(object evidence.Ref) bool {
		return isNode(object) && slices.Contains(symptom.Objects, object)
	})
}

func isNode(object evidence.Ref) bool { return object.Kind == "Node" }
