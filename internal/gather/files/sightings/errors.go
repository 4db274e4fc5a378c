package sightings

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/logline"
	"github.com/k3repro/k3repro/internal/text/phrase"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// An input counts up to mostErrorShapes kinds of error at a time, and reports keptErrorLines of them.
const mostErrorShapes, keptErrorLines = 2000, 20

// errorLines counts error messages by their kind.
type errorLines map[errorKind]*errorTally

type errorKind struct {
	shape uint64
	level logline.Level
	// showsSign means that a detector looks for the error. Such errors have their own quota, so that they never displace an
	// unknown one.
	showsSign bool
	// writer is set only for fatal and exit lines, so that each writer's last one is kept.
	writer Writer
}

type errorTally struct {
	evidence.ErrorLine
	// line is the latest message as it was read. If that is too long, Quote holds its start instead.
	line []byte
}

// countError counts a message that shows no sign, if it is an error.
func (c *Collector) countError(m *Message) { c.countShaped(m, false, phrase.Shape) }

func (c *Collector) countShaped(m *Message, showsSign bool, shapeOf func(body []byte) uint64) {
	level := m.Level()
	if level < logline.Error || c.isOfOtherProgram(m) {
		return
	}
	kind := errorKind{shape: shapeOf(m.Body), level: level, showsSign: showsSign && level == logline.Error}
	if level > logline.Error {
		kind.writer = c.writerOf(m)
	}
	t := c.errors[kind]
	if t == nil {
		if len(c.errors) == mostErrorShapes {
			c.errors.forgetOlderHalf()
		}
		t = &errorTally{ErrorLine: evidence.ErrorLine{Node: kind.writer.Node, Pod: c.writer.Pod, FirstLine: m.LineNumber}}
		c.errors[kind] = t
	}
	t.count(m)
}

func (t *errorTally) count(m *Message) {
	t.Count++
	if !extendPeriod(&t.First, &t.Last, m.Time) {
		return
	}
	t.Quote.Source.Line = m.LineNumber
	if len(m.Line()) > longestQuote {
		t.line, t.Quote.Text = t.line[:0], excerpt(m.Text(), 0)
	} else {
		t.line, t.Quote.Text = append(t.line[:0], m.Line()...), ""
	}
}

func (lines errorLines) forgetOlderHalf() {
	for _, kind := range lines.bySeverityAndTime()[len(lines)/2:] {
		delete(lines, kind)
	}
}

func (lines errorLines) bySeverityAndTime() []errorKind {
	return slices.SortedFunc(maps.Keys(lines), func(a, b errorKind) int {
		return cmp.Or(cmp.Compare(b.level, a.level), lines[b].Last.Compare(lines[a].Last),
			lines[b].Quote.Source.Line-lines[a].Quote.Source.Line, cmp.Compare(a.shape, b.shape))
	})
}

func (lines errorLines) addTo(ev *evidence.Evidence, input string) {
	kept := map[bool]int{}
	for _, kind := range lines.bySeverityAndTime() {
		if kept[kind.showsSign]++; kept[kind.showsSign] > keptErrorLines {
			continue
		}
		t := lines[kind]
		t.Quote.Source.Name, t.Quote.Text = input, quoteOf(t.Quote.Text, t.line)
		ev.ErrorLines = append(ev.ErrorLines, t.ErrorLine)
	}
}

// quoteOf returns text or, if that is empty, the message in line. Secrets are masked.
func quoteOf(text string, line []byte) string {
	if text == "" {
		var entry logline.Entry
		entry.Parse(line)
		text = excerpt(entry.Text(), 0)
	}
	return safetext.Clean(strings.TrimSpace(text))
}
