package findings

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
)

// lacks group the detectors that could not check by the command that would let them.
var lacks = []struct {
	command detector.Command
	what    string
	// otherwise is the way to the same evidence when the command cannot be run.
	otherwise string
	// does is what the command does.
	does string
}{
	{detector.ReadAPI, "the cluster's objects and pod logs", "", "reads the cluster that kubectl would use"},
	{detector.Sweep, "a trial of its traffic", "", "tries the cluster's traffic, with pods of its own"},
	{
		detector.ReadHosts, "logs and network state from", "k3repro collect --script | ssh NODE sudo sh > NODE.tar.gz  # if the API is down",
		"also reads each node's log, rules and routes",
	},
}

const namedDetectors, mostOtherReasons = 4, 4

// nextCommand says how to get more evidence, where no finding says what to do.
func (p printer) nextCommand(r *Report) {
	if slices.ContainsFunc(r.Findings, isAlarm) {
		return
	}
	for _, lack := range lacks {
		if slices.ContainsFunc(r.NotChecked, func(skipped detector.NotChecked) bool { return skipped.Command == lack.command }) {
			p.line(0, "")
			p.line(0, "Next: %s  # %s", lack.command, lack.does)
			return
		}
	}
}

// notChecked takes one line, or a few if it is verbose, however many detectors there are.
func (p printer) notChecked(d detector.Diagnosis, isVerbose bool) {
	if len(d.NotChecked) == 0 {
		p.line(0, "")
		p.line(0, "All %d detectors checked. They know only their own faults.", len(d.Checked))
		return
	}
	title := fmt.Sprintf("Could not check (%d of %d detectors", len(d.NotChecked), len(d.NotChecked)+len(d.Checked))
	if partly := len(slices.DeleteFunc(slices.Clone(d.NotChecked), func(n detector.NotChecked) bool { return !n.Partly })); partly > 0 {
		title += fmt.Sprintf(", %d of them only in part", partly)
	}
	if !isVerbose {
		p.line(0, "")
		p.line(0, "%s). Add -v to see which, and what they need.", title)
		return
	}
	p.heading(title + ")")
	byCommand := map[detector.Command][]detector.NotChecked{}
	for _, skipped := range d.NotChecked {
		byCommand[skipped.Command] = append(byCommand[skipped.Command], skipped)
	}
	for _, lack := range lacks {
		group := byCommand[lack.command]
		if delete(byCommand, lack.command); group == nil {
			continue
		}
		what := lack.what
		if lack.command == detector.ReadHosts {
			what += " " + missedNodes(group)
		}
		p.line(1, "for want of %s: %s", what, names(group))
		p.line(3, "%s", lack.command)
		if lack.otherwise != "" {
			p.line(3, "%s", lack.otherwise)
		}
	}
	p.list(mostOtherReasons, byReason(slices.DeleteFunc(slices.Clone(d.NotChecked), func(n detector.NotChecked) bool {
		return byCommand[n.Command] == nil
	})))
}

func missedNodes(group []detector.NotChecked) string {
	missed := group[0].Missed
	if missed == "" || slices.ContainsFunc(group, func(other detector.NotChecked) bool { return other.Missed != missed }) {
		return "the nodes"
	}
	return missed
}

// byReason gives a line for each reason.
func byReason(all []detector.NotChecked) []string {
	var reasons []string
	groups := map[string][]detector.NotChecked{}
	for _, skipped := range all {
		if groups[skipped.Reason] == nil {
			reasons = append(reasons, skipped.Reason)
		}
		groups[skipped.Reason] = append(groups[skipped.Reason], skipped)
	}
	for i, reason := range reasons {
		reasons[i] = names(groups[reason]) + ": " + reason
	}
	return reasons
}

func names(group []detector.NotChecked) string {
	ids := make([]detector.ID, len(group))
	for i, skipped := range group {
		ids[i] = skipped.Detector
	}
	return say.ListUpTo(namedDetectors, ids)
}
