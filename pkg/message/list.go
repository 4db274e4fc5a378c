package message

import (
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// List is some messages. Its filters return new lists, and can be chained.
type List []Message

// Split separates the messages that pass a test from those that do not.
func (l List) Split(test func(Message) bool) (pass, fail List) {
	for _, msg := range l {
		if test(msg) {
			pass = append(pass, msg)
		} else {
			fail = append(fail, msg)
		}
	}
	return pass, fail
}

// Where keeps the messages that pass a test.
func (l List) Where(test func(Message) bool) List { return lists.Filter(l, test) }

// With keeps the messages that have a field.
func (l List) With(field string) List {
	return l.Where(func(msg Message) bool { return msg.Has(field) })
}

// Any reports whether at least one message passes a test.
func (l List) Any(test func(Message) bool) bool { return slices.ContainsFunc(l, test) }

// Nodes returns the nodes of the messages, sorted and without repeats.
func (l List) Nodes() []string {
	return say.Names(lists.Map(l, func(msg Message) string { return msg.Node }))
}

// Values returns the values of a field, sorted and without repeats.
func (l List) Values(field string) []string {
	return say.Names(lists.Map(l, func(msg Message) string { return msg.Fields[field] }))
}

// Total counts the messages with their repeats.
func (l List) Total() int {
	total := 0
	for _, msg := range l {
		total += msg.Count
	}
	return total
}

// Quotes returns the first few quotes, as the evidence of a finding.
func (l List) Quotes() []evidence.Quote {
	var quotes []evidence.Quote
	for _, msg := range l {
		if len(quotes) < evidence.MostQuotes && !slices.Contains(quotes, msg.Quote) {
			quotes = append(quotes, msg.Quote)
		}
	}
	return quotes
}
