package message

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/k3repro/k3repro/internal/text/phrase"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Index finds the messages of one Evidence. It searches for each sign only once, so Find can be called in a loop.
// It is not safe for concurrent use.
type Index struct {
	ev *evidence.Evidence
	// ofObjects returns the messages of all Events and statuses, with no sign set.
	ofObjects func() List
	nodes     func() map[string]*evidence.Node
	pods      func() map[evidence.Ref]*evidence.Pod
	inputs    func() map[string]evidence.Input
	bySign    map[evidence.SignID]List
	timelines map[evidence.SignID]Timeline
}

// NewIndex does no work until the first search.
func NewIndex(ev *evidence.Evidence) *Index {
	return &Index{
		ev: ev, bySign: map[evidence.SignID]List{}, timelines: map[evidence.SignID]Timeline{},
		ofObjects: sync.OnceValue(func() List { return messagesOfObjects(ev) }),
		nodes:     sync.OnceValue(ev.NodesByName),
		pods: sync.OnceValue(func() map[evidence.Ref]*evidence.Pod {
			pods := make(map[evidence.Ref]*evidence.Pod, len(ev.Pods))
			for i := range ev.Pods {
				pods[ev.Pods[i].Ref()] = &ev.Pods[i]
			}
			return pods
		}),
		inputs: sync.OnceValue(func() map[string]evidence.Input {
			inputs := map[string]evidence.Input{}
			for _, input := range ev.Inputs {
				inputs[input.Name] = input
			}
			return inputs
		}),
	}
}

// Node returns the Node of that name, or nil.
func (index *Index) Node(name string) *evidence.Node { return index.nodes()[name] }

// Pod returns the pod, or nil.
func (index *Index) Pod(ref evidence.Ref) *evidence.Pod { return index.pods()[ref] }

// Find returns every message that shows one of the signs. Logs are searched only for the signs that a detector lists.
func (index *Index) Find(signs ...evidence.Sign) List {
	var messages List
	for _, sign := range signs {
		if _, searched := index.bySign[sign.ID]; !searched {
			index.bySign[sign.ID] = index.search(sign)
		}
		messages = append(messages, index.bySign[sign.ID]...)
	}
	return messages
}

// Seen reports whether any message shows the sign.
func (index *Index) Seen(sign evidence.Sign) bool { return len(index.Find(sign)) > 0 }

func (index *Index) search(sign evidence.Sign) List {
	var messages List
	for i := range index.ev.Sightings {
		if s := &index.ev.Sightings[i]; s.Sign == sign.ID {
			messages = append(messages, Message{
				Sign: s.Sign, Fields: s.Fields, Node: s.Node, Writer: s.Pod, Quote: s.Quote,
				Count: s.Count, FirstLine: s.FirstLine, First: s.First, Last: s.Last, Recent: s.Recent,
			})
		}
	}
	ofObjects := index.ofObjects()
	for i := range ofObjects {
		if text := ofObjects[i].Quote.Text; shows(sign, text) {
			msg := ofObjects[i]
			msg.Sign, msg.Fields = sign.ID, phrase.Fields(sign.Details, text)
			messages = append(messages, msg)
		}
	}
	for i, msg := range messages {
		messages[i].Node = index.nodeOf(msg)
	}
	return messages
}

func messagesOfObjects(ev *evidence.Evidence) List {
	messages := make(List, 0, len(ev.Events))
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
			add(n.ReadinessMessage, n.Source,
				Message{Node: n.Name, Object: evidence.Ref{Kind: "Node", Name: n.Name}, Count: 1, Status: true})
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

// plain normalizes a message as the readers normalize a log line: it unescapes quotes and collapses spaces.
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
	return slices.ContainsFunc(sign.Phrases, func(words string) bool { return strings.Contains(message, words) })
}

// nodeOf prefers the node that a message names, then the one that it came from, and then its pod's.
func (index *Index) nodeOf(msg Message) string {
	ref := msg.Writer
	if msg.Object.Kind == "Pod" {
		ref = msg.Object
	}
	node := cmp.Or(msg.Fields["node"], msg.Node)
	if node == "" && ref.Name != "" && index.Pod(ref) != nil {
		return index.Pod(ref).Node
	}
	return node
}
