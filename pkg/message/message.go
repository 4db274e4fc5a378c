// Package message sorts the messages that detector.Messages finds, and tells whether what they report is over.
package message

import (
	"slices"

	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// maxQuotes bounds the evidence of one finding.
const maxQuotes = 10

// Seen reports whether any message shows the sign.
func Seen(ev *evidence.Evidence, sign evidence.Sign) bool {
	return slices.ContainsFunc(ev.Sightings, func(s evidence.Sighting) bool { return s.Sign == sign.ID }) ||
		len(detector.Messages(ev, sign)) > 0
}

// With keeps the messages that have a field.
func With(field string, messages []detector.Message) []detector.Message {
	with, _ := Split(messages, func(msg detector.Message) bool { return msg.Fields[field] != "" })
	return with
}

// Without keeps the messages that lack a field.
func Without(field string, messages []detector.Message) []detector.Message {
	without, _ := Split(messages, func(msg detector.Message) bool { return msg.Fields[field] == "" })
	return without
}

// Split parts the messages that pass a test from those that do not.
func Split(messages []detector.Message, test func(detector.Message) bool) (pass, fail []detector.Message) {
	for _, msg := range messages {
		if test(msg) {
			pass = append(pass, msg)
		} else {
			fail = append(fail, msg)
		}
	}
	return pass, fail
}

// Nodes gives the nodes of the messages, sorted and once each.
func Nodes(messages []detector.Message) []string {
	return distinct(messages, func(msg detector.Message) string { return msg.Node })
}

// Values gives the values of a field, sorted and once each.
func Values(field string, messages []detector.Message) []string {
	return distinct(messages, func(msg detector.Message) string { return msg.Fields[field] })
}

func distinct(messages []detector.Message, valueOf func(detector.Message) string) []string {
	var values []string
	for _, msg := range messages {
		if value := valueOf(msg); value != "" {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// Total counts the messages.
func Total(messages []detector.Message) int {
	total := 0
	for _, msg := range messages {
		total += msg.Count
	}
	return total
}

// Quotes gives the first few quotes.
func Quotes(messages []detector.Message) []evidence.Quote {
	var quotes []evidence.Quote
	for _, msg := range messages {
		if len(quotes) == maxQuotes {
			break
		}
		if !slices.Contains(quotes, msg.Quote) {
			quotes = append(quotes, msg.Quote)
		}
	}
	return quotes
}

// Few bounds quotes that were gathered one for each object.
func Few(quotes []evidence.Quote) []evidence.Quote {
	return slices.Clip(quotes[:min(len(quotes), maxQuotes)])
}
