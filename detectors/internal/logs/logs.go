// Package logs compares a message with the rest of its log.
package logs

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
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

// Messages this close in time belong to one incident.
const oneIncident = 2 * time.Minute

// IsExcerpt reports whether the message is from a short paste. Its author chose the lines, so silence and low counts prove nothing.
func IsExcerpt(f *rule.Facts, msg message.Message) bool {
	return !f.Live() && !slices.ContainsFunc(f.Inputs, func(input evidence.Input) bool {
		return input.Name == msg.Quote.Source.Name && input.Lines >= message.WholeLogLines
	})
}

// Share returns the share of an excerpt's lines that show the message's sign, and 0 for a whole log.
// A message that fills a paste is probably the one that its author asks about.
func Share(f *rule.Facts, msg message.Message) float64 {
	at := slices.IndexFunc(f.Inputs, func(input evidence.Input) bool { return input.Name == msg.Quote.Source.Name })
	if at < 0 || !IsExcerpt(f, msg) {
		return 0
	}
	shown := 0
	for _, s := range f.Sightings {
		if s.Sign == msg.Sign && s.Quote.Source.Name == msg.Quote.Source.Name {
			shown += s.Count
		}
	}
	return float64(shown) / float64(max(1, f.Inputs[at].Lines))
}

// Most is the Share of a message that fills its paste.
const Most = 0.5

// Beside reports whether the same node or input showed one of the signs at about the time of the message.
func Beside(f *rule.Facts, msg message.Message, signs ...evidence.Sign) bool {
	return f.Find(signs...).Any(func(other message.Message) bool {
		samePlace := other.Origin() == msg.Origin() || other.SameInput(msg)
		return samePlace && atTheTime(other, msg)
	})
}

// AtStart reports whether the message came just after facts.Started, or one of the other starts, in the same input.
// A rule that asks has them among its Context.
func AtStart(f *rule.Facts, msg message.Message, others ...evidence.Sign) bool {
	return append(f.Find(facts.Started), f.Find(others...)...).Any(func(start message.Message) bool {
		return msg.LinesBelow(start) > 0 && atTheTime(start, msg)
	})
}

// Meanwhile is Beside for any node.
func Meanwhile(f *rule.Facts, msg message.Message, signs ...evidence.Sign) bool {
	return f.Find(signs...).Any(func(other message.Message) bool { return atTheTime(other, msg) })
}

func atTheTime(other, msg message.Message) bool {
	if msg.Last.IsZero() || other.Last.IsZero() {
		return true
	}
	near := func(t time.Time) bool { return t.Sub(msg.Last).Abs() <= oneIncident }
	// Only the times of the last few repeats are kept.
	amongForgotten := len(other.Recent) > 0 && msg.Last.After(other.First) && msg.Last.Before(other.Recent[0])
	return amongForgotten || near(other.First) || near(other.Last) || slices.ContainsFunc(other.Recent, near)
}

// StoppedFor is rule.SilentFor for whole logs only: a paste may join lines from hours apart.
func StoppedFor(while time.Duration) rule.Ending {
	return rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool {
		return !IsExcerpt(f, msg) && f.Timeline().Silence(msg) > while
	})
}

// AfterAnywhere is rule.After for a fault of the whole cluster, which any node may see mended.
func AfterAnywhere(lag time.Duration, recoveries ...evidence.Sign) rule.Ending {
	return rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool {
		return f.Find(recoveries...).Any(func(recovery message.Message) bool { return Answers(recovery, msg, lag) })
	}, recoveries...)
}

// Answers reports whether a recovery ends a message's fault. The message may continue for lag after the recovery.
func Answers(recovery, msg message.Message, lag time.Duration) bool {
	// A message that began after the recovery is a new fault.
	lingers := !recovery.Last.IsZero() && msg.First.Before(recovery.Last) && !msg.Last.IsZero() && msg.Last.Sub(recovery.Last) < lag
	return lingers || recovery.Follows(msg)
}

// RepeatedFor reports whether the message's last repeats came without a pause, for at least so long.
func RepeatedFor(msg message.Message, while time.Duration) bool {
	start := msg.Last
	for _, at := range slices.Backward(msg.Recent) {
		if start.Sub(at) >= while {
			break
		}
		start = at
	}
	return msg.Last.Sub(start) >= while
}

// The ports as they follow a host in a message, with their colon.
var (
	KubeletPort  = fmt.Sprint(":", k3s.KubeletPort)
	EtcdPeerPort = fmt.Sprint(":", k3s.EtcdPeerPort)
)

// Host matches an address or a host name before a port, and sets the field "address".
const Host = `(?P<address>[\w.<>*-]+|\[[\da-f:]+\])`

// NodeAt returns the Node that has an address or a name, or nil.
func NodeAt(f *rule.Facts, host string) *evidence.Node {
	address, err := netip.ParseAddr(strings.Trim(host, "[]"))
	if err != nil {
		return f.Node(host)
	}
	for i := range f.Nodes {
		if node := &f.Nodes[i]; slices.Contains(node.InternalIPs, address) || slices.Contains(node.ExternalIPs, address) {
			return node
		}
	}
	return nil
}
