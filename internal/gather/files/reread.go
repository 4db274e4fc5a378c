package files

import (
	"bufio"
	"bytes"
	"slices"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// readLogsAgain searches the logs behind saved evidence for today's signs, which may be more than it was saved with.
// The signs count as sought only if every log is still there.
func (w *walk) readLogsAgain(ev *evidence.Evidence, folder string) {
	logs, readAgain := 0, 0
	for _, input := range ev.Inputs {
		if input.Last.IsZero() {
			continue
		}
		logs++
		found, ok := w.readLogAsSaved(input, w.run.logs[folder+input.Name], ev)
		if !ok {
			continue
		}
		readAgain++
		ev.Sightings = append(slices.DeleteFunc(ev.Sightings, func(s evidence.Sighting) bool {
			return s.Quote.Source.Name == input.Name
		}), found.Sightings...)
		ev.ErrorLines = append(slices.DeleteFunc(ev.ErrorLines, func(line evidence.ErrorLine) bool {
			return line.Quote.Source.Name == input.Name
		}), found.ErrorLines...)
	}
	if logs > 0 && readAgain == logs {
		ev.Sought = w.reader.sought
	}
}

// readLogAsSaved reads the lines that a log had when the evidence was saved. It fails if they span other times than
// they did then, as they do when a machine was replaced by another of its name.
func (w *walk) readLogAsSaved(input evidence.Input, log []byte, ev *evidence.Evidence) (*evidence.Evidence, bool) {
	log = firstLines(log, input.Lines)
	origin := Origin{Name: input.Name, Node: input.Node, Pod: input.Pod, readAt: ev.CollectedAt}
	text := bufio.NewReaderSize(bytes.NewReader(log), bufferSize)
	found, err := w.readText(origin, text, log[:min(len(log), bufferSize)])
	again := found.Inputs[0]
	return found, err == nil && again.First.Equal(input.First) && again.Last.Equal(input.Last)
}

func firstLines(text []byte, count int) []byte {
	length := 0
	for line := range bytes.Lines(text) {
		if count--; count < 0 {
			break
		}
		length += len(line)
	}
	return text[:length]
}
