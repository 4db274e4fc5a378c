package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/gather/files/logline"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	shownStops = 3
	// Messages this close to each other are taken to be about one stop.
	nearbyLines, nearbyTime = 50, time.Minute
)

// Stop is a program that has stopped, for a reason that no finding explains.
type Stop struct {
	// Message is one sentence that says what stopped.
	Message string       `json:"message"`
	Node    string       `json:"node,omitempty"`
	Pod     evidence.Ref `json:"pod,omitzero"`
	// Quote is its last fatal, panic or exit line, or else the end of its log. It is empty if the log was not read.
	Quote evidence.Quote `json:"quote,omitzero"`
}

// writer is a pod, a node, or an input that names neither.
type writer struct {
	pod         evidence.Ref
	node, input string
}

func writerOf(line loggedError) writer {
	switch {
	case line.Pod.Name != "":
		return writer{pod: line.Pod}
	case line.Node != "":
		return writer{node: line.Node}
	}
	return writer{input: line.Quote.Source.Name}
}

// lastStops gives each writer's last fatal, panic or exit line, the latest first.
func lastStops(all []loggedError) []loggedError {
	all = slices.DeleteFunc(slices.Clone(all), func(line loggedError) bool { return line.level <= logline.Error })
	slices.SortStableFunc(all, func(a, b loggedError) int {
		return cmp.Or(b.Last.Compare(a.Last), b.Quote.Source.Line-a.Quote.Source.Line)
	})
	var last []loggedError
	positions := map[writer]int{}
	for _, line := range all {
		i, seen := positions[writerOf(line)]
		switch {
		case !seen:
			positions[writerOf(line)], last = len(last), append(last, line)
		// systemd only says that a program has exited. The fatal line before that says why.
		case last[i].level == logline.Exit && line.level == logline.Fatal && sameStop(last[i], line):
			last[i] = line
		}
	}
	return last
}

func sameStop(a, b loggedError) bool {
	if a.Last.IsZero() || b.Last.IsZero() {
		return nearby(a.Quote, b.Quote)
	}
	return a.Last.Sub(b.Last).Abs() <= nearbyTime
}

func nearby(a, b evidence.Quote) bool {
	return a.Source.Name == b.Source.Name && max(a.Source.Line-b.Source.Line, b.Source.Line-a.Source.Line) <= nearbyLines
}

// coverStop also counts the error that is logged before an exit, and the stack that follows a panic.
func (e explanations) coverStop(line loggedError) bool {
	isPanic := strings.Contains(line.Quote.Text, "panic: ")
	return e.cover(line) || slices.ContainsFunc(e.quotes, func(quote evidence.Quote) bool {
		follows := quote.Source.Line > line.Quote.Source.Line
		return nearby(quote, line.Quote) && (line.level == logline.Exit && !follows || isPanic && follows)
	})
}

func unexplainedStops(all []loggedError, explained explanations) []Stop {
	var stops []Stop
	for _, line := range lastStops(all) {
		if line.over || explained.coverStop(line) {
			continue
		}
		who := "A program"
		if line.Pod.Name != "" {
			who = line.Pod.String()
		} else if line.Node != "" {
			who += " on " + say.Nodes(line.Node)
		}
		message := who + " stopped with this line."
		if line.Count > 1 {
			message = fmt.Sprintf("%s stopped %d times with this line.", who, line.Count)
		}
		stops = append(stops, Stop{Message: message, Node: line.Node, Pod: line.Pod, Quote: line.Quote})
	}
	return stops
}

func isAlarm(f detector.Finding) bool { return f.Severity != detector.Info }

// withCrashLoops adds the pods in a crash loop that no finding names: any whose log was read and, if nothing
// else is wrong, those of kube-system.
func withCrashLoops(stops []Stop, ev *evidence.Evidence, found []detector.Finding) []Stop {
	for i := range ev.Pods {
		pod := &ev.Pods[i]
		if !strings.HasSuffix(pod.Status, "CrashLoopBackOff") {
			continue
		}
		// A paste may give the namespace for one command and not for another.
		isPod := func(ref evidence.Ref) bool {
			sameNamespace := ref.Namespace == pod.Namespace || ref.Namespace == "" || pod.Namespace == ""
			return ref.Kind == "Pod" && ref.Name == pod.Name && sameNamespace
		}
		if slices.ContainsFunc(found, func(f detector.Finding) bool { return slices.ContainsFunc(f.Objects, isPod) }) {
			continue
		}
		stop := Stop{Node: pod.Node, Pod: pod.Ref()}
		stop.Message = fmt.Sprintf("%s is in a crash loop, with %s.", stop.Pod, say.Count(pod.Restarts, "restart"))
		fatal := slices.IndexFunc(stops, func(known Stop) bool { return isPod(known.Pod) })
		logged := slices.IndexFunc(ev.LastLines, func(last evidence.LastLine) bool { return isPod(last.Pod) })
		switch {
		case fatal >= 0:
			stops[fatal].Message = stop.Message
		case logged >= 0:
			stop.Quote = ev.LastLines[logged].Quote
			stops = append(stops, stop)
		case pod.Namespace == "kube-system" && !slices.ContainsFunc(found, isAlarm):
			stops = append(stops, stop)
		}
	}
	return stops
}

func (p printer) stops(stops []Stop) {
	if len(stops) == 0 {
		return
	}
	fmt.Fprintln(p.w, p.palette.Bad("Stopped, and no finding explains why:"))
	for _, stop := range stops[:min(len(stops), shownStops)] {
		p.line(1, "%s", stop.Message)
		if stop.Quote.Text != "" {
			p.line(2, "%s", quotedUpTo(unexplainedLength, stop.Quote))
		} else {
			p.line(2, "Its log was not read: kubectl -n kube-system logs --previous %s", say.Operands("POD", stop.Pod.Name))
		}
	}
	if more := len(stops) - shownStops; more > 0 {
		p.line(1, "and %d more (-o json lists all)", more)
	}
	p.line(0, "")
}
