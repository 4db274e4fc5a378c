package files

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/kubedoc"
	"github.com/k3repro/k3repro/internal/gather/files/paste"
	"github.com/k3repro/k3repro/internal/text/logline"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// The first pastedLines of a text always take the slow path, which undoes the damage of pasting.
	pastedLines = 500
	// After those, steadyRun log entries in a row switch to the fast path.
	steadyRun = 4
	// A passage is unwrapped as a unit. Past these sizes it ends at the next log entry or blank line, and past twice these
	// at once.
	passageLines, passageBytes = 4096, 1 << 20
)

// textStream routes each line of a text: to a JSON or YAML document, to the fast path for logs, or into a passage to be
// unwrapped.
type textStream struct {
	*interpreter
	document kubedoc.Document
	prefixes paste.Prefixes

	// held is the previous log line. It is complete only if the next line starts an entry too. spare collects the next line.
	held, spare *logLine
	// entries counts the log entries in a row.
	entries int

	passage     []paste.Line
	passageSize int
}

type logLine struct {
	text   []byte
	entry  logline.Entry
	number int
	full   bool
}

func (w *walk) readBytes(origin Origin, text []byte) (*evidence.Evidence, error) {
	return w.readText(origin, bufio.NewReaderSize(bytes.NewReader(text), bufferSize), text[:min(len(text), bufferSize)])
}

// readText returns what it has read, even with an error.
func (w *walk) readText(origin Origin, input *bufio.Reader, start []byte) (*evidence.Evidence, error) {
	clock := logline.NewClock(start, cmp.Or(origin.readAt, w.reader.now))
	s := &textStream{interpreter: newInterpreter(w.reader.signs, origin, clock), held: &logLine{}, spare: &logLine{}}
	s.prefixes = paste.FindPrefixes(start, isPrompt)
	err := s.readLines(input, w.limits.line)
	s.closeDocument()
	s.release()
	s.flush()
	w.lines += s.t.Input.Lines
	return s.finish(), err
}

func (s *textStream) readLines(input *bufio.Reader, longestLine int) error {
	midLine := false
	for {
		piece, err := input.ReadSlice('\n')
		// A line that was cut could be misread, as 10.42.0.0/1 for 10.42.0.0/16.
		if err != nil && isA[truncatedError](err) {
			return err
		}
		if len(piece) > 0 {
			if !midLine {
				s.t.Input.Lines++
				piece = s.prefixes.Cut(piece)
			}
			s.take(piece, midLine)
		}
		midLine = errors.Is(err, bufio.ErrBufferFull)
		if len(s.spare.text) > longestLine {
			return fmt.Errorf("line %d is longer than %d MiB", s.t.Input.Lines, longestLine>>20)
		}
		if !midLine && len(s.spare.text) > 0 {
			if layout := s.csvHeader(); layout != nil {
				s.flush()
				return s.readCSV(layout, input)
			}
			s.takeLine()
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !midLine {
			return err
		}
	}
}

func (s *textStream) csvHeader() *csvLayout {
	if s.t.Input.Lines > csvHeaderLines {
		return nil
	}
	return parseCSVHeader(string(s.spare.text))
}

// isSteadyLog reports whether the current line may take the fast path.
func (s *textStream) isSteadyLog() bool {
	return s.entries >= steadyRun && s.t.Input.Lines > pastedLines
}

// take receives a line, or a piece of a long one.
func (s *textStream) take(piece []byte, midLine bool) {
	plain := piece
	if !midLine && (s.document != nil || !s.isSteadyLog()) {
		plain = paste.TidyCode(piece)
	}
	if s.document != nil && s.document.Feed(plain, s.t.Input.Lines) {
		return
	}
	s.closeDocument()
	if !midLine {
		if s.document = kubedoc.Start(plain, s.t, s); s.document == nil {
			s.document = startJournalFields(plain, s)
		}
		if s.document != nil {
			// The document must know the command that printed it.
			s.release()
			s.flushThroughPrompt()
			s.document.Feed(plain, s.t.Input.Lines)
			return
		}
	}
	s.spare.text = append(s.spare.text, piece...)
}

func (s *textStream) closeDocument() {
	if s.document != nil {
		s.document.Close()
		s.document = nil
	}
}

// takeLine routes the complete line in spare.
func (s *textStream) takeLine() {
	line := s.spare
	line.number, line.text = s.t.Input.Lines, trimLineEnd(line.text)
	isEntry := s.parse(line) && !line.entry.Partial && bytes.IndexByte(line.text, 0x1b) < 0
	s.entries++
	if !isEntry {
		s.entries = 0
	}
	if !s.isSteadyLog() {
		s.release()
		s.gather(string(line.text), line.number, isEntry)
		line.text = line.text[:0]
		return
	}
	if s.held.full {
		s.skim(&s.held.entry, s.held.number)
	} else {
		s.flush()
	}
	s.held, s.spare = line, s.held
	s.held.full, s.spare.full, s.spare.text = true, false, s.spare.text[:0]
}

func (s *textStream) parse(line *logLine) bool {
	if s.held.full {
		return line.entry.ParseAfter(line.text, &s.held.entry)
	}
	return line.entry.Parse(line.text)
}

func trimLineEnd(line []byte) []byte {
	for len(line) > 0 && (line[len(line)-1] == '\n' || line[len(line)-1] == '\r') {
		line = line[:len(line)-1]
	}
	return line
}

// release moves the held line to the passage, since what follows may be the rest of it.
func (s *textStream) release() {
	if s.held.full {
		s.held.full = false
		s.gather(string(s.held.text), s.held.number, true)
	}
}

func (s *textStream) gather(text string, number int, startsEntry bool) {
	timesFull := max(len(s.passage)/passageLines, s.passageSize/passageBytes)
	isGoodEnd := startsEntry || text == ""
	if timesFull > 1 || (timesFull > 0 && isGoodEnd) {
		s.flush()
	}
	s.passageSize += len(text)
	for part := range strings.SplitSeq(text, "\r") {
		s.passage = append(s.passage, paste.Line{Text: paste.TidyLine(part), Number: number})
	}
}

func (s *textStream) flush() {
	s.readPassage(joinPartialEntries(s.passage))
	s.passage, s.passageSize = s.passage[:0], 0
}

// flushThroughPrompt ends the passage only if its last line is a prompt. A brace in pasted text seldom starts a real
// document, and wrapping is easier to recognise in a long passage.
func (s *textStream) flushThroughPrompt() {
	if n := len(s.passage); n > 0 && isPrompt(s.passage[n-1].Text) {
		s.flush()
	}
}

// joinPartialEntries puts together a message that the container runtime split.
func joinPartialEntries(lines []paste.Line) []paste.Line {
	joined := lines[:0]
	var entry logline.Entry
	var whole strings.Builder
	for _, line := range lines {
		if whole.Len() == 0 && !strings.Contains(line.Text[:min(len(line.Text), 50)], " P ") {
			joined = append(joined, line)
			continue
		}
		entry.Parse([]byte(line.Text))
		if parts := strings.SplitN(line.Text, " ", 4); whole.Len() > 0 && entry.Format == logline.CRI && len(parts) == 4 {
			whole.WriteString(parts[3])
			joined[len(joined)-1].Text = whole.String()
		} else {
			whole.Reset()
			whole.WriteString(line.Text)
			joined = append(joined, line)
		}
		if !entry.Partial {
			whole.Reset()
		}
	}
	return joined
}

// Reread implements kubedoc.Text.
func (s *textStream) Reread(text []byte, number int) {
	for line := range bytes.Lines(text) {
		s.gather(string(trimLineEnd(line)), number, false)
		number++
	}
}
