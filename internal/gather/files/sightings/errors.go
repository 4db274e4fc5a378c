package sightings

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/phrase"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// An input counts mostErrorShapes kinds of error at a time, and reports keptErrorLines of them.
const mostErrorShapes, keptErrorLines = 2000, 10

// errorLines counts the errors that show no sign of a fault, by their shape.
type errorLines map[uint64]*evidence.ErrorLine

func (lines errorLines) add(m *Message) {
	if !m.IsError() {
		return
	}
	shape := phrase.Shape(m.Body)
	if lines[shape] == nil {
		if len(lines) == mostErrorShapes {
			lines.forgetRarerHalf()
		}
		lines[shape] = &evidence.ErrorLine{Quote: evidence.Quote{Source: evidence.Source{Line: m.LineNumber}, Text: excerpt(m.Text(), 0)}}
	}
	lines[shape].Count++
}

func (lines errorLines) forgetRarerHalf() {
	for _, shape := range lines.commonestFirst()[len(lines)/2:] {
		delete(lines, shape)
	}
}

func (lines errorLines) commonestFirst() []uint64 {
	return slices.SortedFunc(maps.Keys(lines), func(a, b uint64) int {
		return cmp.Or(lines[b].Count-lines[a].Count, lines[a].Quote.Source.Line-lines[b].Quote.Source.Line, cmp.Compare(a, b))
	})
}

func (lines errorLines) addTo(ev *evidence.Evidence, input string) {
	for _, shape := range lines.commonestFirst()[:min(len(lines), keptErrorLines)] {
		line := *lines[shape]
		line.Quote.Source.Name, line.Quote.Text = input, safetext.Clean(strings.TrimSpace(line.Quote.Text))
		ev.ErrorLines = append(ev.ErrorLines, line)
	}
}
