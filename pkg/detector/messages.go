package detector

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// Message is a line of a log, an Event or a status that shows a sign, with its repeats.
type Message struct {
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

// Messages gives every message that shows one of the signs. Logs are searched only for the signs that a Detector lists.
func Messages(ev *evidence.Evidence, signs ...evidence.Sign) []Message {
	return NewMessageIndex(ev).Find(signs...)
}

// MessageIndex is Messages for many searches of the same evidence.
type MessageIndex struct {
	ev *evidence.Evidence
	// ofObjects are the messages of events and statuses, with no sign yet.
	ofObjects []Message
}

// NewMessageIndex reads the events and statuses.
func NewMessageIndex(ev *evidence.Evidence) MessageIndex {
	return MessageIndex{ev, messagesOfObjects(ev)}
}

// Find gives every message that shows one of the signs.
func (index MessageIndex) Find(signs ...evidence.Sign) []Message {
	ev := index.ev
	var messages []Message
	for _, sign := range signs {
		for i := range ev.Sightings {
			if s := &ev.Sightings[i]; s.Sign == sign.ID {
				messages = append(messages, Message{
					Sign: s.Sign, Fields: s.Fields, Node: s.Node, Writer: s.Pod, Quote: s.Quote,
					Count: s.Count, First: s.First, Last: s.Last, Recent: s.Recent,
				})
			}
		}
		for i := range index.ofObjects {
			if text := index.ofObjects[i].Quote.Text; shows(sign, text) {
				msg := index.ofObjects[i]
				msg.Sign, msg.Fields = sign.ID, fields(sign, text)
				messages = append(messages, msg)
			}
		}
	}
	placeOnNodes(ev, messages)
	return messages
}

func messagesOfObjects(ev *evidence.Evidence) []Message {
	messages := make([]Message, 0, len(ev.Events))
	add := func(message string, source evidence.Source, msg Message) {
		msg.Quote = evidence.Quote{Source: source, Text: plain(message)}
		messages = append(messages, msg)
	}
	for i := range ev.Events {
		e := &ev.Events[i]
		node := e.Node
		if e.Object.Kind == "Node" {
			node = e.Object.Name
		}
		add(e.Message, e.Source, Message{Node: node, Object: e.Object, Count: max(1, e.Count), First: e.First, Last: e.Last, Event: e})
	}
	for i := range ev.Nodes {
		if n := &ev.Nodes[i]; n.ReadinessMessage != "" && n.Readiness != evidence.Ready {
			add(n.ReadinessMessage, n.Source, Message{Node: n.Name, Object: evidence.Ref{Kind: "Node", Name: n.Name}, Count: 1, Status: true})
		}
	}
	for i := range ev.Pods {
		if p := &ev.Pods[i]; p.Message != "" {
			add(p.Message, p.Source, Message{Node: p.Node, Object: p.Ref(), Count: 1, Status: true})
		}
	}
	return messages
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

func placeOnNodes(ev *evidence.Evidence, messages []Message) {
	var nodeOf map[evidence.Ref]string
	for i := range messages {
		msg := &messages[i]
		if named := msg.Fields["node"]; named != "" {
			msg.Node = named
		}
		pod := msg.Writer
		if msg.Object.Kind == "Pod" {
			pod = msg.Object
		}
		if msg.Node != "" || pod.Name == "" {
			continue
		}
		if nodeOf == nil {
			nodeOf = make(map[evidence.Ref]string, len(ev.Pods))
			for i := range ev.Pods {
				nodeOf[ev.Pods[i].Ref()] = ev.Pods[i].Node
			}
		}
		msg.Node = nodeOf[pod]
	}
}

// ClockSlack is how close two times can be and show no order, since some logs give whole seconds.
const ClockSlack = 2 * time.Second

// Origin is a node, or an input whose node is unknown.
type Origin struct {
	Node, Input string
}

// Origin says whose message it is.
func (msg Message) Origin() Origin {
	if msg.Node != "" {
		return Origin{Node: msg.Node}
	}
	return Origin{Input: msg.Quote.Source.Name}
}

// Follows reports whether c is known to have come after the last of earlier.
func (msg Message) Follows(earlier Message) bool {
	laterLine := msg.Quote.Source.Name == earlier.Quote.Source.Name && msg.Quote.Source.Line > earlier.Quote.Source.Line
	switch {
	case msg.Last.IsZero() && earlier.Last.IsZero():
		return laterLine && msg.Event == nil && earlier.Event == nil
	case msg.Last.IsZero() || earlier.Last.IsZero():
		return false
	case msg.Last.Sub(earlier.Last).Abs() < ClockSlack && msg.Quote.Source.Name == earlier.Quote.Source.Name:
		return laterLine
	}
	return msg.Last.After(earlier.Last)
}
