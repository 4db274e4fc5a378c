// Package transcript is what the readers of one text share: where it came from,
// which command printed the part being read, and the evidence so far.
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

// Parser reads one family of formats. It is shown every line, in order.
type Parser interface {
	// Read reports whether the line was its own.
	Read(Line) bool
	// End closes the output of one command.
	End()
}

// Transcript is the state of one text.
type Transcript struct {
	Evidence *evidence.Evidence
	Input    evidence.Input
	// Command printed the lines being read, if the text or its archive says.
	Command Command
	// Whole means that a collector saved the output, so nobody trimmed it.
	Whole bool
	// Machine is where Command ran, if its prompt says.
	Machine string
	// Pod wrote the lines being read, if that is known.
	Pod evidence.Ref
	// Section goes up wherever the text may turn to another machine.
	Section int
	// Elided means that lines of the command's output were left out.
	Elided bool
	// Strays counts the command's lines that no parser knew.
	Strays int

	unread    []int
	unreadGap int
}

// Saw records a format.
func (t *Transcript) Saw(format string) {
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

// Begin starts on a command's output.
func (t *Transcript) Begin(prompt Prompt) {
	if prompt.Machine != t.Machine {
		t.Section++
	}
	t.Command, t.Machine, t.Elided, t.Strays = prompt.Command, prompt.Machine, false, 0
}

var (
	elision = regexp.MustCompile(`(?i)^\W*(\.\.\.*|…|snip(ped)?|truncated|omitted|redacted)\W*$|^lines \d+-\d+`)
	heading = regexp.MustCompile(`(?i)master|worker|node|server|agent|host|minion|machine|slave|control.?plane|\bvm|\bpod\b|节点`)
)

// Stray takes note of a line that no parser knew.
func (t *Transcript) Stray(line Line) {
	const longestHeading = 12
	t.Strays++
	switch {
	case len(line.Fields) > longestHeading:
	case elision.MatchString(line.Text):
		t.Elided = true
	case t.Machine == "" && heading.MatchString(line.Text):
		t.Section++
	}
}

// Unquote gives the value of a YAML or JSON line, which may have been cut.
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

// Unread records a row of a table that could not be read. One Gap names all such lines of a text.
func (t *Transcript) Unread(line int) {
	if t.unread == nil {
		t.unreadGap = len(t.Evidence.Gaps)
		t.Evidence.Gaps = append(t.Evidence.Gaps, evidence.Gap{Reason: "a name or another cell of the table is not as kubectl prints it"})
	}
	t.unread = append(t.unread, line)
	t.Evidence.Gaps[t.unreadGap].What = fmt.Sprintf("%s %s of %s", say.Agree(len(t.unread), "line", "lines"), say.List(t.unread), t.Input.Name)
}
