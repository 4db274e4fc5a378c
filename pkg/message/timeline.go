package message

import (
	"time"

	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// Every fault here repeats its message while it lasts: at worst every five
	// minutes, which is the limit of a crash loop's back-off and of events.
	quietPeriod = 20 * time.Minute
	// WholeLogLines is the least length of a whole log. A shorter input is an excerpt, so its silence proves nothing.
	WholeLogLines = 300
	// A node that reports Ready this long after a fatal message has recovered.
	outlived = 2 * time.Minute
)

// Timeline decides whether a message's fault has ended.
type Timeline struct {
	index      *Index
	recoveries map[Origin]List
}

// Timeline takes the signs of the messages that report a recovery. Quiet, Silence and Outlived need none.
func (index *Index) Timeline(recoveries ...evidence.Sign) Timeline {
	var key evidence.SignID
	for _, sign := range recoveries {
		key += sign.ID + " "
	}
	if _, made := index.timelines[key]; !made {
		index.timelines[key] = index.TimelineOf(index.Find(recoveries...))
	}
	return index.timelines[key]
}

// TimelineOf is Timeline for recoveries that the caller has already found.
func (index *Index) TimelineOf(recoveries List) Timeline {
	t := Timeline{index, map[Origin]List{}}
	for _, r := range recoveries {
		t.recoveries[r.Origin()] = append(t.recoveries[r.Origin()], r)
		// A recovery that names its node also applies to messages in the same log that name no node.
		if r.Fields["node"] != "" {
			unnamed := Origin{Input: r.Quote.Source.Name}
			t.recoveries[unnamed] = append(t.recoveries[unnamed], r)
		}
	}
	return t
}

// Recovered reports whether a recovery from the same place followed the message.
func (t Timeline) Recovered(msg Message) bool {
	return !msg.Status && t.recoveries[msg.Origin()].Any(func(r Message) bool { return r.Follows(msg) })
}

// RanOnAfterStart reports whether a recovery followed the message, and its log
// then went on for a while. It suits faults that show soon after every start.
func (t Timeline) RanOnAfterStart(msg Message, while time.Duration) bool {
	return t.recoveries[msg.Origin()].Any(func(r Message) bool {
		return !r.Last.IsZero() && r.Follows(msg) && t.index.inputs()[r.Quote.Source.Name].Last.Sub(r.Last) >= while
	})
}

// InFlight reports whether the message's last repeat came within a moment of a recovery.
// A request that began before the recovery can still fail then.
func (t Timeline) InFlight(msg Message) bool {
	return !msg.Last.IsZero() && t.recoveries[msg.Origin()].Any(func(r Message) bool { return msg.Last.Sub(r.Last).Abs() < clockSlack })
}

// Quiet reports whether the cluster, or the message's own log, ran for a long time without the message.
func (t Timeline) Quiet(msg Message) bool {
	isLong := t.byClusterClock(msg) || t.index.inputs()[msg.Quote.Source.Name].Lines >= WholeLogLines
	return isLong && t.Silence(msg) > quietPeriod
}

// byClusterClock reports whether the message is from an Event or a pod's log of a running cluster.
func (t Timeline) byClusterClock(msg Message) bool {
	return !t.index.ev.CollectedAt.IsZero() && (msg.Event != nil || msg.Writer.Name != "")
}

// Silence returns how long the message's log continued after it, or 0 if that is unknown.
// For an Event or a pod's log of a running cluster, it returns the message's age.
func (t Timeline) Silence(msg Message) time.Duration {
	switch {
	case msg.Last.IsZero():
		return 0
	case t.byClusterClock(msg):
		return t.index.ev.CollectedAt.Sub(msg.Last)
	case msg.Event != nil:
		return 0
	}
	return max(0, t.index.inputs()[msg.Quote.Source.Name].Last.Sub(msg.Last))
}

// Outlived reports whether the message's node is known to have been Ready after it.
// It suits faults that keep a node from running at all.
func (t Timeline) Outlived(msg Message) bool {
	node := t.index.Node(msg.Node)
	if node == nil || node.Readiness != evidence.Ready || msg.Last.IsZero() {
		return false
	}
	return node.ReadinessSince.After(msg.Last) || node.LastHeartbeat.Sub(msg.Last) > outlived ||
		t.index.ev.CollectedAt.Sub(msg.Last) > outlived
}
