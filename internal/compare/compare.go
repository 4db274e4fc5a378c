// Package compare says what got better and worse between two checks of one cluster.
package compare

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Check is the evidence of one check, with its diagnosis.
type Check struct {
	*evidence.Evidence
	detector.Diagnosis
	// Stops are needed only of the later check.
	Stops []Stop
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

// Usable says why evidence cannot be the earlier side of a comparison with a check of these nodes.
func Usable(before *evidence.Evidence, nodes []string, readsHosts bool) error {
	tried := func(r evidence.SweepResult) bool { return r.Status != evidence.SweepNotChecked }
	switch {
	case !slices.ContainsFunc(before.Sweep, tried):
		return errors.New("it holds no check that was tried; save one with check --save")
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
	passes := func(f detector.Finding) bool { return f.Severity != detector.Error && f.Severity != failOn }
	old, current := slices.DeleteFunc(slices.Clone(before.Findings), passes), slices.DeleteFunc(slices.Clone(now.Findings), passes)
	for _, f := range current {
		if isKnown(f, old) {
			r.StillFailing = append(r.StillFailing, fmt.Sprintf("%s: %s", f.Detector, f.Message))
		} else {
			r.Worse = append(r.Worse, fmt.Sprintf("new %s, %s: %s", f.Severity, f.Detector, f.Message))
		}
	}
	for _, f := range old {
		lacks := func(n detector.NotChecked) bool { return n.Detector == f.Detector }
		// A detector that lacked the same evidence before, and still found the fault, can tell that it has gone.
		at := slices.IndexFunc(now.NotChecked, lacks)
		switch {
		case slices.ContainsFunc(current, sameKindAs(f)):
		case at >= 0 && !slices.Contains(before.NotChecked, now.NotChecked[at]):
			r.NotCompared = append(r.NotCompared, fmt.Sprintf("%s found a fault before, and could not check now: %s", f.Detector, now.NotChecked[at].Reason))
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
	var objects []evidence.Ref
	found := false
	for _, earlier := range old {
		if sameKindAs(f)(earlier) && (earlier.Severity == f.Severity || earlier.Severity == detector.Error) {
			objects, found = append(objects, earlier.Objects...), true
		}
	}
	return found && !slices.ContainsFunc(f.Objects, func(object evidence.Ref) bool {
		return object.Kind == "Node" && !slices.Contains(objects, object)
	})
}

func (r *Result) nodes(before, now Check) {
	if !slices.Contains(now.Complete, evidence.NodeList) {
		r.NotCompared = append(r.NotCompared, "the list of nodes could not be read")
		return
	}
	old := map[string]evidence.Node{}
	for _, node := range before.Nodes {
		old[node.Name] = node
	}
	for _, node := range now.Nodes {
		earlier, existed := old[node.Name]
		switch wasReady, isReady := earlier.Readiness == evidence.Ready, node.Readiness == evidence.Ready; {
		case wasReady && !isReady:
			r.Worse = append(r.Worse, "node "+node.Name+" is no longer Ready")
		case existed && !wasReady && isReady:
			r.Better = append(r.Better, "node "+node.Name+" is Ready again")
		}
		r.addChanges(node.Name, "node", nodeLines(earlier), nodeLines(node))
		delete(old, node.Name)
	}
	for _, node := range before.Nodes {
		if _, isGone := old[node.Name]; isGone {
			r.addChanges(node.Name, "node", []string{"registered"}, nil)
		}
	}
}

// workloads leaves out one that has lost only some of its pods, as any rollout does.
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

func (r *Result) attempts(before, now Check) {
	old, current := byAttempt(before.Sweep), byAttempt(now.Sweep)
	var worse, better, still, untried attemptList
	// A node that joins or leaves changes its neighbours' peers. So a check counts as made if it ran from the same node.
	made := map[evidence.SweepAttempt]bool{}
	for _, result := range now.Sweep {
		switch was := old[result.SweepAttempt].Status; {
		case result.Status == evidence.SweepFailed && was == evidence.SweepFailed:
			if earlier := old[result.SweepAttempt].Detail; failsMore(result, earlier) {
				worse.add(result, fmt.Sprintf("more fails now: %s (before: %s)", result.Detail, earlier))
			} else {
				still.add(result, "")
			}
		case result.Status == evidence.SweepFailed && was == evidence.SweepPassed:
			worse.add(result, "it passed, and now fails: "+result.Detail)
		case result.Status == evidence.SweepFailed:
			worse.add(result, "it was not checked before, and fails: "+result.Detail)
		case result.Status == evidence.SweepPassed && was == evidence.SweepFailed:
			better.add(result, "it failed, and now passes")
		}
		made[withoutPeer(result.SweepAttempt)] = true
	}
	registered := map[string]bool{}
	for _, node := range now.Nodes {
		registered[node.Name] = true
	}
	for _, result := range before.Sweep {
		again, isListed := current[result.SweepAttempt]
		switch {
		case result.Status == evidence.SweepNotChecked:
		case isListed && again.Status == evidence.SweepNotChecked:
			untried.add(result, again.Detail)
		case isListed, !registered[result.From], result.To != "" && !registered[result.To]:
		case !made[withoutPeer(result.SweepAttempt)] || result.Status == evidence.SweepFailed:
			untried.add(result, "this check did not try it")
		}
	}
	r.Worse, r.Better = append(r.Worse, worse.lines()...), append(r.Better, better.lines()...)
	r.StillFailing, r.NotCompared = append(r.StillFailing, still.lines()...), append(r.NotCompared, untried.lines()...)
}

func byAttempt(results []evidence.SweepResult) map[evidence.SweepAttempt]evidence.SweepResult {
	indexed := make(map[evidence.SweepAttempt]evidence.SweepResult, len(results))
	for _, result := range results {
		indexed[result.SweepAttempt] = result
	}
	return indexed
}

// withoutPeer also forgets the node of a Rancher agent, which a restart can move.
func withoutPeer(attempt evidence.SweepAttempt) evidence.SweepAttempt {
	if attempt.To = ""; attempt.Check == evidence.SweepAgentServer {
		attempt.From = ""
	}
	return attempt
}

// attemptList gives one line to the attempts of a check that fared alike.
type attemptList struct {
	order  []fate
	places map[fate][]string
}

type fate struct{ check, what string }

func (l *attemptList) add(result evidence.SweepResult, what string) {
	key := fate{string(result.Check), what}
	if result.Part != "" {
		key.check += " (" + string(result.Part) + ")"
	}
	if l.places == nil {
		l.places = map[fate][]string{}
	}
	if l.places[key] == nil {
		l.order = append(l.order, key)
	}
	place := "on " + result.From
	if peer := cmp.Or(result.Server, result.To); peer != "" {
		place = result.From + " to " + peer
	}
	l.places[key] = append(l.places[key], place)
}

func (l *attemptList) lines() (lines []string) {
	for _, key := range l.order {
		line := key.check + ", " + say.List(l.places[key])
		if key.what != "" {
			line += ": " + key.what
		}
		lines = append(lines, line)
	}
	return lines
}
