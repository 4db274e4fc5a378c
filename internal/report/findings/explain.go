package findings

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
)

const pageWidth = 80

// List prints each detector's id and summary.
func List(w io.Writer, detectors []detector.Detector) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, d := range detectors {
		fmt.Fprintf(table, "%s\t%s\n", d.ID, d.Summary)
	}
	_ = table.Flush()
}

// Explain prints a detector's doc and the scenarios that show its fault. The
// doc's tables are too wide for a terminal, so each row becomes a paragraph.
func Explain(w io.Writer, d detector.Detector) {
	paragraph := func(first, rest, text string) { fmt.Fprintln(w, say.Wrap(text, pageWidth, first, rest)) }
	paragraph("", "", fmt.Sprintf("%s: %s", d.ID, d.Summary))
	fmt.Fprintln(w)
	var headings []string
	for line := range strings.Lines(d.Doc) {
		line = strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, "|-"):
		case strings.HasPrefix(line, "|") && headings == nil:
			headings = cells(line)
		case strings.HasPrefix(line, "|"):
			row := cells(line)
			paragraph("- ", "  ", row[0])
			for i := 1; i < min(len(row), len(headings)); i++ {
				paragraph("    ", "      ", headings[i]+": "+row[i])
			}
		case strings.HasPrefix(line, "- "):
			paragraph("- ", "  ", line[2:])
		default:
			headings = nil
			paragraph("", "", line)
		}
	}
	if len(d.Scenarios) == 0 {
		fmt.Fprintln(w, "\nNo scenario shows this fault, so its fixes are untested.")
		return
	}
	fmt.Fprintln(w, "\nSee it on a real cluster:")
	for _, scenario := range d.Scenarios {
		fmt.Fprintln(w, "  k3repro run", scenario)
	}
}

func cells(row string) []string {
	return lists.Map(strings.Split(strings.Trim(row, "|"), "|"), strings.TrimSpace)
}
