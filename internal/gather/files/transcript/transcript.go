// Package transcript holds the state that the parsers of one text share: where the text came from, which command printed the
// current lines, and the evidence so far.
package transcript

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Line is one unwrapped line.
type Line struct {
	Text   string
	Fields []string
	Source evidence.Source
}

// Transcript is the state of one text.
type Transcript struct {
	Evidence *evidence.Evidence
	Input    evidence.Input
	// Command is the command that printed the current lines, if a prompt or the archive's layout names it.
	Command Command
	// FromCollector means that a collector saved the output, so nobody has trimmed it.
	FromCollector bool
	// Machine is where Command ran, if its prompt says.
	Machine string
	// Pod is the pod that logged the current lines, if that is known.
	Pod evidence.Ref
	// Section is incremented wherever the text may switch to another machine.
	Section int
	// Elided means that lines of the command's output were left out.
	Elided bool
	// UnknownLines counts the lines of the command's output that no parser recognised.
	UnknownLines int

	unreadRows LineGap
}

// NoteFormat records that the text has a format.
func (t *Transcript) NoteFormat(format string) {
	if !slices.Contains(t.Input.Formats, format) {
		t.Input.Formats = append(t.Input.Formats, format)
	}
}

// MarkComplete records that a list holds every object of the cluster.
func (t *Transcript) MarkComplete(list evidence.List) {
	if !slices.Contains(t.Evidence.Complete, list) {
		t.Evidence.Complete = append(t.Evidence.Complete, list)
	}
}

// Begin is called when the output of a new command starts.
func (t *Transcript) Begin(prompt Prompt) {
	if prompt.Machine != t.Machine {
		t.Section++
	}
	t.Command, t.Machine, t.Elided, t.UnknownLines = prompt.Command, prompt.Machine, false, 0
}

var (
	elision = regexp.MustCompile(`(?i)^\W*(\.\.\.*|…|snip(ped)?|truncated|omitted|redacted)\W*$|^lines \d+-\d+`)
	heading = regexp.MustCompile(`(?i)master|worker|node|server|agent|host|minion|machine|slave|control.?plane|\bvm|\bpod\b|节点`)
)

// NoteUnknown records a line that no parser recognised. It may mark an omission, or be a heading that names another machine.
func (t *Transcript) NoteUnknown(line Line) {
	const longestHeading = 12
	t.UnknownLines++
	switch {
	case len(line.Fields) > longestHeading:
	case elision.MatchString(line.Text):
		t.Elided = true
	case t.Machine == "" && heading.MatchString(line.Text):
		t.Section++
	}
}

// Unquote returns the value of a YAML or JSON line. The closing quote may be missing.
func Unquote(value string) string {
	value = strings.TrimSpace(value)
	if value == "" {
		return ""
	}
	switch value[0] {
	case '"':
		return strings.ReplaceAll(strings.TrimSuffix(strings.TrimSuffix(value[1:], ","), `"`), `\"`, `"`)
	case '\'':
		return strings.TrimSuffix(value[1:], "'")
	}
	return strings.TrimSuffix(value, ",")
}

// LineGap is one Gap that lists several lines. The zero value has none.
type LineGap struct {
	Lines []int
	// index is its position in the evidence's Gaps.
	index int
}

// AddLine adds a line to a LineGap. The words before the line numbers are one or many, and the first line's reason is kept.
func (t *Transcript) AddLine(gap *LineGap, line int, one, many, reason string) {
	if gap.Lines == nil {
		gap.index = len(t.Evidence.Gaps)
		t.Evidence.AddGap("", reason)
	}
	gap.Lines = append(gap.Lines, line)
	t.Evidence.Gaps[gap.index].What = fmt.Sprintf("%s %s of %s", say.Agree(len(gap.Lines), one, many), say.List(gap.Lines), t.Input.Name)
}

// NoteUnreadRow records a row of a table that could not be read.
func (t *Transcript) NoteUnreadRow(line int) {
	t.AddLine(&t.unreadRows, line, "line", "lines", "a name or another cell of the table is not as kubectl prints it")
}
