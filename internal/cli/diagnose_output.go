package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// mostListed keeps an archive's hundreds of files from burying the findings.
const mostListed = 12

func writeDiagnosisJSON(w io.Writer, diagnosis detector.Diagnosis, ev *evidence.Evidence) error {
	inputs := make([]evidence.Input, len(ev.Inputs))
	for i, input := range ev.Inputs {
		input.Name = safetext.Clean(input.Name)
		inputs[i] = input
	}
	sweep := slices.Clone(ev.Sweep)
	for i := range sweep {
		sweep[i].Detail = safetext.Clean(sweep[i].Detail)
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		detector.Diagnosis
		Sweep   []evidence.SweepResult `json:"sweep,omitempty"`
		Read    []evidence.Input       `json:"read"`
		NotRead []evidence.Gap         `json:"notRead"`
	}{diagnosis, sweep, inputs, append([]evidence.Gap{}, ev.Gaps...)})
}

func writeDiagnosisText(w io.Writer, diagnosis detector.Diagnosis, ev *evidence.Evidence) error {
	var out bytes.Buffer
	findings.WriteSweep(&out, colour.For(w), ev.Sweep)
	findings.Write(&out, diagnosis)
	if len(diagnosis.Findings) == 0 {
		fmt.Fprintln(&out, "Nothing found in this evidence. That does not show that the cluster is healthy.")
	}

	var read, unknown, notRead, notChecked []string
	for _, input := range ev.Inputs {
		if len(input.Formats) == 0 {
			unknown = append(unknown, input.Name)
		} else {
			read = append(read, describeInput(input))
		}
	}
	if ev.Watch != nil {
		read = append(read, fmt.Sprintf("a watch of %s: %s", ev.Watch.End.Sub(ev.Watch.Start).Round(time.Second), counted(len(ev.Watch.Changes), "change")))
	}
	for _, gap := range ev.Gaps {
		notRead = append(notRead, gap.What+": "+gap.Reason)
	}
	for _, skipped := range diagnosis.NotChecked {
		notChecked = append(notChecked, fmt.Sprintf("%s: %s", skipped.Detector, skipped.Reason))
	}
	writeSection(&out, "Read"+describeObjects(ev), abridged(read))
	writeSection(&out, "Nothing recognised in", abridged(unknown))
	writeSection(&out, "Could not read", abridged(notRead))
	writeSection(&out, fmt.Sprintf("Could not check (%d of %d detectors)", len(notChecked), len(notChecked)+len(diagnosis.Checked)), notChecked)
	if len(notChecked) == 0 {
		fmt.Fprintf(&out, "\nAll %d detectors checked. They know only their own faults.\n", len(diagnosis.Checked))
	}
	_, err := out.WriteTo(w)
	return err
}

func writeSection(w io.Writer, title string, items []string) {
	if len(items) == 0 {
		return
	}
	fmt.Fprintf(w, "\n%s:\n", title)
	for _, item := range items {
		fmt.Fprintln(w, " ", strings.ReplaceAll(safetext.Clean(item), "\n", `\n`))
	}
}

func abridged(items []string) []string {
	if len(items) <= mostListed {
		return items
	}
	return append(items[:mostListed-1], fmt.Sprintf("and %d more (-o json lists all)", len(items)-mostListed+1))
}

func describeInput(input evidence.Input) string {
	text := input.Name
	if input.Node != "" {
		text += " (node " + input.Node + ")"
	}
	text += ": " + strings.Join(input.Formats, ", ")
	if input.Lines > 0 {
		text += "; " + counted(input.Lines, "line")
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
			parts = append(parts, counted(list.count, list.noun))
		}
	}
	if parts == nil {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}

func counted(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}
