package findings

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/harmless"
	"github.com/k3repro/k3repro/internal/gather/files/logline"
	"github.com/k3repro/k3repro/internal/text/phrase"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// shownMessages of each kind are printed, and keptUnknownErrors are in the JSON.
const shownMessages, keptUnknownErrors = 5, 20

// Not every form of an event states its type, so its reason has to tell.
var troubledReason = regexp.MustCompile(`Fail|Err|BackOff|Unhealthy|Invalid|NotReady|Evict|OOM`)

// Harmless is a message in the evidence that is known to mean no fault.
type Harmless struct {
	Quote evidence.Quote `json:"quote"`
	Why   string         `json:"why"`
}

func harmlessMessages(ev *evidence.Evidence) []Harmless {
	var seen []Harmless
	finder := detector.NewMessageIndex(ev)
	for _, known := range harmless.Messages {
		if messages := finder.Find(known.Sign); len(messages) > 0 {
			seen = append(seen, Harmless{Quote: messages[0].Quote, Why: known.Why})
		}
	}
	return seen
}

// loggedError is one kind of error in a log, or of failure event.
type loggedError struct {
	evidence.ErrorLine
	level logline.Level
	// shape is that of the message without its header.
	shape uint64
	// over means that its log or its node is known to have run on without it.
	over bool
}

func levelAndShape(text string) (logline.Level, uint64) {
	var entry logline.Entry
	entry.Parse([]byte(text))
	return entry.Level(), phrase.Shape(entry.Body)
}

// loggedErrors gives the errors of all logs, and the failure events.
func loggedErrors(ev *evidence.Evidence) []loggedError {
	timeline := message.NewTimeline(ev, nil)
	var all []loggedError
	type kind struct {
		input string
		shape uint64
	}
	seen, counted := map[evidence.Source]bool{}, map[kind]bool{}
	add := func(line evidence.ErrorLine, least logline.Level) {
		level, shape := levelAndShape(line.Quote.Text)
		level, seen[line.Quote.Source] = max(level, least), true
		if level == logline.Routine {
			return
		}
		msg := detector.Message{Node: line.Node, Writer: line.Pod, Quote: line.Quote, Last: line.Last}
		// A node stays Ready while its pods crash.
		outlived := level > logline.Error && line.Pod.Name == "" && timeline.Outlived(msg)
		all = append(all, loggedError{line, level, shape, outlived || timeline.Quiet(msg)})
	}
	for _, line := range ev.ErrorLines {
		add(line, logline.Error)
		counted[kind{line.Quote.Source.Name, all[len(all)-1].shape}] = true
	}
	for _, s := range ev.Sightings {
		if _, shape := levelAndShape(s.Quote.Text); !seen[s.Quote.Source] && !counted[kind{s.Quote.Source.Name, shape}] {
			add(evidence.ErrorLine{
				Quote: s.Quote, Node: s.Node, Pod: s.Pod, Count: s.Count, FirstLine: s.FirstLine, First: s.First, Last: s.Last,
			}, logline.Routine)
		}
	}
	for _, event := range ev.Events {
		if troubledReason.MatchString(event.Reason) {
			quote := evidence.Quote{Source: event.Source, Text: event.Reason + ": " + event.Message}
			_, shape := levelAndShape(event.Message)
			all = append(all, loggedError{
				evidence.ErrorLine{Quote: quote, Count: event.Count, FirstLine: event.Source.Line, First: event.First, Last: event.Last},
				logline.Error, shape, timeline.Quiet(detector.Message{Event: &event, Last: event.Last}),
			})
		}
	}
	return all
}

// explanations know the messages that the findings rest on. A finding quotes only a few of them, so a message also
// counts if it has the shape of a quote, or shows a sign that a quote shows.
type explanations struct {
	quotes []evidence.Quote
	shapes map[uint64]bool
	signs  *phrase.Matcher
}

// levelWords are in every fatal line, so a sign that has no others does not tell one from another.
var levelWords = regexp.MustCompile(`(?i)^\W*(?:level=fatal|fatal(?: error)?|panic)\W*$`)

func explanationsOf(found []detector.Finding, detectors []detector.Detector) explanations {
	e := explanations{shapes: map[uint64]bool{}}
	for _, f := range found {
		e.quotes = append(e.quotes, f.Evidence...)
	}
	for _, quote := range e.quotes {
		_, shape := levelAndShape(quote.Text)
		e.shapes[shape] = true
	}
	var used []string
	for _, d := range detectors {
		if !slices.ContainsFunc(found, func(f detector.Finding) bool { return f.Detector == d.ID }) {
			continue
		}
		for _, sign := range d.Signs {
			phrases := slices.DeleteFunc(slices.Clone(sign.Phrases), levelWords.MatchString)
			matcher := phrase.New(phrases)
			if slices.ContainsFunc(e.quotes, func(quote evidence.Quote) bool { return matcher.Contains([]byte(quote.Text)) }) {
				used = append(used, phrases...)
			}
		}
	}
	e.signs = phrase.New(used)
	return e
}

func (e explanations) cover(line loggedError) bool {
	return e.shapes[line.shape] || e.signs.Contains([]byte(line.Quote.Text))
}

// unknownErrors gives the errors that neither a finding nor a stop accounts for, the most telling first.
func unknownErrors(all []loggedError, explained explanations, stops []Stop) []evidence.ErrorLine {
	var phrases []string
	for _, sign := range harmless.Signs() {
		phrases = append(phrases, sign.Phrases...)
	}
	knownHarmless := phrase.New(phrases)
	all = slices.DeleteFunc(slices.Clone(all), func(line loggedError) bool {
		isShown := slices.ContainsFunc(stops, func(stop Stop) bool { return stop.Quote == line.Quote })
		return isShown || explained.cover(line) || line.level == logline.Error && knownHarmless.Contains([]byte(line.Quote.Text))
	})
	slices.SortStableFunc(all, mostTellingFirst)
	var unknown []evidence.ErrorLine
	byShape := map[uint64]int{}
	for _, line := range all {
		if i, seen := byShape[line.shape]; seen {
			unknown[i].Count += line.Count
		} else {
			byShape[line.shape], unknown = len(unknown), append(unknown, line.ErrorLine)
		}
	}
	return unknown[:min(len(unknown), keptUnknownErrors)]
}

// mostTellingFirst puts what goes on before what is over, then the graver, then what began last:
// an error that a log has always had seldom explains a new failure.
func mostTellingFirst(a, b loggedError) int {
	switch {
	case a.over == b.over:
		return cmp.Or(cmp.Compare(b.level, a.level), b.First.Compare(a.First), b.FirstLine-a.FirstLine)
	case a.over:
		return 1
	}
	return -1
}

func (p printer) unknownErrors(lines []evidence.ErrorLine) {
	if len(lines) > 0 {
		p.heading("Errors that no finding explains, the most telling first")
	}
	for _, line := range lines[:min(len(lines), shownMessages)] {
		p.line(1, "%s, as at %s", say.Count(line.Count, "time"), quotedUpTo(unexplainedLength, line.Quote))
	}
}

func (p printer) harmless(messages []Harmless) {
	if len(messages) > 0 {
		p.heading("Known to be harmless")
	}
	for _, message := range messages[:min(len(messages), shownMessages)] {
		p.line(1, "%s", quoted(message.Quote))
		p.line(2, "%s", message.Why)
	}
}
