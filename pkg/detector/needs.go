package detector

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Need is evidence that a detector must have. Any one of its sources is enough.
type Need []Source

// Source is one kind of evidence in which a fault can show.
type Source struct {
	// Name completes "it needs ...".
	Name string
	// Command gets it from a running cluster.
	Command Command
	// Pod, if set, picks the pods whose logs are fetched from a running cluster.
	Pod func(evidence.Pod) bool
	// Container, if set, is part of the name of each container whose log is fetched.
	Container string
	// Signs identify the program that wrote a text.
	Signs []evidence.Sign
	// PerNode means that it covers the cluster only if the whole list of nodes is known.
	PerNode bool
	// Applies, if set, reports whether the evidence calls for this source. A need is ignored if none of its sources applies.
	Applies func(*evidence.Evidence) bool
	// Read reports whether the evidence holds this source, and for which nodes it does not.
	Read func(*evidence.Evidence) (read bool, missedNodes []string)
}

// Command gets evidence from a running cluster.
type Command string

// Each command also collects everything that the commands before it do.
const (
	ReadAPI   Command = "k3repro diagnose"
	Sweep     Command = "k3repro check"
	ReadHosts Command = "k3repro check --hosts"
)

func byReach(a, b Command) int {
	order := []Command{ReadAPI, Sweep, ReadHosts}
	return slices.Index(order, a) - slices.Index(order, b)
}

// wasRun is false for ReadHosts, since `k3repro collect` may still get what it could not.
func (c Command) wasRun(ev *evidence.Evidence) bool {
	if c == ReadAPI {
		return !ev.CollectedAt.IsZero()
	}
	return c == Sweep && len(ev.Sweep) > 0
}

// command returns the lightest command that would meet the need and has not been run, or "".
func (n Need) command(ev *evidence.Evidence) Command {
	var untried []Command
	for _, source := range n {
		if source.Command != "" && !source.Command.wasRun(ev) {
			untried = append(untried, source.Command)
		}
	}
	if untried == nil {
		return ""
	}
	return slices.MinFunc(untried, byReach)
}

// String lists the sources.
func (n Need) String() string { return strings.Join(lists.Map(n, Source.name), " or ") }

func (s Source) name() string { return s.Name }

func (n Need) applies(ev *evidence.Evidence) bool {
	return slices.ContainsFunc(n, func(source Source) bool { return source.Applies == nil || source.Applies(ev) })
}

// met reports whether any source was read, and returns the nodes that no source covers.
func (n Need) met(ev *evidence.Evidence) (met bool, missedNodes []string) {
	for _, source := range n {
		read, missed := source.Read(ev)
		switch {
		case !read:
		case !met:
			met, missedNodes = true, say.Names(missed)
		default:
			missed = say.Names(missed)
			missedNodes = slices.DeleteFunc(missedNodes, func(node string) bool {
				_, alsoMissed := slices.BinarySearch(missed, node)
				return !alsoMissed
			})
		}
	}
	return met, missedNodes
}

// shortfall says what evidence a detector lacks, or returns nil. A detector that has found something counts as partly checked.
func shortfall(ev *evidence.Evidence, d Detector, found bool) *NotChecked {
	short := NotChecked{Detector: d.ID, Partly: found}
	var lacks, missedNodes []string
	for _, need := range d.Needs {
		if !need.applies(ev) {
			continue
		}
		met, missed := need.met(ev)
		short.Partly = short.Partly || met
		switch {
		case !met:
			lacks = append(lacks, need.String())
		case len(missed) > 0:
			lacks = append(lacks, fmt.Sprintf("%s for %s too", need, say.Nodes(missed...)))
			missedNodes = append(missedNodes, missed...)
			short.Missed = say.Nodes(missedNodes...)
		default:
			continue
		}
		short.Command = slices.MaxFunc([]Command{short.Command, need.command(ev)}, byReach)
	}
	isPerNode := slices.ContainsFunc(slices.Concat(d.Needs...), func(source Source) bool { return source.PerNode })
	if _, lacksNodes := ev.NodeListGap(); lacksNodes && isPerNode {
		lacks = append(lacks, "the whole list of nodes")
	}
	if slices.ContainsFunc(d.Signs, func(sign evidence.Sign) bool { return !ev.WasSought(sign) }) {
		searchedInPart := short.Partly && slices.ContainsFunc(d.Signs, ev.WasSought)
		short.Partly = found || searchedInPart
		lacks = append(lacks, "the original logs, since the saved evidence was not searched for all its messages")
	}
	if len(lacks) == 0 {
		return nil
	}
	short.Reason = "it needs " + strings.Join(lacks, "; and ")
	if short.Partly {
		short.Reason = "it checked only in part: " + short.Reason
	}
	return &short
}

// PodLogs returns each source that is the log of a pod, once.
func PodLogs(detectors []Detector) []Source {
	var logs []Source
	for _, d := range detectors {
		logs = append(logs, lists.Filter(slices.Concat(d.Needs...), func(source Source) bool { return source.Pod != nil })...)
	}
	return firstOfEach(logs, Source.name)
}

// Marks returns the signs that report no fault. They only identify a program, or give context.
func Marks(detectors []Detector) []evidence.Sign {
	reportsFault := map[evidence.SignID]bool{}
	for _, d := range detectors {
		for _, sign := range d.Signs {
			reportsFault[sign.ID] = true
		}
	}
	return slices.DeleteFunc(Signs(detectors), func(sign evidence.Sign) bool { return reportsFault[sign.ID] })
}
