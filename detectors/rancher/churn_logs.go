package rancher

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// redeployments are controllers' messages that they have replaced something. Their loops are merged by workload.
var redeployments = []struct {
	// workload is empty when the message names it, in the field "subject".
	workload string
	rule.Rule
}{
	{"fleet-agent", repeated(fewestRecreations, "was deleted by Fleet for the cluster {{.subject}}", evidence.Sign{
		ID: "fleet-agent-deleted", Phrases: []string{"Deleted old agent for cluster"}, Details: rule.Details(`for cluster \((?P<subject>[^)\s]+)\)`),
	})},
	{"fleet-agent", repeated(fewestRecreations, "was deployed by Fleet for the cluster {{.subject}}", evidence.Sign{
		ID: "fleet-agent-deployed", Phrases: []string{"Deployed new agent"}, Details: rule.Details(`import for '(?P<subject>[^'\s]+)'`),
	})},
	{"cattle-cluster-agent", repeated(fewestFlips, "was redeployed by Rancher for the cluster {{.subject}}", evidence.Sign{
		ID: "rancher-agent-redeployed", Phrases: []string{"Redeploy Rancher Agents is needed for"},
		Details: rule.Details(`is needed for (?P<subject>[\w.-]*\w)`),
	})},
	// A dry run logs Helm's other steps too, but not this one.
	{"", repeated(fewestFlips, "was upgraded", evidence.Sign{
		ID: "helm-upgraded", Phrases: []string{"creating upgraded release for"},
		Details: rule.Details(`upgraded release for (?P<subject>[\w.-]*\w)`),
	})},
}

// repeated is a rule for a message that came at least fewest times, at a loop's pace.
func repeated(fewest int, says string, sign evidence.Sign) rule.Rule {
	return rule.Rule{
		Signs: []evidence.Sign{sign}, Require: []string{"subject"}, Says: says + " {{count}}",
		When: func(_ *rule.Facts, msg detector.Message) bool {
			separate := len(separateTimes(msg)) >= min(fewest, len(msg.Recent))
			return msg.Count >= fewest && separate && paceOf(msg) <= longestPeriod
		},
		Now: func(f *rule.Facts, msg detector.Message) rule.State {
			return rule.HoldsIf(paceOf(msg) == 0 || timelineOf(f).Silence(msg) <= max(quietPeriods*paceOf(msg), young))
		},
	}
}

var timelineOf = rule.Once(func(f *rule.Facts) message.Timeline { return f.Timeline() })

func separateTimes(msg detector.Message) []time.Time {
	return slices.CompactFunc(slices.Clone(msg.Recent), func(a, b time.Time) bool { return b.Sub(a).Abs() < oneTurn })
}

// paceOf counts only the last turns: a long log also holds every ordinary upgrade.
func paceOf(msg detector.Message) time.Duration {
	turns := separateTimes(msg)
	return period(turns[max(0, len(turns)-fewestFlips):])
}

func churnSigns() []evidence.Sign {
	all := []evidence.Sign{registered, podBorn, podEnding}
	for _, r := range redeployments {
		all = append(all, r.Signs...)
	}
	return all
}

// registered is logged once for each new agent. Newer versions of Fleet name only the cluster's namespace.
var registered = evidence.Sign{
	ID:      "fleet-agent-registered",
	Phrases: []string{"Cluster registration request '"},
	Details: []*regexp.Regexp{
		regexp.MustCompile(`request '(?P<namespace>[\w-]+)/(?P<request>[\w-]+)'`),
		regexp.MustCompile(`cluster '(?P<cluster>[\w/.-]+)'`),
	},
}

func inRegistrations(f *rule.Facts) []trace {
	byCluster := map[string][]detector.Message{}
	for _, msg := range message.With("request", f.Find(registered)) {
		if name := msg.Fields["cluster"]; name != "" {
			byCluster[name] = append(byCluster[name], msg)
		} else if msg.Fields["namespace"] == "fleet-local" {
			byCluster["fleet-local/local"] = append(byCluster["fleet-local/local"], msg)
		}
	}
	var traces []trace
	timeline := f.Timeline()
	for _, name := range slices.Sorted(maps.Keys(byCluster)) {
		messages := byCluster[name]
		slices.SortStableFunc(messages, func(a, b detector.Message) int { return a.First.Compare(b.First) })
		var times []time.Time
		for _, msg := range messages[max(0, len(messages)-fewestFlips):] {
			times = append(times, msg.First)
		}
		requests := len(message.Values("request", messages))
		if requests >= fewestRecreations && period(times) <= longestPeriod && !timeline.Quiet(messages[len(messages)-1]) {
			traces = append(traces, trace{
				workload: evidence.Ref{Kind: "Deployment", Name: "fleet-agent"}, severity: detector.Warning, quotes: message.Quotes(messages),
				what: fmt.Sprintf("registered the cluster %s afresh %d times%s", name, requests, every(period(times))),
			})
		}
	}
	return traces
}

func inLogs(f *rule.Facts) []trace {
	var traces []trace
	for _, r := range redeployments {
		current, past := r.Messages(f)
		for i, msg := range slices.Concat(current, past) {
			t := trace{
				workload: evidence.Ref{Kind: "Deployment", Name: r.workload}, severity: detector.Warning, quotes: []evidence.Quote{msg.Quote},
				what: r.Match(f, msg).Say(r.Says) + every(paceOf(msg)),
			}
			if r.workload == "" {
				t.workload = evidence.Ref{Kind: "HelmRelease", Name: msg.Fields["subject"]}
			}
			if i >= len(current) {
				t.severity = detector.Info
			}
			traces = append(traces, t)
		}
	}
	return traces
}
