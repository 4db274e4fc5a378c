package findings

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// mostListed keeps an archive's hundreds of files from burying the findings.
const mostListed = 12

// inputs says what was read, and what was not.
func (p printer) inputs(ev *evidence.Evidence) {
	var read, unknown []string
	for _, input := range ev.Inputs {
		if len(input.Formats) == 0 {
			unknown = append(unknown, input.Name)
		} else {
			read = append(read, describeInput(input))
		}
	}
	if watch := ev.Watch; watch != nil {
		length := watch.End.Sub(watch.Start).Round(time.Second)
		read = append(read, fmt.Sprintf("a watch of %s: %s", length, say.Count(len(watch.Changes), "change")))
	}
	p.section("Read"+describeObjects(ev), read)
	p.section("Nothing recognised in", unknown)
	p.section("Could not read", describeGaps(ev.Gaps))
}

func (p printer) section(title string, items []string) {
	if len(items) > 0 {
		p.heading(title)
		p.list(mostListed, items)
	}
}

func (p printer) heading(title string) { fmt.Fprintf(p.w, "\n%s\n", p.palette.Bold(title+":")) }

// list takes at most so many lines.
func (p printer) list(most int, items []string) {
	if len(items) > most {
		items = append(items[:most-1:most-1], fmt.Sprintf("and %d more (-o json lists all)", len(items)-most+1))
	}
	for _, item := range items {
		p.line(1, "%s", item)
	}
}

func describeInput(input evidence.Input) string {
	text := input.Name
	if input.Node != "" {
		text += " (node " + input.Node + ")"
	}
	text += ": " + strings.Join(input.Formats, ", ")
	if input.Lines > 0 {
		text += "; " + say.Count(input.Lines, "line")
	}
	// Many logs state no year, and a guessed one should not be shown as fact.
	const layout = "Jan 2 15:04"
	if first, last := input.First.Format(layout), input.Last.Format(layout); !input.Last.IsZero() {
		text += "; " + strings.Join(slices.Compact([]string{first, last}), " to ")
	}
	return text
}

func describeObjects(ev *evidence.Evidence) string {
	var parts []string
	for _, list := range []struct {
		count int
		noun  string
	}{{len(ev.Nodes), "node"}, {len(ev.Pods), "pod"}, {len(ev.Events), "event"}} {
		if list.count > 0 {
			parts = append(parts, say.Count(list.count, list.noun))
		}
	}
	if parts == nil {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}
