package rule

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// Detector is a detector.Detector that is made of rules and code.
type Detector struct {
	ID           detector.ID
	Summary, Doc string
	Scenarios    []string
	Symptom      bool
	// Causes can explain its findings, and Effects are what any of its findings can explain.
	Causes, Effects []detector.ID
	Explains        func(cause, symptom detector.Finding) bool
	// From is for the Rules that have none of their own.
	From detector.Need
	// Rules run in order, and then Checks.
	Rules  []Rule
	Checks []Check
	// Undecided is called when nothing was found. An error says why the fault cannot be ruled out, and the detector is then not checked.
	Undecided func(*Facts) error
}

// Build derives the signs, needs and kinds. Like regexp.MustCompile, it panics on a mistake in the source.
func (d Detector) Build() detector.Detector {
	d.Rules = lists.Map(d.Rules, func(r Rule) Rule {
		if r.From == nil {
			r.From = d.From
		}
		return r
	})
	if err := d.validate(); err != nil {
		panic(fmt.Errorf("detector %s: %w", d.ID, err))
	}
	built := detector.Detector{
		ID: d.ID, Summary: d.Summary, Doc: d.Doc, Scenarios: d.Scenarios, Causes: d.Causes, Explains: d.Explains,
		Symptom: d.Symptom, Needs: d.needs(), Detect: d.detect,
	}
	for _, r := range d.Rules {
		built.Signs, built.Context = append(built.Signs, r.Signs...), append(built.Context, r.Context...)
		for _, ending := range r.Passed {
			built.Context = append(built.Context, ending.signs...)
		}
		kind := detector.Kind{Reason: r.Reason, Signs: r.signIDs(), Effects: slices.Concat(r.Effects, d.Effects)}
		built.Kinds = append(built.Kinds, kind)
		for _, reason := range r.OtherReasons {
			built.Kinds = append(built.Kinds, detector.Kind{Reason: reason, Effects: kind.Effects})
		}
	}
	for _, check := range d.Checks {
		built.Signs, built.Context = append(built.Signs, check.Signs...), append(built.Context, check.Context...)
		for _, reason := range check.Reasons {
			if !slices.ContainsFunc(built.Kinds, func(kind detector.Kind) bool { return kind.Reason == reason }) {
				built.Kinds = append(built.Kinds, detector.Kind{Reason: reason, Effects: slices.Concat(check.Effects, d.Effects)})
			}
		}
	}
	return built
}

// BuildAll builds the detectors, each with the doc in docs/ID.md.
func BuildAll(docs fs.FS, detectors ...Detector) []detector.Detector {
	return lists.Map(detectors, func(d Detector) detector.Detector {
		doc, err := fs.ReadFile(docs, "docs/"+string(d.ID)+".md")
		if err != nil {
			panic(err)
		}
		d.Doc = string(doc)
		return d.Build()
	})
}

// needs returns each need once. A text that shows a rule's message meets that rule's need, even if nothing else identifies the text.
func (d Detector) needs() []detector.Need {
	rules := slices.Concat(d.Rules, lists.Map(d.Checks, func(check Check) Rule { return Rule{From: check.From} }))
	rules = lists.Filter(rules, func(r Rule) bool { return len(r.From) > 0 })
	return lists.Map(lists.GroupBy(rules, func(r Rule) string { return r.From.String() }), sharedNeed)
}

func sharedNeed(rules []Rule) detector.Need {
	ids := slices.Concat(lists.Map(rules, Rule.signIDs)...)
	isShown := func(s evidence.Sighting) bool { return s.Pod.Name == "" && slices.Contains(ids, s.Sign) }
	need := slices.Clone(rules[0].From)
	need[0].Read = func(ev *evidence.Evidence) (bool, []string) {
		read, missed := rules[0].From[0].Read(ev)
		return read || slices.ContainsFunc(ev.Sightings, isShown), missed
	}
	return need
}

func (r Rule) signIDs() []evidence.SignID {
	return lists.Map(r.Signs, func(sign evidence.Sign) evidence.SignID { return sign.ID })
}

// messageID is the same for a message that two signs have found.
type messageID struct {
	quote  evidence.Quote
	object evidence.Ref
	// observedOn distinguishes observations, whose quotes may not name a node.
	observedOn string
}

func idOf(msg message.Message) messageID {
	if msg.IsObservation() {
		return messageID{quote: msg.Quote, observedOn: msg.Node}
	}
	return messageID{quote: msg.Quote, object: msg.Object}
}

func (d Detector) detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	f := NewFacts(ev)
	var past []detector.Finding
	taken := map[messageID]bool{}
	for _, r := range d.Rules {
		if r.Fallback && f.Alarmed() {
			continue
		}
		msgs := slices.DeleteFunc(r.messages(f), func(msg message.Message) bool { return taken[idOf(msg)] })
		for _, msg := range msgs {
			taken[idOf(msg)] = true
		}
		switch current, passed := r.split(f, msgs); {
		case len(current) > 0:
			f.Found = append(f.Found, r.finding(r.match(f, current)))
		case len(passed) > 0 && r.Said != "":
			past = append(past, r.pastFinding(r.match(f, passed)))
		}
	}
	for _, check := range d.Checks {
		for _, found := range check.Find(f) {
			found.Reason = cmp.Or(found.Reason, check.Reasons[0])
			f.Found = append(f.Found, found)
		}
	}
	for i := range f.Found {
		found := &f.Found[i]
		found.Evidence = slices.Clip(found.Evidence[:min(len(found.Evidence), evidence.MostQuotes)])
		noteAssumedDistribution(f, found)
	}
	// While a fault lasts, a finding that says that it has ended would mislead.
	if !f.Alarmed() {
		f.Found = append(f.Found, past...)
	}
	if len(f.Found) == 0 && d.Undecided != nil {
		return nil, d.Undecided(f)
	}
	return f.Found, nil
}

func noteAssumedDistribution(f *Facts, found *detector.Finding) {
	var advice []string
	for _, fix := range found.Fixes {
		advice = append(append(advice, fix.Summary, fix.Caution), fix.Commands...)
	}
	for _, cause := range found.PossibleCauses {
		advice = append(advice, cause.Command)
	}
	if caveat := f.Distro().Caveat(advice); caveat != "" {
		found.Details = append(found.Details, caveat)
	}
}

func (d Detector) validate() error {
	var faults []error
	taken := map[detector.Reason]bool{}
	for _, r := range d.Rules {
		if taken[r.Reason] {
			faults = append(faults, fmt.Errorf("two rules have the reason %s", r.Reason))
		}
		taken[r.Reason] = true
		if err := r.validate(); err != nil {
			faults = append(faults, fmt.Errorf("rule %q: %w", r.Reason, err))
		}
	}
	for _, check := range d.Checks {
		if len(check.Reasons) == 0 || check.Find == nil {
			faults = append(faults, errors.New("a check needs Reasons and Find"))
		}
	}
	if len(d.needs()) == 0 {
		faults = append(faults, errors.New("it has no From, so it would pass on no evidence"))
	}
	return errors.Join(faults...)
}

func (r Rule) validate() error {
	switch {
	case r.Reason == "", len(r.From) == 0, len(r.Signs) == 0, r.Severity == "", r.Says == "" && r.Amend == nil:
		return errors.New("it needs a Reason, From, Signs, a Severity and Says")
	case r.Severity == detector.Error && r.Now == nil && len(r.Passed) == 0:
		return errors.New("an error needs Now or Passed, or no fix could be seen to work")
	}
	declared := fieldsOf(r.Signs)
	for _, field := range slices.Concat(r.Require, r.Unless) {
		if !slices.Contains(declared, field) {
			return fmt.Errorf("none of its signs has the field %q", field)
		}
	}
	return nil
}
