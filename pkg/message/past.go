package message

import (
	"slices"
	"time"

	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// Every fault here repeats its message while it lasts: at worst every five
	// minutes, which is the limit of a crash loop's back-off and of events.
	quietPeriod = 20 * time.Minute
	// Silence in an input shorter than this may only be what its author left out.
	wholeLogLines = 300
	// A node that reports Ready this long after a fatal message has got past it.
	outlived = 2 * time.Minute
)

// Timeline tells whether messages are over.
type Timeline struct {
	now        time.Time
	inputs     map[string]evidence.Input
	nodes      map[string]*evidence.Node
	recoveries map[detector.Origin][]detector.Message
}

// NewTimeline takes the messages that show a fault to be mended.
func NewTimeline(ev *evidence.Evidence, recoveries []detector.Message) Timeline {
	t := Timeline{
		now: ev.CollectedAt, inputs: map[string]evidence.Input{},
		nodes: map[string]*evidence.Node{}, recoveries: map[detector.Origin][]detector.Message{},
	}
	for _, input := range ev.Inputs {
		t.inputs[input.Name] = input
	}
	for i := range ev.Nodes {
		if node := &ev.Nodes[i]; node.Name != "" {
			t.nodes[node.Name] = node
		}
	}
	for _, r := range recoveries {
		t.recoveries[r.Origin()] = append(t.recoveries[r.Origin()], r)
		// A recovery that names its node also answers a message in the same log that does not.
		if r.Fields["node"] != "" {
			unnamed := detector.Origin{Input: r.Quote.Source.Name}
			t.recoveries[unnamed] = append(t.recoveries[unnamed], r)
		}
	}
	return t
}

// Over reports whether a recovery followed the message, or its message stopped long ago.
func (t Timeline) Over(msg detector.Message) bool {
	return t.Recovered(msg) || t.Quiet(msg)
}

// Recovered reports whether a recovery from the same place followed the message.
func (t Timeline) Recovered(msg detector.Message) bool {
	if msg.Status {
		return false
	}
	for _, r := range t.recoveries[msg.Origin()] {
		if r.Follows(msg) {
			return true
		}
	}
	return false
}

// RanOnAfterStart reports whether a recovery followed the message, and its log
// then went on for a while. It suits faults that show soon after every start.
func (t Timeline) RanOnAfterStart(msg detector.Message, while time.Duration) bool {
	return slices.ContainsFunc(t.recoveries[msg.Origin()], func(r detector.Message) bool {
		return !r.Last.IsZero() && r.Follows(msg) && t.inputs[r.Quote.Source.Name].Last.Sub(r.Last) >= while
	})
}

// InFlight reports whether the message ended within a moment of a recovery, as
// does the failure of a request that began before it.
func (t Timeline) InFlight(msg detector.Message) bool {
	return !msg.Last.IsZero() && slices.ContainsFunc(t.recoveries[msg.Origin()], func(r detector.Message) bool { return msg.Last.Sub(r.Last).Abs() < detector.ClockSlack })
}

// Quiet reports whether the cluster, or the message's own log, ran on for long without it.
func (t Timeline) Quiet(msg detector.Message) bool {
	if msg.Last.IsZero() {
		return false
	}
	if msg.Event != nil || msg.Writer.Name != "" {
		if !t.now.IsZero() {
			return t.now.Sub(msg.Last) > quietPeriod
		}
	}
	input := t.inputs[msg.Quote.Source.Name]
	return msg.Event == nil && input.Lines >= wholeLogLines && input.Last.Sub(msg.Last) > quietPeriod
}

// Silence gives how long the message's log, or for an event or a pod's log the
// running cluster, went on after it. It is 0 where that is unknown.
func (t Timeline) Silence(msg detector.Message) time.Duration {
	switch {
	case msg.Last.IsZero():
		return 0
	case !t.now.IsZero() && (msg.Event != nil || msg.Writer.Name != ""):
		return t.now.Sub(msg.Last)
	case msg.Event != nil:
		return 0
	}
	return max(0, t.inputs[msg.Quote.Source.Name].Last.Sub(msg.Last))
}

// Outlived reports whether the message's node is known to have been Ready after it.
// It suits faults that keep a node from running at all.
func (t Timeline) Outlived(msg detector.Message) bool {
	node := t.nodes[msg.Node]
	if node == nil || node.Readiness != evidence.Ready || msg.Last.IsZero() {
		return false
	}
	return node.ReadinessSince.After(msg.Last) || node.LastHeartbeat.Sub(msg.Last) > outlived || t.now.Sub(msg.Last) > outlived
}
