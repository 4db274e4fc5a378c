package datastore

import (
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// A k3s or RKE2 server that restarts first runs a temporary etcd on a copy of its data. That etcd is alone,
// so it always elects itself and serves. Its messages say nothing about the cluster.
var (
	temporaryStarted = evidence.Sign{ID: "etcd-temporary-started", Phrases: []string{"Starting temporary etcd"}}
	temporaryDone    = evidence.Sign{ID: "etcd-temporary-done", Phrases: []string{
		"temporary data store connection OK", "Starting etcd for existing cluster member", "Starting etcd for new cluster",
	}}
)

// longestTemporary bounds a temporary etcd whose end is not in the log.
const longestTemporary = time.Minute

// memberClues gives the messages of the signs, without those of a temporary etcd.
func memberClues(f *rule.Facts, signs ...evidence.Sign) []detector.Message {
	var messages []detector.Message
	for _, msg := range f.Find(signs...) {
		if own, isLeft := withoutTemporary(f, msg); isLeft {
			messages = append(messages, own)
		}
	}
	return messages
}

// withoutTemporary takes a temporary etcd's repeats out of a message, and reports whether any other is left.
func withoutTemporary(f *rule.Facts, msg detector.Message) (detector.Message, bool) {
	start, hasStart := inSameLog(f, msg, temporaryStarted)
	if !hasStart {
		return msg, true
	}
	done, _ := inSameLog(f, msg, temporaryDone)
	// Lines give the order within a second, but only the line of each message's last repeat is known.
	line := msg.Quote.Source.Line
	doneBefore := start.Quote.Source.Line < done.Quote.Source.Line && done.Quote.Source.Line < line
	if msg.Last.IsZero() {
		return msg, doneBefore || line < start.Quote.Source.Line
	}
	kept := slices.DeleteFunc(slices.Clone(msg.Recent), func(t time.Time) bool {
		isMembersLast := doneBefore && t.Equal(msg.Last) && !t.Before(done.Last.Truncate(time.Second))
		return !isMembersLast && duringTemporary(t, start.Recent, done.Recent)
	})
	if len(kept) == 0 {
		return msg, false
	}
	if dropped := len(msg.Recent) - len(kept); dropped > 0 {
		msg.Count, msg.Recent, msg.First, msg.Last = msg.Count-dropped, kept, kept[0], kept[len(kept)-1]
	}
	return msg, true
}

func inSameLog(f *rule.Facts, msg detector.Message, sign evidence.Sign) (detector.Message, bool) {
	for _, other := range f.Find(sign) {
		if other.Quote.Source.Name == msg.Quote.Source.Name && other.Origin() == msg.Origin() {
			return other, true
		}
	}
	return detector.Message{}, false
}

// duringTemporary compares whole seconds, which is all that k3s's own lines give.
func duringTemporary(t time.Time, starts, ends []time.Time) bool {
	return slices.ContainsFunc(starts, func(start time.Time) bool {
		end := start.Add(longestTemporary)
		if at := slices.IndexFunc(ends, func(done time.Time) bool { return !done.Before(start) }); at >= 0 && ends[at].Before(end) {
			end = ends[at]
		}
		return start.Unix() <= t.Unix() && t.Unix() <= end.Unix()
	})
}

var servedByMember = rule.Once(func(f *rule.Facts) message.Timeline { return message.NewTimeline(f.Evidence, memberClues(f, serving)) })

// memberServes ends a fault when the same server's real member serves afterwards.
var memberServes = rule.EndsWhen(func(f *rule.Facts, msg detector.Message) bool { return servedByMember(f).Recovered(msg) },
	serving, temporaryStarted, temporaryDone)
