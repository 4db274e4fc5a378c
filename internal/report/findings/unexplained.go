package findings

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/internal/analysis/errorlog"
	"github.com/k3repro/k3repro/internal/analysis/harmless"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/logline"
	"github.com/k3repro/k3repro/internal/text/phrase"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// The text shows shownMessages messages of each kind. The JSON has up to keptUnknownErrors unknown errors.
const shownMessages, keptUnknownErrors = 5, 20

const shownStops = 3

// Harmless is a message in the evidence that is known to mean no fault.
type Harmless struct {
	Quote evidence.Quote `json:"quote"`
	Why   string         `json:"why"`
}

func harmlessMessages(ev *evidence.Evidence) (seen []Harmless) {
	finder := message.NewIndex(ev)
	for _, known := range harmless.Messages {
		if messages := finder.Find(known.Sign); len(messages) > 0 {
			seen = append(seen, Harmless{Quote: messages[0].Quote, Why: known.Why})
		}
	}
	return seen
}

// explanations recognise the log lines that the findings explain. A finding quotes only a few lines,
// so a line also counts if it has the same shape as a quote, or matches the same sign.
type explanations struct {
	quotes []evidence.Quote
	shapes map[uint64]bool
	signs  *phrase.Matcher
}

// levelWords matches a phrase such as "level=fatal", which is in every fatal line and so identifies none.
var levelWords = regexp.MustCompile(`(?i)^\W*(?:level=fatal|fatal(?: error)?|panic)\W*$`)

func explanationsOf(found []detector.Finding, detectors []detector.Detector) explanations {
	e := explanations{shapes: map[uint64]bool{}}
	for _, f := range found {
		e.quotes = append(e.quotes, f.Evidence...)
	}
	for _, quote := range e.quotes {
		_, shape := errorlog.LevelAndShape(quote.Text)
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

func (e explanations) explain(line errorlog.Line) bool {
	return e.shapes[line.Shape] || e.signs.Contains([]byte(line.Quote.Text))
}

// unknownErrors returns the errors that no finding or stop explains, most relevant first.
func unknownErrors(all []errorlog.Line, explained explanations, stops []errorlog.Stop) []evidence.ErrorLine {
	var phrases []string
	for _, sign := range harmless.Signs() {
		phrases = append(phrases, sign.Phrases...)
	}
	knownHarmless := phrase.New(phrases)
	all = lists.Filter(all, func(line errorlog.Line) bool {
		isShown := slices.ContainsFunc(stops, func(stop errorlog.Stop) bool { return stop.Quote == line.Quote })
		isHarmless := line.Level == logline.Error && knownHarmless.Contains([]byte(line.Quote.Text))
		return !isShown && !isHarmless && !explained.explain(line)
	})
	slices.SortStableFunc(all, byRelevance)
	var unknown []evidence.ErrorLine
	for _, same := range lists.GroupBy(all, func(line errorlog.Line) uint64 { return line.Shape }) {
		merged := same[0].ErrorLine
		for _, line := range same[1:] {
			merged.Count += line.Count
		}
		unknown = append(unknown, merged)
	}
	return first(unknown, keptUnknownErrors)
}

// byRelevance puts ongoing errors first. Then it sorts by level, and then by newest start,
// because an error that was always in the log seldom explains a new failure.
func byRelevance(a, b errorlog.Line) int {
	switch {
	case a.Over == b.Over:
		return cmp.Or(cmp.Compare(b.Level, a.Level), b.First.Compare(a.First), b.FirstLine-a.FirstLine)
	case a.Over:
		return 1
	}
	return -1
}

func (p printer) unknownErrors(lines []evidence.ErrorLine) {
	if len(lines) > 0 {
		p.heading("Errors that no finding explains, most relevant first")
	}
	for _, line := range first(lines, shownMessages) {
		p.line(1, "%s, such as %s", say.Count(line.Count, "time"), quotedUpTo(unexplainedLength, line.Quote))
	}
}

func (p printer) harmless(messages []Harmless) {
	if len(messages) > 0 {
		p.heading("Known to be harmless")
	}
	for _, message := range first(messages, shownMessages) {
		p.line(1, "%s", quoted(message.Quote))
		p.line(2, "%s", message.Why)
	}
}

// explainStop is like explain. It also accepts a quote of the error just before an exit, or of a panic's stack.
func (e explanations) explainStop(line errorlog.Line) bool {
	return e.explain(line) || slices.ContainsFunc(e.quotes, func(quote evidence.Quote) bool { return errorlog.Explains(quote, line.Quote) })
}

func unexplainedStops(all []errorlog.Line, explained explanations) []errorlog.Stop {
	var stops []errorlog.Stop
	for _, line := range errorlog.LastStops(all) {
		if line.Over || explained.explainStop(line) {
			continue
		}
		who := "A program"
		if line.Pod.Name != "" {
			who = line.Pod.String()
		} else if line.Node != "" {
			who += " on " + say.Nodes(line.Node)
		}
		message := who + " stopped with this line."
		if line.Count > 1 {
			message = fmt.Sprintf("%s stopped %d times with this line.", who, line.Count)
		}
		stops = append(stops, errorlog.Stop{Message: message, Node: line.Node, Pod: line.Pod, Quote: line.Quote})
	}
	return stops
}

func isAlarm(f detector.Finding) bool { return f.Severity != detector.Info }

// withCrashLoops adds the crash-looping pods that no finding names, if their logs were read.
// If there is no error or warning, it also adds the other crash-looping pods in kube-system.
func withCrashLoops(stops []errorlog.Stop, ev *evidence.Evidence, found []detector.Finding) []errorlog.Stop {
	for _, pod := range ev.Pods {
		if !strings.HasSuffix(pod.Status, "CrashLoopBackOff") {
			continue
		}
		isPod := func(ref evidence.Ref) bool { return need.NamesPod(ref, pod) }
		if slices.ContainsFunc(found, func(f detector.Finding) bool { return slices.ContainsFunc(f.Objects, isPod) }) {
			continue
		}
		stop := errorlog.Stop{Node: pod.Node, Pod: pod.Ref()}
		stop.Message = fmt.Sprintf("%s is in a crash loop, with %s.", stop.Pod, say.Count(pod.Restarts, "restart"))
		fatal := slices.IndexFunc(stops, func(known errorlog.Stop) bool { return isPod(known.Pod) })
		logged := slices.IndexFunc(ev.LastLines, func(last evidence.LastLine) bool { return isPod(last.Pod) })
		switch {
		case fatal >= 0:
			stops[fatal].Message = stop.Message
		case logged >= 0:
			stop.Quote = ev.LastLines[logged].Quote
			stops = append(stops, stop)
		case pod.Namespace == "kube-system" && !slices.ContainsFunc(found, isAlarm):
			stops = append(stops, stop)
		}
	}
	return stops
}

func (p printer) stops(stops []errorlog.Stop) {
	if len(stops) == 0 {
		return
	}
	fmt.Fprintln(p.w, p.Paint(colour.Bad, "Stopped, and no finding explains why:"))
	for _, stop := range first(stops, shownStops) {
		p.line(1, "%s", stop.Message)
		if stop.Quote.Text != "" {
			p.line(2, "%s", quotedUpTo(unexplainedLength, stop.Quote))
		} else {
			p.line(2, "Its log was not read: kubectl -n kube-system logs --previous %s", say.Operands("POD", stop.Pod.Name))
		}
	}
	if more := len(stops) - shownStops; more > 0 {
		p.line(1, "and %d more (-o json lists all)", more)
	}
	p.blankLine()
}

// isOpenQuestion reports whether a finding is a symptom with no known cause. It only says what to run next.
func isOpenQuestion(f detector.Finding) bool { return f.Next != "" }

// notInFindings leaves out the stops that a finding shows.
func notInFindings(stops []errorlog.Stop, found []detector.Finding) []errorlog.Stop {
	return lists.Filter(stops, func(stop errorlog.Stop) bool {
		return !slices.ContainsFunc(found, func(f detector.Finding) bool {
			namesThePod := stop.Quote.Text == "" && slices.Contains(f.Objects, stop.Pod)
			return namesThePod || slices.Contains(f.Evidence, stop.Quote)
		})
	})
}
