package paste

import (
	"cmp"
	"strings"
	"unicode/utf8"
)

// Line is a line as it arrived.
type Line struct {
	Text   string
	Number int
}

// Record is a line as its program wrote it.
type Record struct {
	Line
	// Alternative is the text with the opposite choice at each break where it is unclear whether a space was lost.
	Alternative string
}

// Shape is the kind of a line, as its start shows it.
type Shape int

// The shapes.
const (
	// Shapeless is prose, a bare message, or the rest of a wrapped line.
	Shapeless Shape = iota
	// Message is a log entry or an event, which ends in free text.
	Message
	// Heading is the start of a Message with none of its text yet.
	Heading
	// Row is a line of a table, a listing or an outline.
	Row
	// Prompt is a typed command, whose output follows.
	Prompt
)

// Grammar is what Unwrap needs to know of the formats.
type Grammar interface {
	Shape(line string) Shape
	// Spans reports whether a known phrase starts in left and ends in right.
	Spans(left, right string) bool
	// WordsIn returns the words of the known phrases that occur in text.
	WordsIn(text string) []string
}

// narrowest is the least width that text is taken to have been wrapped at.
const narrowest = 30

type measured struct {
	Line
	width int
	shape Shape
	// follows means that it could be the rest of the line before.
	follows bool
}

// Unwrap joins lines that a terminal broke at its edge, or that an editor broke between words. Lines that a pager truncated
// also have one width, but they stay apart because each starts a new record.
func Unwrap(lines []Line, grammar Grammar) []Record {
	all := measure(lines, grammar)
	// breaks counts, for each width, the lines that may have been wrapped at it.
	breaks := map[int]int{}
	for i := 1; i < len(all); i++ {
		if all[i].follows && all[i].width <= all[i-1].width+1 && all[i-1].width >= narrowest {
			breaks[all[i-1].width]++
		}
	}
	words := &vocabulary{grammar: grammar, lines: lines}
	records := make([]Record, 0, len(lines))
	for len(all) > 0 {
		n := 0
		for n < len(all) && all[n].width > 0 {
			n++
		}
		if n == 0 {
			records, all = append(records, Record{Line: Line{Number: all[0].Number}}), all[1:]
			continue
		}
		records, all = newParagraph(all[:n], breaks, words).appendRecords(records), all[n:]
	}
	return records
}

func measure(lines []Line, grammar Grammar) []measured {
	all := make([]measured, len(lines))
	for i, line := range lines {
		all[i].Line = line
		// A wrap can leave a line of nothing but a table's padding.
		if strings.TrimSpace(line.Text) == "" && (i == 0 || len(line.Text) != len(lines[i-1].Text)) {
			continue
		}
		all[i].width, all[i].shape = utf8.RuneCountInString(line.Text), grammar.Shape(line.Text)
		all[i].follows = i > 0 && all[i-1].width > 0 && all[i].shape == Shapeless && !alike(lines[i-1].Text, line.Text)
	}
	return all
}

// alike reports whether two lines start the same way but for digits, as
// repeats of a bare message and rows of an unknown table do.
func alike(a, b string) bool {
	const compared = 16
	a, b = strings.TrimSpace(a), strings.TrimSpace(b)
	if len(a) < compared || len(b) < compared {
		return false
	}
	for i := range compared {
		if a[i] != b[i] && (!isDigit(a[i]) || !isDigit(b[i])) {
			return false
		}
	}
	return true
}

type paragraph struct {
	lines []measured
	*vocabulary
	widest int
	// edge is the terminal's width, or 0 if too few breaks show it.
	edge int
	// ragged means that the lines break at several widths, and therefore between words.
	ragged bool
}

func newParagraph(lines []measured, breaks map[int]int, words *vocabulary) *paragraph {
	p := &paragraph{lines: lines, vocabulary: words}
	candidate, first := 0, 0
	for i, line := range lines {
		p.widest = max(p.widest, line.width)
		if i+1 == len(lines) || !lines[i+1].follows || line.width < narrowest {
			continue
		}
		// The most frequent width wins, and then the widest.
		if cmp.Or(breaks[line.width]-breaks[candidate], line.width-candidate) > 0 {
			candidate = line.width
		}
		if first == 0 {
			first = line.width
		}
		p.ragged = p.ragged || max(first-line.width, line.width-first) > 1
	}
	if breaks[candidate+1] > 0 {
		candidate++
	}
	// Wider lines speak against the candidate, and so do lines of prose that break just before it.
	const longWord = 12
	atEdge, against := breaks[candidate]+breaks[candidate-1], 0
	for i, line := range lines {
		fallsShort := line.width < candidate-1 && line.width > candidate-longWord && i+1 < len(lines) && lines[i+1].follows
		isProseEnd := fallsShort && !strings.Contains(line.Text, "   ")
		if line.width > candidate || isProseEnd {
			against++
		}
	}
	if breaks[candidate] > 0 && atEdge >= 2 && atEdge > 2*against {
		p.edge = candidate
	}
	if p.edge > 0 && p.breaksBetweenWords() {
		p.edge, p.ragged = 0, true
	}
	return p
}

// breaksBetweenWords reports whether the breaks at the edge come from word wrapping. On repeated messages, that also breaks
// at one width several times.
func (p *paragraph) breaksBetweenWords() bool {
	var counts [betweenWords + 1]int
	for i := 1; i < len(p.lines); i++ {
		if p.lines[i].follows && p.lines[i-1].width == p.edge {
			counts[p.classify(p.lines[i-1].Text, p.lines[i].Text)]++
		}
	}
	return counts[betweenWords] > counts[insideWord]+counts[unclear]/2
}

func (p *paragraph) appendRecords(records []Record) []Record {
	const mostLines = 200
	for start := 0; start < len(p.lines); {
		text, alternative := p.lines[start].Text, p.lines[start].Text
		end := start + 1
		for ; end < min(len(p.lines), start+mostLines); end++ {
			glue, joined := p.glue(start, end, text)
			if !joined {
				break
			}
			next := p.lines[end].Text
			text += glue + next
			if glue == "" {
				alternative += " "
			}
			alternative += next
		}
		record := Record{Line: Line{text, p.lines[start].Number}}
		if end > start+1 {
			record.Alternative = alternative
		}
		records, start = append(records, record), end
	}
	return records
}

// glue reports whether line i continues text, which began at line start. It also returns the space that was lost between
// them, if any.
func (p *paragraph) glue(start, i int, text string) (glue string, joined bool) {
	previous, next := p.lines[i-1], p.lines[i]
	shape := p.lines[start].shape
	if i > start+1 && shape != Row && len(text) < 400 {
		shape = p.grammar.Shape(text)
	}
	open := shape != Row && shape != Prompt && unfinished(text)
	mayContinue := next.follows || (open && next.shape == Shapeless)
	startsRecord := !mayContinue || p.startsWhenWhole(i)
	if shape == Heading {
		// A message's text can look like the start of another.
		startsRecord = next.shape != Shapeless && next.shape != Message
	}
	startsRecord = startsRecord || alike(p.lines[start].Text, next.Text)
	atEdge := p.edge > 0 && next.width <= p.edge && previous.width <= p.edge
	spanned := p.grammar.Spans(text, next.Text)
	switch {
	case startsRecord && !spanned:
		return "", false
	case atEdge && previous.width == p.edge && !areCells(previous.Text, next.Text):
		return "", true
	case atEdge && previous.width >= p.edge-1:
		return " ", true
	case spanned, open && shape == Message && !startsSentence(next.Text):
		joined = true
	case !p.full(previous.Text, next.Text, narrowest) || shape == Prompt:
	case shape == Heading:
		joined = len(text) > next.width/2
	case shape == Row:
		joined = p.full(previous.Text, next.Text, p.widest) && (unfinished(text) || isTail(next.Text))
	default:
		room := cmp.Or(p.edge, max(next.width, p.lines[start].width)*9/10)
		filledLine := p.full(previous.Text, next.Text, room) && (open || !startsSentence(next.Text))
		stopsMidMessage := p.ragged && shape == Message && p.full(previous.Text, next.Text, p.widest) && isLetter(text[len(text)-1])
		joined = filledLine || stopsMidMessage
	}
	endsAtCell := shape == Row && previous.width < p.widest && !spanned
	if !joined || endsAtCell {
		return " ", joined
	}
	return p.guess(previous.Text, next.Text, p.ragged || p.edge > 0), joined
}

// full reports whether the first word of next would not have fitted on line, which is why word wrapping breaks there.
func (p *paragraph) full(line, next string, room int) bool {
	const widestPadding = 24
	word, _, _ := strings.Cut(strings.TrimSpace(next), " ")
	gap := 1
	if (p.ragged || p.edge > 0) && strings.Contains(strings.TrimSpace(line), "  ") {
		gap = widestPadding
	}
	return len(line)+gap+len(word) > room
}

// startsWhenWhole reports whether line i starts a row that can be recognised only together with the lines after it.
func (p *paragraph) startsWhenWhole(i int) bool {
	const mostParts = 3
	whole := p.lines[i].Text
	for j := i + 1; j < min(len(p.lines), i+mostParts) && p.lines[j].follows; j++ {
		if p.lines[j-1].width != p.edge {
			whole += " "
		}
		whole += p.lines[j].Text
	}
	return len(whole) > len(p.lines[i].Text) && p.lines[i].width >= narrowest && p.grammar.Shape(whole) != Shapeless
}
