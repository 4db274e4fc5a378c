package findings

import (
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/harmless"
	"github.com/k3repro/k3repro/internal/text/phrase"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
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
	finder := clue.NewFinder(ev)
	for _, message := range harmless.Messages {
		if clues := finder.Find(message.Sign); len(clues) > 0 {
			seen = append(seen, Harmless{Quote: clues[0].Quote, Why: message.Why})
		}
	}
	return seen
}

// unknownErrors gives the logged errors and the warning events that show no sign, the most frequent first.
func unknownErrors(ev *evidence.Evidence, detectors []detector.Detector) []evidence.ErrorLine {
	all := slices.Clone(ev.ErrorLines)
	for _, event := range ev.Events {
		if troubledReason.MatchString(event.Reason) {
			all = append(all, evidence.ErrorLine{
				Quote: evidence.Quote{Source: event.Source, Text: event.Reason + ": " + event.Message}, Count: event.Count,
			})
		}
	}
	known := knownPhrases(detectors)
	var unknown []evidence.ErrorLine
	byShape := map[uint64]int{}
	for _, line := range all {
		shape := phrase.Shape([]byte(line.Quote.Text))
		if i, seen := byShape[shape]; seen {
			unknown[i].Count += line.Count
		} else if !known.Contains([]byte(line.Quote.Text)) {
			byShape[shape], unknown = len(unknown), append(unknown, line)
		}
	}
	slices.SortStableFunc(unknown, func(a, b evidence.ErrorLine) int { return b.Count - a.Count })
	return unknown[:min(len(unknown), keptUnknownErrors)]
}

func knownPhrases(detectors []detector.Detector) *phrase.Matcher {
	isMark := map[evidence.SignID]bool{}
	for _, mark := range detector.Marks(detectors) {
		isMark[mark.ID] = true
	}
	var phrases []string
	for _, sign := range append(detector.Signs(detectors), harmless.Signs()...) {
		if !isMark[sign.ID] {
			phrases = append(phrases, sign.Phrases...)
		}
	}
	return phrase.New(phrases)
}

func (p printer) unknownErrors(lines []evidence.ErrorLine) {
	if len(lines) > 0 {
		p.heading("The most frequent errors that no detector knows")
	}
	for _, line := range lines[:min(len(lines), shownMessages)] {
		p.line(1, "%s, as at %s", say.Count(line.Count, "time"), quoted(line.Quote))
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
