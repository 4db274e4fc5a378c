package detector

import (
	"time"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Message is a line of a log, an Event or a status that shows a sign, with its repeats.
type Message struct {
	Sign   evidence.SignID
	Fields map[string]string
	// Node is the one in the field "node", or else the one that the message came from.
	Node string
	// Object is what an Event or a status is about. Writer is the pod whose log held the line.
	Object, Writer evidence.Ref
	Quote          evidence.Quote
	Count          int
	// Last is zero where the message has no time.
	Last time.Time
}

// Messages gives all that shows one of the signs. Logs are searched only for the signs that a Detector lists.
func Messages(ev *evidence.Evidence, signs ...evidence.Sign) []Message {
	var messages []Message
	for _, c := range clue.Find(ev, signs...) {
		messages = append(messages, Message{
			Sign: c.Sign, Fields: c.Fields, Node: c.Node, Object: c.Object, Writer: c.Writer, Quote: c.Quote, Count: c.Count, Last: c.Last,
		})
	}
	return messages
}
