package findings

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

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
	p.section("Read"+describeObjects(ev), maxListed, read)
	p.section("Nothing recognised in", maxListed, unknown)
	p.notRead(ev.Gaps)
}

func (p printer) notRead(gaps []evidence.Gap) {
	p.section("Could not read", maxListed, lists.Map(gaps, func(gap evidence.Gap) string { return gap.What + ": " + gap.Reason }))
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
	// The year is left out, because many logs have none and it may be a guess.
	const layout = "Jan 2 15:04"
	if first, last := input.First.Format(layout), input.Last.Format(layout); !input.Last.IsZero() {
		text += "; " + strings.Join(slices.Compact([]string{first, last}), " to ")
	}
	return text
}

func describeObjects(ev *evidence.Evidence) string {
	var parts []string
	add := func(count int, noun string) {
		if count > 0 {
			parts = append(parts, say.Count(count, noun))
		}
	}
	add(len(ev.Nodes), "node")
	add(len(ev.Pods), "pod")
	add(len(ev.Events), "event")
	if parts == nil {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}

// evidenceCommands are the commands that collect evidence. Detectors that could not check are grouped under them.
var evidenceCommands = []struct {
	command           detector.Command
	collects, purpose string
	// fallback collects the same evidence if the command cannot run.
	fallback string
}{
	{detector.ReadAPI, "the cluster's objects and pod logs", "reads the cluster that kubectl would use", ""},
	{detector.Sweep, "a test of the cluster's traffic", "tests the cluster's traffic, with its own pods", ""},
	{
		detector.ReadHosts, "logs and network state from", "also reads each node's log, rules and routes",
		"k3repro collect --script | ssh NODE sudo sh > NODE.tar.gz  # if the API is down",
	},
}

const namedDetectors, maxOtherReasons = 4, 4

// nextCommand says how to get more evidence, if there is no error or warning.
func (p printer) nextCommand(r *Report) {
	if slices.ContainsFunc(r.Findings, isAlarm) {
		return
	}
	for _, source := range evidenceCommands {
		if slices.ContainsFunc(r.NotChecked, func(skipped detector.NotChecked) bool { return skipped.Command == source.command }) {
			p.paragraph("Next: %s  # %s", source.command, source.purpose)
			return
		}
	}
}

// notChecked counts the detectors that could not check. If isVerbose, it also says what they need.
func (p printer) notChecked(d detector.Diagnosis, isVerbose bool) {
	if len(d.NotChecked) == 0 {
		p.paragraph("All %d detectors checked. They find only the faults that they know.", len(d.Checked))
		return
	}
	title := fmt.Sprintf("Could not check (%d of %d detectors", len(d.NotChecked), len(d.NotChecked)+len(d.Checked))
	if partly := len(lists.Filter(d.NotChecked, func(n detector.NotChecked) bool { return n.Partly })); partly > 0 {
		title += fmt.Sprintf(", %d of them only in part", partly)
	}
	if !isVerbose {
		p.paragraph("%s). Add -v to see which, and what they need.", title)
		return
	}
	p.heading(title + ")")
	others := slices.Clone(d.NotChecked)
	for _, source := range evidenceCommands {
		needsIt := func(skipped detector.NotChecked) bool { return skipped.Command == source.command }
		group, what := lists.Filter(others, needsIt), source.collects
		if group == nil {
			continue
		}
		others = slices.DeleteFunc(others, needsIt)
		if source.command == detector.ReadHosts {
			what += " " + missedNodes(group)
		}
		p.line(1, "without %s: %s", what, names(group))
		p.line(3, "%s", source.command)
		if source.fallback != "" {
			p.line(3, "%s", source.fallback)
		}
	}
	byReason := lists.GroupBy(others, func(skipped detector.NotChecked) string { return skipped.Reason })
	p.list(maxOtherReasons, lists.Map(byReason, func(same []detector.NotChecked) string { return names(same) + ": " + same[0].Reason }))
}

func missedNodes(group []detector.NotChecked) string {
	missed := group[0].Missed
	if missed == "" || slices.ContainsFunc(group, func(other detector.NotChecked) bool { return other.Missed != missed }) {
		return "the nodes"
	}
	return missed
}

func names(group []detector.NotChecked) string {
	return say.ListUpTo(namedDetectors, lists.Map(group, func(skipped detector.NotChecked) detector.ID { return skipped.Detector }))
}
