// Package logs weighs a message against the rest of the log that it came from.
package logs

import (
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// The details that tell how a request failed.
const (
	// NoConnection sets the field "noConnection".
	NoConnection = `(?P<noConnection>connection refused|no route to host|i/o timeout|timed out|network is unreachable|no such host|` +
		`server misbehaving|deadline exceeded|Client\.Timeout|handshake timeout|connection reset|name resolution|\bEOF\b)`
	// Certificate sets the field "certificate".
	Certificate = `(?P<certificate>x509[:.]|tls: \w+ certificate)`
)

// Started is the first line of k3s, RKE2 or a kubelet.
var Started = evidence.Sign{ID: "node-started", Phrases: []string{"Starting k3s", "Starting rke2", "Started kubelet"}}

const (
	// Messages this close in time belong to one incident.
	oneIncident = 2 * time.Minute
	// A shorter input holds the lines that somebody chose.
	wholeLogLines = 300
)

var timeline = rule.Once(func(f *rule.Facts) message.Timeline { return f.Timeline() })

// Silence gives how long the message's log went on without it.
func Silence(f *rule.Facts, c detector.Message) time.Duration { return timeline(f).Silence(c) }

// IsExcerpt reports whether the message is from a short paste, where neither silence nor rarity means anything.
func IsExcerpt(f *rule.Facts, c detector.Message) bool {
	return !f.Live() && !slices.ContainsFunc(f.Inputs, func(input evidence.Input) bool {
		return input.Name == c.Quote.Source.Name && input.Lines >= wholeLogLines
	})
}

// Share gives how much of an excerpt's lines show the message's sign, and 0 for a whole log. What fills a paste is what its author asks about.
func Share(f *rule.Facts, c detector.Message) float64 {
	at := slices.IndexFunc(f.Inputs, func(input evidence.Input) bool { return input.Name == c.Quote.Source.Name })
	if at < 0 || !IsExcerpt(f, c) {
		return 0
	}
	shown := 0
	for _, s := range f.Sightings {
		if s.Sign == c.Sign && s.Quote.Source.Name == c.Quote.Source.Name {
			shown += s.Count
		}
	}
	return float64(shown) / float64(max(1, f.Inputs[at].Lines))
}

// Most is the Share of a message that fills its paste.
const Most = 0.5

// Beside reports whether the same node or input showed one of the signs at about the time of the message.
func Beside(f *rule.Facts, c detector.Message, signs ...evidence.Sign) bool {
	return slices.ContainsFunc(f.Find(signs...), func(other detector.Message) bool {
		samePlace := other.Origin() == c.Origin() || other.Quote.Source.Name == c.Quote.Source.Name
		return samePlace && atTheTime(other, c)
	})
}

// AtStart reports whether the message came just after Started, or one of the other starts, in the same input.
// A rule that asks has them among its Context.
func AtStart(f *rule.Facts, c detector.Message, others ...evidence.Sign) bool {
	return slices.ContainsFunc(append(f.Find(Started), f.Find(others...)...), func(start detector.Message) bool {
		return start.Quote.Source.Name == c.Quote.Source.Name && start.Quote.Source.Line < c.Quote.Source.Line && atTheTime(start, c)
	})
}

// Meanwhile is Beside for any node.
func Meanwhile(f *rule.Facts, c detector.Message, signs ...evidence.Sign) bool {
	return slices.ContainsFunc(f.Find(signs...), func(other detector.Message) bool { return atTheTime(other, c) })
}

func atTheTime(other, c detector.Message) bool {
	if c.Last.IsZero() || other.Last.IsZero() {
		return true
	}
	near := func(t time.Time) bool { return t.Sub(c.Last).Abs() <= oneIncident }
	// Only the times of the last few repeats are kept.
	amongForgotten := len(other.Recent) > 0 && c.Last.After(other.First) && c.Last.Before(other.Recent[0])
	return amongForgotten || near(other.First) || near(other.Last) || slices.ContainsFunc(other.Recent, near)
}

// StoppedFor is rule.SilentFor for whole logs only: a paste may join lines from hours apart.
func StoppedFor(while time.Duration) rule.Ending {
	return rule.EndsWhen(func(f *rule.Facts, c detector.Message) bool { return !IsExcerpt(f, c) && Silence(f, c) > while })
}

// AfterAnywhere is rule.After for a fault of the whole cluster, which any node may see mended.
func AfterAnywhere(lag time.Duration, recoveries ...evidence.Sign) rule.Ending {
	return rule.EndsWhen(func(f *rule.Facts, c detector.Message) bool {
		return slices.ContainsFunc(f.Find(recoveries...), func(recovery detector.Message) bool { return Answers(recovery, c, lag) })
	}, recoveries...)
}

// Answers reports whether a recovery ends a message, which may go on for lag after it.
func Answers(recovery, c detector.Message, lag time.Duration) bool {
	// A message that began after the recovery is a new fault.
	lingers := !recovery.Last.IsZero() && c.First.Before(recovery.Last) && !c.Last.IsZero() && c.Last.Sub(recovery.Last) < lag
	return lingers || recovery.Follows(c)
}
