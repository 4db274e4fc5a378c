// Package rule is the engine of the built-in detectors, and of yours. A Rule says
// "this message means that fault, unless it has passed". A Check is code that compares state. A Detector holds both.
// docs/extending.md shows how to write one.
package rule

import (
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// Rule is one kind of fault that a message reports. Its texts are templates: see Match.Say.
type Rule struct {
	// Reason is unique in its detector, and never changes.
	Reason detector.Reason
	// OtherReasons are those that Amend may give instead.
	OtherReasons []detector.Reason
	// From is where the message is written. Without that evidence the detector is not checked. The default is the detector's From.
	From detector.Need

	// Signs are the wordings of the message. If several rules of a detector match a message, the first rule takes it.
	Signs []evidence.Sign
	// A message must have every field in Require and none in Unless, and pass When.
	Require, Unless []string
	When            func(*Facts, message.Message) bool
	// Context are further signs that When, Now or Amend read.
	Context []evidence.Sign
	// Observed returns current state that shows the same fault without a message: see message.Observation.
	// It must pass When, and never counts as ended.
	Observed func(*Facts) message.List

	// Now checks the current state.
	// If it is nil or returns Unknown, the fault has ended when one of Passed says so, or when the message stopped long ago.
	Now    func(*Facts, message.Message) State
	Passed []Ending
	// LoggedOnce is for a message that is not repeated while its fault lasts. Silence then does not end the fault.
	LoggedOnce bool

	Severity detector.Severity
	// Says is the finding's message. Said is a clause in the past tense, for the Info once the fault has ended: see Earlier.
	// Leave Said out if a healthy start prints the message. It is then dropped once it has ended.
	Says, Said string
	// Fallback keeps the rule silent once an earlier one of its detector has found an error or a warning.
	Fallback bool
	Details  []string
	// Causes lists the possible causes, likeliest first, for a message that shows only a symptom.
	Causes []Cause
	Fixes  []Fix
	// Effects are the detectors whose findings this fault can explain.
	Effects []detector.ID
	// NamedNodes limits the finding's nodes to those that its messages name, for what a server logs about others.
	NamedNodes bool
	// Amend adds what a template cannot say. It may write the message in place of Says.
	Amend func(Match, *detector.Finding)
}

// Details compiles the details of a sign.
func Details(patterns ...string) []*regexp.Regexp { return lists.Map(patterns, regexp.MustCompile) }

// HasAny is a When for messages that have at least one of the fields.
func HasAny(fields ...string) func(*Facts, message.Message) bool {
	return func(_ *Facts, msg message.Message) bool { return msg.Has(fields...) }
}

// OnlyWith is HasAny for one of a rule's signs. The messages of its other signs always pass.
func OnlyWith(sign evidence.Sign, fields ...string) func(*Facts, message.Message) bool {
	return func(_ *Facts, msg message.Message) bool { return msg.Sign != sign.ID || msg.Has(fields...) }
}

// messages returns the messages that the rule matches, whether or not their fault has ended.
func (r Rule) messages(f *Facts) message.List {
	msgs := f.Find(r.Signs...).Where(func(msg message.Message) bool { return !msg.Has(r.Unless...) })
	for _, field := range r.Require {
		msgs = msgs.With(field)
	}
	if r.Observed != nil {
		msgs = append(msgs, r.Observed(f)...)
	}
	return msgs.Where(func(msg message.Message) bool { return r.When == nil || r.When(f, msg) })
}

// split separates the messages whose fault lasts from those whose fault has ended.
func (r Rule) split(f *Facts, messages message.List) (current, past message.List) {
	if len(messages) == 0 {
		return nil, nil
	}
	var endings []func(message.Message) bool
	if !r.LoggedOnce {
		endings = append(endings, f.Timeline().Quiet)
	}
	for _, ending := range r.Passed {
		endings = append(endings, ending.prepare(f, messages))
	}
	return messages.Split(func(msg message.Message) bool {
		if msg.IsObservation() {
			return true
		}
		if r.Now != nil {
			if state := r.Now(f, msg); state != Unknown {
				return state == Holds
			}
		}
		return !slices.ContainsFunc(endings, func(ended func(message.Message) bool) bool { return ended(msg) })
	})
}

// Current returns the rule's messages whose fault lasts, for a Check that compares them with other evidence.
func (r Rule) Current(f *Facts) message.List {
	current, _ := r.split(f, r.messages(f))
	return current
}

func (r Rule) match(f *Facts, messages message.List) Match {
	m := Match{Facts: f, Messages: messages, Nodes: messages.Nodes(), signs: r.Signs}
	if r.NamedNodes {
		m.Nodes = messages.Values("node")
	}
	return m
}

func (r Rule) finding(m Match) detector.Finding {
	f := detector.Finding{
		Reason: r.Reason, Severity: r.Severity, Message: m.Say(r.Says),
		Details: lists.Filter(lists.Map(r.Details, m.Say), func(text string) bool { return text != "" }),
		Objects: m.objects(), Evidence: m.Messages.Quotes(), PossibleCauses: m.Rank(r.Causes...), Fixes: m.Advise(r.Fixes...),
	}
	if r.Amend != nil {
		r.Amend(m, &f)
	}
	return f
}

// Earlier makes the message of an Info from a clause in the past tense.
func Earlier(clause string) string { return "earlier, " + clause + ". There is no sign of that now." }

func (r Rule) pastFinding(m Match) detector.Finding {
	return detector.Finding{
		Reason: r.Reason, Severity: detector.Info, Message: Earlier(m.Say(r.Said)),
		Objects: m.objects(), Evidence: m.Messages.Quotes(),
	}
}
