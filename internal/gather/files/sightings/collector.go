package sightings

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/text/logline"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// An input keeps up to mostOfSign different sightings of each sign. Once it has mostInAll in total, that falls to leastOfSign.
	mostOfSign, mostInAll, leastOfSign = 5000, 15_000, 100

	longestQuote = 2048
	longestField = 512
	recentTimes  = 16
)

// Writer is the node or pod that wrote a log, if something other than the lines' headers shows that.
type Writer struct {
	Node string
	Pod  evidence.Ref
}

// Message is a log entry or any other piece of text, with its place.
type Message struct {
	*logline.Entry
	Time       time.Time
	LineNumber int
	// Alternative is the other way to undo its wrapping, if that was a guess.
	Alternative string
}

// Collector gathers the sightings of one input.
type Collector struct {
	signs  *Signs
	input  string
	writer Writer

	tallies    []*tally
	byIdentity map[identity]*tally
	ofSign     []int
	// overflow has one tally for each sign that is over its limit.
	overflow  map[int]*tally
	errors    errorLines
	last      lastLine
	lastLines map[evidence.Ref]lastLine

	cache    *messageCache
	phrases  []int
	variants []*tally
	// missesInARow counts the consecutive lines that were no repeat. After a few, Skim stops looking lines up first.
	missesInARow int
	// plainHost and plainProgram are those of the last header that held no phrase.
	plainHost, plainProgram []byte
}

type identity struct {
	sign   int
	writer Writer
	fields string
}

type tally struct {
	evidence.Sighting
	isMark bool
	// line is the latest message as it was read. It counts only while Quote has no text.
	line []byte
}

// NewCollector returns a Collector for one input.
func NewCollector(signs *Signs, input string, writer Writer) *Collector {
	return &Collector{
		signs: signs, input: input, writer: writer,
		byIdentity: map[identity]*tally{}, ofSign: make([]int, len(signs.signs)), overflow: map[int]*tally{},
		errors: errorLines{}, lastLines: map[evidence.Ref]lastLine{}, cache: newMessageCache(signs),
	}
}

// SetWriter sets the writer of the messages that follow.
func (c *Collector) SetWriter(writer Writer) {
	if writer != c.writer {
		c.endLog()
		c.writer, c.cache = writer, newMessageCache(c.signs)
	}
}

// Skim is the fast path. It counts a line that holds no phrase or that resembles an earlier message, and returns false for
// any other line. For a line with one of Compile's other phrases, it also returns a key that the line's repeats share.
func (c *Collector) Skim(m *Message) (isDone bool, otherKey uint64) {
	const patience = 4
	if c.missesInARow >= patience && !c.signs.Contains(c.searchedPart(m)) {
		c.countError(m)
		return true, 0
	}
	c.cache.take(m.Entry)
	known, repeated := c.cache.repeats[c.cache.keyHash]
	if !repeated {
		c.missesInARow++
		c.phrases = c.signs.AppendPhrases(c.phrases[:0], c.searchedPart(m))
		if len(c.phrases) == 0 {
			c.cache.rememberPlain()
			c.countError(m)
			return true, 0
		}
		known.tallies = c.talliesOfVariant(c.isOfOtherProgram(m))
		if len(known.tallies) == 0 {
			return false, 0
		}
	}
	if len(known.tallies) == 0 && !known.hasOtherPhrase {
		c.countError(m)
		return true, 0
	}
	if len(m.Line()) > longestQuote {
		return false, 0
	}
	for _, t := range known.tallies {
		if t.count(m) {
			t.line, t.Quote.Text = append(t.line[:0], m.Line()...), ""
		}
	}
	c.missesInARow = 0
	c.countErrorWithSigns(m, known.tallies)
	if known.hasOtherPhrase {
		return true, c.cache.keyHash | 1
	}
	return true, 0
}

// searchedPart returns the part of a line to search. It leaves out the journal's header if the program's own header follows
// it, and if the host and program names hold no phrase.
func (c *Collector) searchedPart(m *Message) []byte {
	if !m.HasTwoHeaders() {
		return m.Raw()
	}
	if !bytes.Equal(m.Host, c.plainHost) || !bytes.Equal(m.Program, c.plainProgram) {
		if c.signs.Contains(m.Raw()[:len(m.Raw())-len(m.Body)]) {
			return m.Raw()
		}
		c.plainHost, c.plainProgram = append(c.plainHost[:0], m.Host...), append(c.plainProgram[:0], m.Program...)
	}
	return m.Body
}

// countErrorWithSigns counts an error although it has signs, since one Sighting may cover many different errors.
func (c *Collector) countErrorWithSigns(m *Message, tallies []*tally) {
	c.countShaped(m, slices.ContainsFunc(tallies, func(t *tally) bool { return !t.isMark }), c.cache.shape)
}

// talliesOfVariant returns the tallies for c.phrases, or nil if one of them cannot be found without reading the details.
func (c *Collector) talliesOfVariant(isOfOther bool) []*tally {
	c.variants = c.variants[:0]
	for _, phrase := range c.phrases {
		if phrase >= len(c.signs.signOf) {
			return nil
		}
		sign := c.signs.signOf[phrase]
		t := c.cache.variant(sign)
		if t == nil && !isOfOther {
			t = c.overflow[sign]
		}
		if t == nil {
			return nil
		}
		if !slices.Contains(c.variants, t) {
			c.variants = append(c.variants, t)
		}
	}
	return c.variants
}

// Scan counts one whole message under each sign that it shows, and reports
// whether there was any.
func (c *Collector) Scan(m *Message) bool {
	if !c.signs.Contains(m.Raw()) {
		c.countError(m)
		return false
	}
	if m.Alternative == "" {
		if isDone, _ := c.Skim(m); isDone {
			return true
		}
	}
	text := m.Text()
	spellings := []string{text}
	if m.Alternative != "" {
		text = c.signs.Restore(text)
		spellings = append(spellings, m.Alternative)
	}

	c.cache.take(m.Entry)
	repeatable, hasOtherPhrase := m.Alternative == "", false
	var tallies []*tally
	var signs []int
	isOfOther := c.isOfOtherProgram(m)
	for _, match := range c.signs.Find(text) {
		if match.Phrase >= len(c.signs.signOf) {
			hasOtherPhrase = true
			continue
		}
		sign := c.signs.signOf[match.Phrase]
		isIgnored := isOfOther && !c.signs.signs[sign].AnyProgram
		if isIgnored || slices.Contains(signs, sign) {
			continue
		}
		found := c.signs.signs[sign].fields(spellings)
		t := c.tallyFor(sign, m, found)
		if t.count(m) {
			t.Quote.Text = excerpt(text, match.Start)
		}
		repeatable = m.Alternative == "" && c.cache.learn(sign, found, t) && repeatable
		signs, tallies = append(signs, sign), append(tallies, t)
	}
	if repeatable {
		remember(c.cache.repeats, c.cache.keyHash, repeat{tallies, hasOtherPhrase})
	}
	c.countErrorWithSigns(m, tallies)
	return len(tallies) > 0
}

func (c *Collector) writerOf(m *Message) Writer {
	writer := c.writer
	if host := string(m.Host); !strings.HasPrefix(host, "localhost") {
		writer.Node = cmp.Or(writer.Node, clip(host))
	}
	return writer
}

func (c *Collector) tallyFor(sign int, m *Message, fields map[string]string) *tally {
	id := identity{sign: sign, writer: c.writerOf(m)}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		fields[name] = clip(fields[name])
		id.fields += name + "\x00" + fields[name] + "\x00"
	}
	if t := cmp.Or(c.byIdentity[id], c.overflow[sign]); t != nil {
		return t
	}
	t := &tally{
		Sighting: evidence.Sighting{Sign: c.signs.signs[sign].ID, Node: id.writer.Node, Pod: id.writer.Pod, FirstLine: m.LineNumber},
		isMark:   c.signs.signs[sign].isMark,
	}
	c.tallies = append(c.tallies, t)
	limit := mostOfSign
	if len(c.tallies) > mostInAll {
		limit = leastOfSign
	}
	if c.ofSign[sign]++; c.ofSign[sign] > limit {
		t.Node, t.Pod, c.overflow[sign] = c.writer.Node, evidence.Ref{}, t
		return t
	}
	c.byIdentity[id] = t
	if len(fields) > 0 {
		t.Fields = fields
	}
	return t
}

// clip copies, so that a short value does not keep a long line alive.
func clip(value string) string { return strings.Clone(value[:min(len(value), longestField)]) }

// count counts a message, and reports whether it is the latest so far.
func (t *tally) count(m *Message) (isLatest bool) {
	t.Count++
	if !m.Time.IsZero() {
		if len(t.Recent) == 2*recentTimes {
			t.trimRecent()
		}
		t.Recent = append(t.Recent, m.Time)
	}
	if isLatest = extendPeriod(&t.First, &t.Last, m.Time); isLatest {
		t.Quote.Source.Line = m.LineNumber
	}
	return isLatest
}

// extendPeriod makes a period include a message's time, if it has one. It returns false for a message that is older than the
// latest, as all but the first are in journalctl -r.
func extendPeriod(first, last *time.Time, at time.Time) (isLatest bool) {
	if at.IsZero() {
		return true
	}
	if first.IsZero() || at.Before(*first) {
		*first = at
	}
	if at.Before(*last) {
		return false
	}
	*last = at
	return true
}

func (t *tally) trimRecent() {
	slices.SortFunc(t.Recent, time.Time.Compare)
	t.Recent = slices.Delete(t.Recent, 0, max(0, len(t.Recent)-recentTimes))
}

// excerpt returns the part of a long text around an offset. It also drops the first words after the cut, since one of them
// could be a secret whose name was cut off.
func excerpt(text string, around int) string {
	if len(text) <= longestQuote {
		return text
	}
	start := max(0, around-longestQuote/2)
	end := min(len(text), start+longestQuote)
	kept := text[start:end]
	if start > 0 {
		words := strings.SplitN(text[start:around], " ", 3)
		kept = "… " + strings.Join(words[min(2, len(words)):], "") + text[around:end]
	}
	if end < len(text) {
		kept += " …"
	}
	return strings.ToValidUTF8(kept, "")
}

// AddTo adds the sightings to ev, in the order of their first messages.
func (c *Collector) AddTo(ev *evidence.Evidence) {
	for _, t := range c.tallies {
		t.Quote.Source.Name, t.Quote.Text = c.input, quoteOf(t.Quote.Text, t.line)
		for name, value := range t.Fields {
			t.Fields[name] = safetext.Clean(value)
		}
		t.trimRecent()
		ev.Sightings = append(ev.Sightings, t.Sighting)
	}
	c.errors.addTo(ev, c.input)
	c.addLastLinesTo(ev)
	if len(c.overflow) > 0 {
		ev.AddGap("names and addresses in some messages of "+c.input,
			"it has thousands of different ones, so the later ones were only counted")
	}
}
