package agentchurn

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// redeployment is a controller's message that it has replaced something.
type redeployment struct {
	sign evidence.Sign
	// workload is empty when the message names it, in the field "subject".
	workload string
	// what precedes the subject.
	what   string
	fewest int
}

var redeployments = []redeployment{
	{
		evidence.Sign{
			ID: "fleet-agent-deleted", Phrases: []string{"Deleted old agent for cluster"},
			Details: []*regexp.Regexp{regexp.MustCompile(`for cluster \((?P<subject>[^)\s]+)\)`)},
		}, "fleet-agent", "was deleted by Fleet for the cluster", fewestRecreations,
	},
	{
		evidence.Sign{
			ID: "fleet-agent-deployed", Phrases: []string{"Deployed new agent"},
			Details: []*regexp.Regexp{regexp.MustCompile(`import for '(?P<subject>[^'\s]+)'`)},
		}, "fleet-agent", "was deployed by Fleet for the cluster", fewestRecreations,
	},
	{
		evidence.Sign{
			ID: "rancher-agent-redeployed", Phrases: []string{"Redeploy Rancher Agents is needed for"},
			Details: []*regexp.Regexp{regexp.MustCompile(`is needed for (?P<subject>[\w.-]*\w)`)},
		}, "cattle-cluster-agent", "was redeployed by Rancher for the cluster", fewestFlips,
	},
	{
		// A dry run logs Helm's other steps too, but not this one.
		evidence.Sign{
			ID: "helm-upgraded", Phrases: []string{"creating upgraded release for"},
			Details: []*regexp.Regexp{regexp.MustCompile(`upgraded release for (?P<subject>[\w.-]*\w)`)},
		}, "", "was upgraded", fewestFlips,
	},
}

func signs() []evidence.Sign {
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
	Details: []*regexp.Regexp{
		regexp.MustCompile(`request '(?P<namespace>[\w-]+)/(?P<request>[\w-]+)'`),
		regexp.MustCompile(`cluster '(?P<cluster>[\w/.-]+)'`),
	},
}

func inRegistrations(ev *evidence.Evidence) []trace {
	byCluster := map[string][]clue.Clue{}
	for _, c := range clue.With("request", clue.Find(ev, registered)) {
		if name := c.Fields["cluster"]; name != "" {
			byCluster[name] = append(byCluster[name], c)
		} else if c.Fields["namespace"] == "fleet-local" {
			byCluster["fleet-local/local"] = append(byCluster["fleet-local/local"], c)
		}
	}
	var traces []trace
	timeline := clue.NewTimeline(ev, nil)
	for _, name := range slices.Sorted(maps.Keys(byCluster)) {
		clues := byCluster[name]
		slices.SortStableFunc(clues, func(a, b clue.Clue) int { return a.First.Compare(b.First) })
		var times []time.Time
		for _, c := range clues[max(0, len(clues)-fewestFlips):] {
			times = append(times, c.First)
		}
		if requests := len(clue.Values("request", clues)); requests >= fewestRecreations && period(times) <= longestPeriod && !timeline.Quiet(clues[len(clues)-1]) {
			traces = append(traces, trace{
				workload: evidence.Ref{Kind: "Deployment", Name: "fleet-agent"}, severity: detector.Warning, quotes: clue.Quotes(clues),
				what: fmt.Sprintf("registered the cluster %s afresh %d times%s", name, requests, every(period(times))),
			})
		}
	}
	return traces
}

func inLogs(ev *evidence.Evidence) []trace {
	inputs := map[string]evidence.Input{}
	for _, input := range ev.Inputs {
		inputs[input.Name] = input
	}
	var traces []trace
	for _, r := range redeployments {
		for _, c := range clue.With("subject", clue.Find(ev, r.sign)) {
			turns := slices.CompactFunc(slices.Clone(c.Recent), func(a, b time.Time) bool { return b.Sub(a).Abs() < oneTurn })
			if c.Count < r.fewest || len(c.Recent) > 0 && len(turns) < min(r.fewest, len(c.Recent)) {
				continue
			}
			// Only the last turns count: a long log also holds every ordinary upgrade.
			turns = turns[max(0, len(turns)-r.fewest):]
			interval := period(turns)
			if interval > longestPeriod {
				continue
			}
			subject := c.Fields["subject"]
			t := trace{
				workload: evidence.Ref{Kind: "Deployment", Name: r.workload}, severity: detector.Warning, quotes: []evidence.Quote{c.Quote},
				what: fmt.Sprintf("%s %s %d times%s", r.what, subject, c.Count, every(interval)),
			}
			if r.workload == "" {
				t.workload, t.what = evidence.Ref{Kind: "HelmRelease", Name: subject}, fmt.Sprintf("%s %d times%s", r.what, c.Count, every(interval))
			}
			end := inputs[c.Quote.Source.Name].Last
			if facts.Live(ev) && c.Writer.Name != "" {
				end = ev.CollectedAt
			}
			if interval > 0 && end.Sub(c.Last) > max(quietPeriods*interval, young) {
				t.severity = detector.Info
			}
			traces = append(traces, t)
		}
	}
	return traces
}
