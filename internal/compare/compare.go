// Package compare says what got better and worse between two checks of one cluster.
package compare

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/errorlog"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Check is the evidence of one check, with its diagnosis.
type Check struct {
	*evidence.Evidence
	detector.Diagnosis
	// Stops are needed only for the later check.
	Stops []errorlog.Stop
}

// Result holds the differences. Each is one sentence.
type Result struct {
	// Before is when the earlier check was made.
	Before time.Time `json:"before,omitzero"`
	// Worse are the regressions.
	Worse  []string `json:"worse"`
	Better []string `json:"better"`
	// StillFailing is what is wrong in both checks.
	StillFailing []string `json:"stillFailing"`
	// NotCompared is what the earlier check looked at and this one did not.
	NotCompared []string `json:"notCompared"`
	// Changes are differences of nodes and hosts that are neither better nor worse in themselves.
	Changes []Change `json:"changes"`
}

// Change is a line of a host's state that came or went.
type Change struct {
	Node  string `json:"node"`
	Topic string `json:"topic"`
	// Added is false for a line that is gone.
	Added bool   `json:"added"`
	Line  string `json:"line"`
}

// Usable returns an error if saved evidence cannot be compared with a new check of these nodes.
func Usable(before *evidence.Evidence, nodes []string, readsHosts bool) error {
	tried := func(r evidence.SweepResult) bool { return r.Status != evidence.SweepNotChecked }
	switch {
	case !slices.ContainsFunc(before.Sweep, tried):
		return errors.New("it has no results of a check; save them with check --save")
	case !slices.ContainsFunc(before.Sweep, func(r evidence.SweepResult) bool { return slices.Contains(nodes, r.From) }):
		return errors.New("it has none of the nodes of this check, so it may be from another cluster")
	case !readsHosts && slices.ContainsFunc(before.Hosts, func(host evidence.Host) bool { return len(host.Captured) > 0 }):
		return errors.New("it was saved with --hosts, so give --hosts again")
	}
	return nil
}

// Checks compares two checks. A new warning or stop is a regression only if failOn is detector.Warning.
func Checks(before, now Check, failOn detector.Severity) *Result {
	r := &Result{
		Before: before.CollectedAt,
		Worse:  []string{}, Better: []string{}, StillFailing: []string{}, NotCompared: []string{}, Changes: []Change{},
	}
	r.findings(before, now, failOn)
	if failOn == detector.Warning {
		r.stops(before, now)
	}
	r.nodes(before, now)
	r.attempts(before, now)
	r.workloads(before, now)
	r.hosts(before, now)
	return r
}

func (r *Result) findings(before, now Check, failOn detector.Severity) {
	counts := func(f detector.Finding) bool { return f.Severity == detector.Error || f.Severity == failOn }
	old, current := lists.Filter(before.Findings, counts), lists.Filter(now.Findings, counts)
	for _, f := range current {
		if isKnown(f, old) {
			r.StillFailing = append(r.StillFailing, fmt.Sprintf("%s: %s", f.Detector, f.Message))
		} else {
			r.Worse = append(r.Worse, fmt.Sprintf("new %s, %s: %s", f.Severity, f.Detector, f.Message))
		}
	}
	for _, f := range old {
		lacks := func(n detector.NotChecked) bool { return n.Detector == f.Detector }
		// If the detector lacked the same evidence when it found the fault, it does not need that evidence to see it gone.
		at := slices.IndexFunc(now.NotChecked, lacks)
		switch {
		case slices.ContainsFunc(current, sameKindAs(f)):
		case at >= 0 && !slices.Contains(before.NotChecked, now.NotChecked[at]):
			reason := now.NotChecked[at].Reason
			r.NotCompared = append(r.NotCompared, fmt.Sprintf("%s found a fault before, and could not check now: %s", f.Detector, reason))
		default:
			r.Better = append(r.Better, fmt.Sprintf("no longer found, %s: %s", f.Detector, f.Message))
		}
	}
}

func sameKindAs(f detector.Finding) func(detector.Finding) bool {
	return func(other detector.Finding) bool { return other.Detector == f.Detector && other.Reason == f.Reason }
}

// isKnown is false for a fault that has spread to another node, and for a warning that has become an error.
func isKnown(f detector.Finding, old []detector.Finding) bool {
	earlier := lists.Filter(old, func(other detector.Finding) bool {
		wasAsSevere := other.Severity == f.Severity || other.Severity == detector.Error
		return sameKindAs(f)(other) && wasAsSevere
	})
	isNewNode := func(object evidence.Ref) bool {
		namesIt := func(other detector.Finding) bool { return slices.Contains(other.Objects, object) }
		return object.Kind == "Node" && !slices.ContainsFunc(earlier, namesIt)
	}
	return len(earlier) > 0 && !slices.ContainsFunc(f.Objects, isNewNode)
}

func (r *Result) nodes(before, now Check) {
	if !slices.Contains(now.Complete, evidence.NodeList) {
		r.NotCompared = append(r.NotCompared, "the list of nodes could not be read")
		return
	}
	old, current := before.NodesByName(), now.NodesByName()
	for _, node := range now.Nodes {
		switch earlier, isReady := old[node.Name], node.Readiness == evidence.Ready; {
		case earlier == nil:
		case earlier.Readiness == evidence.Ready && !isReady:
			r.Worse = append(r.Worse, "node "+node.Name+" is no longer Ready")
		case earlier.Readiness != evidence.Ready && isReady:
			r.Better = append(r.Better, "node "+node.Name+" is Ready again")
		}
		r.addChanges(node.Name, "node", nodeLines(old[node.Name]), nodeLines(&node))
	}
	for _, node := range before.Nodes {
		if current[node.Name] == nil {
			r.addChanges(node.Name, "node", []string{"registered"}, nil)
		}
	}
}

// workloads ignores a workload that lost only some of its pods, because that also happens in a rollout.
func (r *Result) workloads(before, now Check) {
	old := map[evidence.Ref]evidence.Workload{}
	for _, w := range before.Workloads {
		old[w.Object] = w
	}
	for _, w := range now.Workloads {
		earlier, existed := old[w.Object]
		switch {
		case !existed || w.Object.Kind == "ReplicaSet":
		case earlier.Ready > 0 && w.Ready == 0 && w.Desired > 0:
			r.Worse = append(r.Worse, fmt.Sprintf("%s has no ready pod, and had %d", w.Object, earlier.Ready))
		case earlier.Ready == 0 && earlier.Desired > 0 && w.Ready > 0:
			r.Better = append(r.Better, fmt.Sprintf("%s has ready pods again", w.Object))
		}
	}
	if slices.Contains(before.Complete, evidence.WorkloadList) && !slices.Contains(now.Complete, evidence.WorkloadList) {
		r.NotCompared = append(r.NotCompared, "the list of workloads could not be read")
	}
}

// stops searches the earlier evidence, not the earlier report. That report lacks the stops that a finding explained.
func (r *Result) stops(before, now Check) {
	if len(now.Stops) == 0 {
		return
	}
	logged := errorlog.Read(before.Evidence)
	for _, stop := range now.Stops {
		_, shape := errorlog.LevelAndShape(stop.Quote.Text)
		// A pod that was replaced has another name, and may be on another node.
		wasLogged := slices.ContainsFunc(logged, func(line errorlog.Line) bool {
			nodeMatches := stop.Pod.Name != "" || line.Node == stop.Node
			return !line.Over && line.Shape == shape && line.Pod.Namespace == stop.Pod.Namespace && nodeMatches
		})
		wasCrashing := slices.ContainsFunc(before.Pods, func(pod evidence.Pod) bool {
			return pod.Ref() == stop.Pod && strings.HasSuffix(pod.Status, "CrashLoopBackOff")
		})
		if text := strings.TrimSpace(stop.Message + " " + stop.Quote.Text); wasLogged || wasCrashing {
			r.StillFailing = append(r.StillFailing, text)
		} else {
			r.Worse = append(r.Worse, "new stop: "+text)
		}
	}
}
