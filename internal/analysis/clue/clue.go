// Package clue finds a sign wherever it shows, in logs, events and statuses,
// and tells whether what it reports is over.
package clue

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// maxQuotes bounds the evidence of one finding.
const maxQuotes = 10

// Clue is a message that shows a sign, with its repeats.
type Clue struct {
	Sign   evidence.SignID
	Fields map[string]string
	// Node is the one that the message names in its "node" field, or else the one that it came from.
	Node string
	// Object is what an event or a status is about. Writer is the pod whose log held the message.
	Object, Writer evidence.Ref
	Quote          evidence.Quote
	Count          int
	First, Last    time.Time
	Recent         []time.Time
	// Event is nil unless the message is an event's.
	Event *evidence.Event
	// Status means that the message is an object's present status.
	Status bool
}

// Find gives every clue to any of the signs.
func Find(ev *evidence.Evidence, signs ...evidence.Sign) []Clue {
	return NewFinder(ev).Find(signs...)
}

// Finder is Find for many signs: it spells the messages of objects only once.
type Finder struct {
	ev *evidence.Evidence
	// messages are those of events and statuses, each a clue without its sign.
	messages []Clue
}

// NewFinder reads the events and statuses.
func NewFinder(ev *evidence.Evidence) Finder { return Finder{ev, messagesOfObjects(ev)} }

// Find gives every clue to any of the signs.
func (f Finder) Find(signs ...evidence.Sign) []Clue {
	ev := f.ev
	var clues []Clue
	for _, sign := range signs {
		for i := range ev.Sightings {
			if s := &ev.Sightings[i]; s.Sign == sign.ID {
				clues = append(clues, Clue{
					Sign: s.Sign, Fields: s.Fields, Node: s.Node, Writer: s.Pod, Quote: s.Quote,
					Count: s.Count, First: s.First, Last: s.Last, Recent: s.Recent,
				})
			}
		}
		for i := range f.messages {
			if text := f.messages[i].Quote.Text; shows(sign, text) {
				c := f.messages[i]
				c.Sign, c.Fields = sign.ID, fields(sign, text)
				clues = append(clues, c)
			}
		}
	}
	placeOnNodes(ev, clues)
	return clues
}

// Seen reports whether there is any clue to the sign.
func Seen(ev *evidence.Evidence, sign evidence.Sign) bool {
	return slices.ContainsFunc(ev.Sightings, func(s evidence.Sighting) bool { return s.Sign == sign.ID }) ||
		len(Find(ev, sign)) > 0
}

func messagesOfObjects(ev *evidence.Evidence) []Clue {
	clues := make([]Clue, 0, len(ev.Events))
	add := func(message string, source evidence.Source, c Clue) {
		c.Quote = evidence.Quote{Source: source, Text: plain(message)}
		clues = append(clues, c)
	}
	for i := range ev.Events {
		e := &ev.Events[i]
		node := e.Node
		if e.Object.Kind == "Node" {
			node = e.Object.Name
		}
		add(e.Message, e.Source, Clue{Node: node, Object: e.Object, Count: max(1, e.Count), First: e.First, Last: e.Last, Event: e})
	}
	for i := range ev.Nodes {
		if n := &ev.Nodes[i]; n.ReadinessMessage != "" && n.Readiness != evidence.Ready {
			add(n.ReadinessMessage, n.Source, Clue{Node: n.Name, Object: evidence.Ref{Kind: "Node", Name: n.Name}, Count: 1, Status: true})
		}
	}
	for i := range ev.Pods {
		if p := &ev.Pods[i]; p.Message != "" {
			add(p.Message, p.Source, Clue{Node: p.Node, Object: PodRef(p), Count: 1, Status: true})
		}
	}
	return clues
}

var escapedQuote = regexp.MustCompile(`\\+(["'])`)

// plain spells a message as the readers spell a log's: quotes unescaped, and single spaces.
func plain(message string) string {
	if strings.Contains(message, `\`) {
		message = escapedQuote.ReplaceAllString(message, "$1")
	}
	if strings.Contains(message, "  ") || strings.Contains(message, "\n") || strings.Contains(message, "\t") {
		message = strings.Join(strings.Fields(message), " ")
	}
	return message
}

func shows(sign evidence.Sign, message string) bool {
	return slices.ContainsFunc(sign.Phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

func fields(sign evidence.Sign, message string) map[string]string {
	found := map[string]string{}
	for _, detail := range sign.Details {
		for i, value := range detail.FindStringSubmatch(message) {
			if name := detail.SubexpNames()[i]; name != "" && value != "" && found[name] == "" {
				found[name] = value
			}
		}
	}
	return found
}

func placeOnNodes(ev *evidence.Evidence, clues []Clue) {
	var nodeOf map[evidence.Ref]string
	for i := range clues {
		c := &clues[i]
		if named := c.Fields["node"]; named != "" {
			c.Node = named
		}
		pod := c.Writer
		if c.Object.Kind == "Pod" {
			pod = c.Object
		}
		if c.Node != "" || pod.Name == "" {
			continue
		}
		if nodeOf == nil {
			nodeOf = make(map[evidence.Ref]string, len(ev.Pods))
			for i := range ev.Pods {
				nodeOf[PodRef(&ev.Pods[i])] = ev.Pods[i].Node
			}
		}
		c.Node = nodeOf[pod]
	}
}

// PodRef refers to a pod.
func PodRef(p *evidence.Pod) evidence.Ref {
	return evidence.Ref{Kind: "Pod", Namespace: p.Namespace, Name: p.Name}
}

// With keeps the clues that have a field.
func With(field string, clues []Clue) []Clue {
	with, _ := Split(clues, func(c Clue) bool { return c.Fields[field] != "" })
	return with
}

// Without keeps the clues that lack a field.
func Without(field string, clues []Clue) []Clue {
	without, _ := Split(clues, func(c Clue) bool { return c.Fields[field] == "" })
	return without
}

// Split parts the clues that pass a test from those that do not.
func Split(clues []Clue, test func(Clue) bool) (pass, fail []Clue) {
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
func Nodes(clues []Clue) []string {
	return distinct(clues, func(c Clue) string { return c.Node })
}

// Values gives the values of a field, sorted and once each.
func Values(field string, clues []Clue) []string {
	return distinct(clues, func(c Clue) string { return c.Fields[field] })
}

func distinct(clues []Clue, valueOf func(Clue) string) []string {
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
func Total(clues []Clue) int {
	total := 0
	for _, c := range clues {
		total += c.Count
	}
	return total
}

// Quotes gives the first few quotes.
func Quotes(clues []Clue) []evidence.Quote {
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
