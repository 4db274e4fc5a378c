// Package agentchurn finds workloads that are rewritten or recreated in a loop.
package agentchurn

import (
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

const (
	// Two restarts at import are normal, and so are a rollout and its rollback.
	fewestRecreations = 3
	fewestFlips       = 4
	fewestRewrites    = 5
	// A loop is over once it has missed this many turns.
	quietPeriods = 3
	// Changes further apart than this are taken for people's.
	longestPeriod = 30 * time.Minute
	// conclusiveWatch holds three turns of the three-minute loop that Fleet is known for.
	conclusiveWatch = 9 * time.Minute
)

// New gives the agent-churn detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "agent-churn",
		Summary:   "A workload, such as Fleet's agent, is rewritten or recreated in a loop.",
		Doc:       doc,
		Scenarios: []string{"agent-churn"},
		Signs:     signs(),
		Detect:    detect,
	}
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	findings := ofWatch(ev.Watch)
	if ev.Watch == nil || ev.Watch.End.Sub(ev.Watch.Start) < conclusiveWatch {
		findings = append(findings, ofTraces(ev, findings)...)
	}
	switch {
	case len(findings) > 0:
		return findings, nil
	case ev.Watch != nil && ev.Watch.End.Sub(ev.Watch.Start) < conclusiveWatch:
		return nil, fmt.Errorf("a watch of %s saw no loop, but is too short to tell: one turn can take 3 minutes, so use --watch 10m",
			say.Duration(ev.Watch.End.Sub(ev.Watch.Start)))
	case ev.Watch == nil && len(ev.Events) == 0 && !facts.Complete(ev, evidence.EventList):
		return nil, errors.New("it needs a watch (--watch 10m), events, or the log of the controller that deploys the agent")
	}
	return nil, nil
}

// trace is what a loop leaves behind, where nothing watched it.
type trace struct {
	workload evidence.Ref
	// what follows the workload's name in a sentence.
	what     string
	severity detector.Severity
	quotes   []evidence.Quote
}

// ofTraces gives a finding for each workload that the watch did not report.
func ofTraces(ev *evidence.Evidence, watched []detector.Finding) []detector.Finding {
	var findings []detector.Finding
	reported := map[string][]evidence.Ref{}
	for _, f := range watched {
		reported[f.Objects[0].Name] = append(reported[f.Objects[0].Name], f.Objects[0])
	}
	index := map[string][]int{}
	for _, t := range slices.Concat(inEvents(ev), inPodEvents(ev), inTables(ev), inLogs(ev), inRegistrations(ev), inRevisions(ev), inPods(ev), inPodWatch(ev), inReusedNames(ev)) {
		same := func(other evidence.Ref) bool {
			return other.Namespace == t.workload.Namespace || other.Namespace == "" || t.workload.Namespace == ""
		}
		if slices.ContainsFunc(reported[t.workload.Name], same) {
			continue
		}
		known := index[t.workload.Name]
		if at := slices.IndexFunc(known, func(i int) bool { return same(findings[i].Objects[0]) }); at >= 0 {
			f := &findings[known[at]]
			if t.severity != detector.Info || f.Severity == detector.Info {
				f.Details, f.Evidence = append(f.Details, "It also "+t.what+"."), append(f.Evidence, t.quotes...)
			}
			if f.Severity == detector.Info && t.severity != detector.Info {
				f.Severity, f.Message = t.severity, fmt.Sprintf("%s %s.", t.workload, t.what)
			}
			continue
		}
		index[t.workload.Name] = append(known, len(findings))
		findings = append(findings, detector.Finding{
			Severity: t.severity, Message: fmt.Sprintf("%s %s.", t.workload, t.what), Objects: []evidence.Ref{t.workload}, Evidence: t.quotes,
		})
	}
	for i := range findings {
		if f := &findings[i]; f.Severity == detector.Info {
			f.Message = strings.TrimSuffix(f.Message, ".") + ", but that has stopped."
		} else {
			f.PossibleCauses = possibleCauses(f.Objects[0])
		}
	}
	return findings
}

func possibleCauses(workload evidence.Ref) []detector.PossibleCause {
	watch := detector.PossibleCause{
		Summary: "A controller writes a value that differs each time, or two controllers disagree. A watch names the writers and the field.",
		Command: "k3repro diagnose --watch 10m",
	}
	if !strings.HasPrefix(workload.Name, "fleet-agent") {
		return []detector.PossibleCause{watch}
	}
	return []detector.PossibleCause{
		{
			Summary: "Rancher 2.12 copies control-plane taints into the Fleet Cluster's agentTolerations in changing order. Two taints are enough.",
			Command: "kubectl get clusters.fleet.cattle.io -A --watch -o custom-columns='NAME:.metadata.name,KEYS:.spec.agentTolerations[*].key'",
		},
		watch,
	}
}

// period is the median time between turns.
func period(times []time.Time) time.Duration {
	var gaps []time.Duration
	for i := 1; i < len(times); i++ {
		gaps = append(gaps, times[i].Sub(times[i-1]))
	}
	if len(gaps) == 0 {
		return 0
	}
	slices.Sort(gaps)
	return gaps[len(gaps)/2]
}

func every(period time.Duration) string {
	if period <= 0 {
		return ""
	}
	return ", about every " + say.Duration(max(period, time.Second))
}
