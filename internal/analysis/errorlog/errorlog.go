// Package errorlog reads the errors and the fatal lines of all logs, whether or not a detector knows them.
package errorlog

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/logline"
	"github.com/k3repro/k3repro/internal/text/phrase"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const (
	// Messages this close to each other are taken to be about one stop.
	nearbyLines, nearbyTime = 50, time.Minute
	// A program that has stopped this often is in a loop.
	stopsInALoop = 3
	// A pod that has been ready this long has recovered from its last crash.
	settled = 3 * time.Minute
)

// Starts are the signs that Read needs, to see that a node has started again.
var Starts = append([]evidence.Sign{facts.Started}, milestones...)

// milestones are logged well into a start.
var milestones = []evidence.Sign{facts.NodeUp, facts.FlannelUp, {ID: "start-went-on", Phrases: []string{
	"Running kubelet ", "Starting network policy controller", "Starting the netpol controller",
}}}

// Some formats do not show an Event's type, so its reason is used.
var troubledReason = regexp.MustCompile(`Fail|Err|BackOff|Unhealthy|Invalid|NotReady|Evict|OOM`)

// Line is one kind of error in a log, or of failure event.
type Line struct {
	evidence.ErrorLine
	Level logline.Level
	// Shape is that of the message without its header.
	Shape uint64
	// Over means that its log or its node is known to have continued without it.
	Over bool
}

// LevelAndShape reads a quoted line.
func LevelAndShape(text string) (logline.Level, uint64) {
	var entry logline.Entry
	entry.Parse([]byte(text))
	return entry.Level(), phrase.Shape(entry.Body)
}

// Read returns the errors of all logs, and the failure events.
func Read(ev *evidence.Evidence) []Line {
	index := message.NewIndex(ev)
	timeline, isOver := index.Timeline(), overIn(ev, index)
	var all []Line
	type kind struct {
		input string
		shape uint64
	}
	seen, counted := map[evidence.Source]bool{}, map[kind]bool{}
	add := func(line evidence.ErrorLine, least logline.Level) {
		level, shape := LevelAndShape(line.Quote.Text)
		level, seen[line.Quote.Source] = max(level, least), true
		if level != logline.Routine {
			all = append(all, Line{line, level, shape, isOver(line, level)})
		}
	}
	for _, line := range ev.ErrorLines {
		add(line, logline.Error)
		counted[kind{line.Quote.Source.Name, all[len(all)-1].Shape}] = true
	}
	for _, s := range ev.Sightings {
		if _, shape := LevelAndShape(s.Quote.Text); !seen[s.Quote.Source] && !counted[kind{s.Quote.Source.Name, shape}] {
			add(evidence.ErrorLine{
				Quote: s.Quote, Node: s.Node, Pod: s.Pod, Count: s.Count, FirstLine: s.FirstLine, First: s.First, Last: s.Last,
			}, logline.Routine)
		}
	}
	for _, event := range ev.Events {
		if troubledReason.MatchString(event.Reason) {
			quote := evidence.Quote{Source: event.Source, Text: event.Reason + ": " + event.Message}
			_, shape := LevelAndShape(event.Message)
			all = append(all, Line{
				evidence.ErrorLine{Quote: quote, Count: event.Count, FirstLine: event.Source.Line, First: event.First, Last: event.Last},
				logline.Error, shape, timeline.Quiet(message.Message{Event: &event, Last: event.Last}),
			})
		}
	}
	return all
}

// writer is a pod, a node, or an input that names neither.
type writer struct {
	pod         evidence.Ref
	node, input string
}

func writerOf(line Line) writer {
	switch {
	case line.Pod.Name != "":
		return writer{pod: line.Pod}
	case line.Node != "":
		return writer{node: line.Node}
	}
	return writer{input: line.Quote.Source.Name}
}

// LastStops returns each writer's last fatal, panic or exit line, the latest first.
func LastStops(all []Line) []Line {
	all = lists.Filter(all, func(line Line) bool { return line.Level > logline.Error })
	slices.SortStableFunc(all, func(a, b Line) int {
		return cmp.Or(b.Last.Compare(a.Last), b.Quote.Source.Line-a.Quote.Source.Line)
	})
	return lists.Map(lists.GroupBy(all, writerOf), func(stops []Line) Line {
		for _, line := range stops {
			// systemd only says that a program has exited. The fatal line before that says why.
			if stops[0].Level == logline.Exit && line.Level == logline.Fatal && sameStop(stops[0], line) {
				return line
			}
		}
		return stops[0]
	})
}

func sameStop(a, b Line) bool {
	if a.Last.IsZero() || b.Last.IsZero() {
		return nearby(a.Quote, b.Quote)
	}
	return a.Last.Sub(b.Last).Abs() <= nearbyTime
}

// nearby reports whether two quotes are a few lines apart in one input.
func nearby(a, b evidence.Quote) bool {
	return a.Source.Name == b.Source.Name && max(a.Source.Line-b.Source.Line, b.Source.Line-a.Source.Line) <= nearbyLines
}

// Repeats reports whether the line has come so often that its program is in a loop.
func (l Line) Repeats() bool { return l.Count >= stopsInALoop }

// overIn returns the function that decides Line.Over.
func overIn(ev *evidence.Evidence, index *message.Index) func(evidence.ErrorLine, logline.Level) bool {
	starts := index.Timeline(Starts...)
	reached := map[message.Origin]message.List{}
	for _, milestone := range index.Find(milestones...) {
		reached[milestone.Origin()] = append(reached[milestone.Origin()], milestone)
	}
	settledPods := map[evidence.Ref]bool{}
	for _, pod := range ev.Pods {
		if pod.Ready && facts.Live(ev) && ev.CollectedAt.Sub(pod.RunningSince) > settled {
			settledPods[pod.Ref()] = true
		}
	}
	return func(line evidence.ErrorLine, level logline.Level) bool {
		msg := message.Message{Node: line.Node, Writer: line.Pod, Quote: line.Quote, Last: line.Last}
		switch {
		case starts.Quiet(msg):
			return true
		case level == logline.Error:
			return false
		case line.Pod.Name != "":
			return settledPods[line.Pod]
		}
		// In a loop, each start may get as far as a milestone before it fails.
		gotFurther := reached[msg.Origin()].Any(func(milestone message.Message) bool {
			cameJustBefore := func(at time.Time) bool { return !at.After(line.Last) && line.Last.Sub(at) < settled }
			isInLoop := line.Count >= stopsInALoop && slices.ContainsFunc(milestone.Recent, cameJustBefore)
			return milestone.Follows(msg) && !isInLoop
		})
		return gotFurther || starts.Outlived(msg) || starts.RanOnAfterStart(msg, time.Minute)
	}
}

// Explains reports whether a finding's quote tells why a program stopped with this line: it is the same message,
// the error before an exit, or the stack after a panic.
func Explains(quote, stop evidence.Quote) bool {
	level, shape := LevelAndShape(stop.Text)
	if _, quoted := LevelAndShape(quote.Text); quoted == shape || quote.Source == stop.Source {
		return true
	}
	if !nearby(quote, stop) {
		return false
	}
	if quote.Source.Line > stop.Source.Line {
		return strings.Contains(stop.Text, "panic: ")
	}
	return level == logline.Exit
}

// Stop is a program that has stopped, for a reason that no finding explains.
type Stop struct {
	// Message is one sentence that says what stopped.
	Message string       `json:"message"`
	Node    string       `json:"node,omitempty"`
	Pod     evidence.Ref `json:"pod,omitzero"`
	// Quote is its last fatal, panic or exit line, or else the end of its log. It is empty if the log was not read.
	Quote evidence.Quote `json:"quote,omitzero"`
}
