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

// With keeps the clues that have a field.
func With(field string, clues []detector.Message) []detector.Message {
	with, _ := Split(clues, func(c detector.Message) bool { return c.Fields[field] != "" })
	return with
}

// Without keeps the clues that lack a field.
func Without(field string, clues []detector.Message) []detector.Message {
	without, _ := Split(clues, func(c detector.Message) bool { return c.Fields[field] == "" })
	return without
}

// Split parts the clues that pass a test from those that do not.
func Split(clues []detector.Message, test func(detector.Message) bool) (pass, fail []detector.Message) {
	for _, c := range clues {
		if test(c) {
			pass = append(pass, c)
		} else {
			fail = append(fail, c)
		}
	}
	return pass, fail
}

// Nodes gives the nodes of the clues, sorted and once each.
func Nodes(clues []detector.Message) []string {
	return distinct(clues, func(c detector.Message) string { return c.Node })
}

// Values gives the values of a field, sorted and once each.
func Values(field string, clues []detector.Message) []string {
	return distinct(clues, func(c detector.Message) string { return c.Fields[field] })
}

func distinct(clues []detector.Message, valueOf func(detector.Message) string) []string {
	var values []string
	for _, c := range clues {
		if value := valueOf(c); value != "" {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// Total counts the messages.
func Total(clues []detector.Message) int {
	total := 0
	for _, c := range clues {
		total += c.Count
	}
	return total
}

// Quotes gives the first few quotes.
func Quotes(clues []detector.Message) []evidence.Quote {
	var quotes []evidence.Quote
	for _, c := range clues {
		if len(quotes) == maxQuotes {
			break
		}
		if !slices.Contains(quotes, c.Quote) {
			quotes = append(quotes, c.Quote)
		}
	}
	return quotes
}

// Few bounds quotes that were gathered one for each object.
func Few(quotes []evidence.Quote) []evidence.Quote {
	return slices.Clip(quotes[:min(len(quotes), maxQuotes)])
}
