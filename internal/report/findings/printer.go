package findings

import (
	"fmt"
	"io"
	"strings"

	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
)

// maxListed keeps long lists, such as the files of an archive, from hiding the findings.
const maxListed = 12

// printer writes the text form of a report.
type printer struct {
	w io.Writer
	colour.Palette
	// effects are keyed by the ID of their cause.
	effects map[string][]detector.Finding
	// advised maps the commands of a fix to the detector under which they were printed.
	advised map[string]detector.ID
}

// line prints exactly one line, so that evidence cannot look like a finding.
func (p printer) line(depth int, format string, args ...any) {
	text := strings.ReplaceAll(safetext.Clean(fmt.Sprintf(format, args...)), "\n", `\n`)
	fmt.Fprintf(p.w, "%s%s\n", strings.Repeat("  ", depth), text)
}

func (p printer) blankLine() { fmt.Fprintln(p.w) }

// paragraph prints a line after a blank one.
func (p printer) paragraph(format string, args ...any) {
	p.blankLine()
	p.line(0, format, args...)
}

func (p printer) heading(title string) {
	fmt.Fprintf(p.w, "\n%s\n", p.Paint(colour.Neutral, title+":"))
}

// section prints a heading and a list, unless the list is empty.
func (p printer) section(title string, maxLines int, items []string) {
	if len(items) > 0 {
		p.heading(title)
		p.list(maxLines, items)
	}
}

func (p printer) list(maxLines int, items []string) {
	if shown := maxLines - 1; len(items) > maxLines {
		items = append(items[:shown:shown], fmt.Sprintf("and %d more (-o json lists all)", len(items)-shown))
	}
	for _, item := range items {
		p.line(1, "%s", item)
	}
}

func oneLine(text string) string { return strings.ReplaceAll(safetext.Clean(text), "\n", " ") }
