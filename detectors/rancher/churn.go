package rancher

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const (
	// Two restarts at import are normal, and so are a rollout and its rollback.
	fewestRecreations = 3
	fewestFlips       = 4
	fewestRewrites    = 5
	// A loop is over once it has missed this many turns.
	quietPeriods = 3
	// Changes that are further apart than this are assumed to be made by people.
	longestPeriod = 30 * time.Minute
	// conclusiveWatch holds three turns of the three-minute loop that Fleet is known for.
	conclusiveWatch = 9 * time.Minute
)

var agentChurn = rule.Detector{
	ID:        "agent-churn",
	Summary:   "A workload, such as Fleet's agent, is rewritten or recreated in a loop.",
	Scenarios: []string{"agent-churn"},
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"rewritten", replaced, podsReplaced}, Signs: churnSigns(), Find: findChurn,
		From: need.Any(need.Fact("a watch (--watch 10m)", watchedLongEnough), need.Events, need.FleetLog),
	}},
	Undecided: func(f *rule.Facts) error {
		if f.Watch == nil || watchedLongEnough(f.Evidence) {
			return nil
		}
		return fmt.Errorf("a watch of %s saw no loop, but is too short to tell: one turn can take 3 minutes, so use --watch 10m",
			say.Duration(f.Watch.End.Sub(f.Watch.Start)))
	},
}

// The reasons of a loop that nothing watched.
const (
	replaced     detector.Reason = "replaced"
	podsReplaced detector.Reason = "pods-replaced"
)

func watchedLongEnough(ev *evidence.Evidence) bool {
	return ev.Watch != nil && ev.Watch.End.Sub(ev.Watch.Start) >= conclusiveWatch
}

// findChurn returns a finding for each workload that loops.
func findChurn(f *rule.Facts) []detector.Finding {
	watched := findInWatch(f.Watch)
	if watchedLongEnough(f.Evidence) {
		return watched
	}
	var traced []detector.Finding
	for _, read := range traceReaders {
		for _, t := range read(f) {
			if !slices.ContainsFunc(watched, t.isOf) {
				traced = t.addTo(traced)
			}
		}
	}
	for i := range traced {
		if found := &traced[i]; found.Severity == detector.Info {
			found.Message = strings.TrimSuffix(found.Message, ".") + ", but that has stopped."
		} else {
			found.PossibleCauses = possibleCauses(found.Reason, found.Objects[0])
		}
	}
	return append(watched, traced...)
}

// traceReaders each read one kind of evidence. The first to report a workload gives its finding's message.
var traceReaders = []func(*rule.Facts) []trace{
	inEvents, inPodEvents, inTables, inLogs, inRegistrations, inRevisions, inPods, inPodWatch, inReusedNames, inOneReplicaSet,
}

// trace is indirect evidence of a loop, for when there is no watch.
type trace struct {
	workload evidence.Ref
	// what follows the workload's name in a sentence.
	what     string
	reason   detector.Reason
	severity detector.Severity
	quotes   []evidence.Quote
}

func newTrace(workload evidence.Ref, quotes []evidence.Quote, what string, args ...any) trace {
	return trace{workload, fmt.Sprintf(what, args...), replaced, detector.Warning, quotes}
}

func deployment(namespace, name string) evidence.Ref {
	return evidence.Ref{Kind: "Deployment", Namespace: namespace, Name: name}
}

// orStopped makes the trace an Info if the loop has stopped. It allows a second, since that is how finely events are timed.
func (t trace) orStopped(now, lastTurn time.Time, interval time.Duration) trace {
	if !now.IsZero() && lastTurn.After(time.Time{}) && now.Sub(lastTurn) > quietPeriods*interval+time.Second {
		t.severity = detector.Info
	}
	return t
}

func (t trace) isOf(found detector.Finding) bool {
	a, b := t.workload, found.Objects[0]
	return a.Name == b.Name && (a.Namespace == b.Namespace || a.Namespace == "" || b.Namespace == "")
}

// addTo adds the trace to its workload's finding, or makes one.
func (t trace) addTo(findings []detector.Finding) []detector.Finding {
	says, at := fmt.Sprintf("%s %s.", t.workload, t.what), slices.IndexFunc(findings, t.isOf)
	if at < 0 {
		return append(findings, detector.Finding{
			Reason: t.reason, Severity: t.severity, Message: says, Objects: []evidence.Ref{t.workload}, Evidence: t.quotes,
		})
	}
	found := &findings[at]
	if t.severity != detector.Info || found.Severity == detector.Info {
		found.Details, found.Evidence = append(found.Details, "It also "+t.what+"."), append(found.Evidence, t.quotes...)
	}
	if found.Severity == detector.Info && t.severity != detector.Info {
		found.Severity, found.Message = t.severity, says
	}
	return findings
}

const watchCommand = "k3repro diagnose --watch 10m"

func possibleCauses(reason detector.Reason, workload evidence.Ref) []detector.PossibleCause {
	if reason == podsReplaced {
		return []detector.PossibleCause{
			{
				Summary: "A controller or a script deletes the pods, or the whole Deployment, again and again. A watch names the writers.",
				Command: watchCommand,
			},
			{
				Summary: "The kubelet refuses or evicts each pod, as for a NoExecute taint or a full disk. The pods' events say why.",
				Command: "kubectl get events -A --field-selector involvedObject.kind=Pod --sort-by=.lastTimestamp",
			},
		}
	}
	watch := detector.PossibleCause{
		Summary: "A controller writes a value that differs each time, or two controllers disagree. " +
			"A watch names the writers and the field.",
		Command: watchCommand,
	}
	if !strings.HasPrefix(workload.Name, "fleet-agent") {
		return []detector.PossibleCause{watch}
	}
	return []detector.PossibleCause{
		{
			Summary: "Rancher 2.12 copies control-plane taints into the Fleet Cluster's agentTolerations in changing order. " +
				"Two taints are enough.",
			Command: "kubectl get clusters.fleet.cattle.io -A --watch -o " +
				"custom-columns='NAME:.metadata.name,KEYS:.spec.agentTolerations[*].key'",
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

// separateTurns keeps the first time of each turn.
func separateTurns(times []time.Time) []time.Time {
	return slices.CompactFunc(slices.Clone(times), func(a, b time.Time) bool { return b.Sub(a).Abs() < oneTurn })
}

func every(period time.Duration) string {
	if period <= 0 {
		return ""
	}
	return ", about every " + say.Duration(max(period, time.Second))
}

// redeployments are the messages with which controllers report that they have replaced a workload.
var redeployments = []struct {
	// workload is empty when the message names it, in the field "subject".
	workload string
	fewest   int
	// what follows the workload's name in a sentence. The subject follows it, unless that is the workload.
	what string
	sign evidence.Sign
}{
	{"fleet-agent", fewestRecreations, "was deleted by Fleet for the cluster", evidence.Sign{
		ID: "fleet-agent-deleted", Phrases: []string{"Deleted old agent for cluster"},
		Details: rule.Details(`for cluster \((?P<subject>[^)\s]+)\)`),
	}},
	{"fleet-agent", fewestRecreations, "was deployed by Fleet for the cluster", evidence.Sign{
		ID: "fleet-agent-deployed", Phrases: []string{"Deployed new agent"}, Details: rule.Details(`import for '(?P<subject>[^'\s]+)'`),
	}},
	{"cattle-cluster-agent", fewestFlips, "was redeployed by Rancher for the cluster", evidence.Sign{
		ID: "rancher-agent-redeployed", Phrases: []string{"Redeploy Rancher Agents is needed for"},
		Details: rule.Details(`is needed for (?P<subject>[\w.-]*\w)`),
	}},
	// A dry run logs Helm's other steps too, but not this one.
	{"", fewestFlips, "was upgraded", evidence.Sign{
		ID: "helm-upgraded", Phrases: []string{"creating upgraded release for"},
		Details: rule.Details(`upgraded release for (?P<subject>[\w.-]*\w)`),
	}},
}

// paceOf counts only the last turns: a long log also holds every ordinary upgrade.
func paceOf(msg message.Message) time.Duration {
	turns := separateTurns(msg.Recent)
	return period(turns[max(0, len(turns)-fewestFlips):])
}

func churnSigns() []evidence.Sign {
	all := []evidence.Sign{registered, podBorn, podEnding}
	for _, r := range redeployments {
		all = append(all, r.sign)
	}
	return all
}

// registered is logged once for each new agent. Newer versions of Fleet name only the cluster's namespace.
var registered = evidence.Sign{
	ID:      "fleet-agent-registered",
	Phrases: []string{"Cluster registration request '"},
	Details: rule.Details(
		`request '(?P<namespace>[\w-]+)/(?P<request>[\w-]+)'`,
		`cluster '(?P<cluster>[\w/.-]+)'`,
	),
}

func inRegistrations(f *rule.Facts) (traces []trace) {
	byCluster := map[string]message.List{}
	for _, msg := range f.Find(registered).With("request") {
		if name := msg.Fields["cluster"]; name != "" {
			byCluster[name] = append(byCluster[name], msg)
		} else if msg.Fields["namespace"] == "fleet-local" {
			byCluster["fleet-local/local"] = append(byCluster["fleet-local/local"], msg)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byCluster)) {
		messages := byCluster[name]
		slices.SortStableFunc(messages, func(a, b message.Message) int { return a.First.Compare(b.First) })
		pace := period(lists.Map(messages[max(0, len(messages)-fewestFlips):], func(msg message.Message) time.Time { return msg.First }))
		requests := len(messages.Values("request"))
		if requests >= fewestRecreations && pace <= longestPeriod && !f.Timeline().Quiet(messages[len(messages)-1]) {
			traces = append(traces, newTrace(deployment("", "fleet-agent"), messages.Quotes(),
				"registered the cluster %s %d times%s", name, requests, every(pace)))
		}
	}
	return traces
}

func inLogs(f *rule.Facts) (traces []trace) {
	for _, r := range redeployments {
		inLoop := f.Find(r.sign).With("subject").Where(func(msg message.Message) bool {
			separate := len(separateTurns(msg.Recent)) >= min(r.fewest, len(msg.Recent))
			return msg.Count >= r.fewest && separate && paceOf(msg) <= longestPeriod
		})
		hasStopped := func(msg message.Message) bool {
			return paceOf(msg) != 0 && f.Timeline().Silence(msg) > max(quietPeriods*paceOf(msg), young)
		}
		past, current := inLoop.Split(hasStopped)
		for _, msg := range slices.Concat(current, past) {
			workload, what := evidence.Ref{Kind: "HelmRelease", Name: msg.Fields["subject"]}, r.what
			if r.workload != "" {
				workload, what = deployment("", r.workload), what+" "+msg.Fields["subject"]
			}
			t := newTrace(workload, []evidence.Quote{msg.Quote}, "%s %d times%s", what, msg.Count, every(paceOf(msg)))
			if hasStopped(msg) {
				t.severity = detector.Info
			}
			traces = append(traces, t)
		}
	}
	return traces
}
