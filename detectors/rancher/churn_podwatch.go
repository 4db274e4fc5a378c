package rancher

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// A Pod holds only its last state, so these tell where in a watch its life began and ended.
var (
	podBorn = evidence.Sign{
		ID:      "watched-pod-born",
		Phrases: []string{" Pending 0 0s", " ContainerCreating 0 0s"},
		Details: []*regexp.Regexp{watchedPod},
	}
	podEnding  = evidence.Sign{ID: "watched-pod-ending", Phrases: []string{" Terminating 0 "}, Details: []*regexp.Regexp{watchedPod}}
	watchedPod = regexp.MustCompile(`(?P<pod>[a-z\d][a-z\d.-]*) \d+/\d+ [A-Z]`)
)

// firstRows gives each pod's first row that shows the sign.
func firstRows(ev *evidence.Evidence, sign evidence.Sign) map[string]evidence.Source {
	rows := map[string]evidence.Source{}
	for i := range ev.Sightings {
		if s := &ev.Sightings[i]; s.Sign == sign.ID && s.Fields["pod"] != "" {
			rows[s.Fields["pod"]] = evidence.Source{Name: s.Quote.Source.Name, Line: s.FirstLine}
		}
	}
	return rows
}

// inPodWatch finds a Deployment's pods of which each was made after the one before was deleted.
// A rollout of any size and its rollback make two such generations.
func inPodWatch(f *rule.Facts) []trace {
	births, ends := firstRows(f.Evidence, podBorn), firstRows(f.Evidence, podEnding)
	pods := slices.SortedFunc(maps.Keys(births), func(a, b string) int { return cmp.Or(births[a].Line-births[b].Line, cmp.Compare(a, b)) })
	generations := map[string][]string{}
	for _, pod := range pods {
		name, _, found := deploymentOf(pod)
		if !found {
			continue
		}
		if earlier := generations[name]; len(earlier) > 0 {
			if end := ends[earlier[len(earlier)-1]]; end.Name != births[pod].Name || end.Line > births[pod].Line {
				continue
			}
		}
		generations[name] = append(generations[name], pod)
	}
	var traces []trace
	for _, name := range slices.Sorted(maps.Keys(generations)) {
		if count := len(generations[name]); count >= fewestRecreations {
			var quotes []evidence.Quote
			for _, pod := range generations[name] {
				quotes = append(quotes, say.Quote(births[pod], "%s is made", pod))
			}
			traces = append(traces, trace{
				workload: evidence.Ref{Kind: "Deployment", Name: name}, severity: detector.Warning, quotes: message.Few(quotes),
				what: fmt.Sprintf("had %d new pods, one after another, while it was watched", count),
			})
		}
	}
	return traces
}

var statefulPod = regexp.MustCompile(`^(.+)-\d{1,3}$`)

// inReusedNames finds a StatefulSet's pod that is listed several times, which readers do only where its age started again.
func inReusedNames(f *rule.Facts) []trace {
	var reused []evidence.Ref
	known, successors := map[evidence.Ref]bool{}, map[evidence.Ref][]evidence.Quote{}
	for i := range f.Pods {
		pod := &f.Pods[i]
		if pod.UID != "" || !pod.Created.IsZero() {
			continue
		}
		ref := pod.Ref()
		if known[ref] && pod.Age < young {
			if successors[ref] = append(successors[ref], say.Quote(pod.Source, "%s is a new pod again", pod.Name)); len(successors[ref]) == 1 {
				reused = append(reused, ref)
			}
		}
		known[ref] = true
	}
	var traces []trace
	for _, pod := range reused {
		// As with workloads, two replacements make three lives.
		if set, count := statefulPod.FindStringSubmatch(pod.Name), len(successors[pod]); set != nil && count >= fewestRecreations-1 {
			traces = append(traces, trace{
				workload: evidence.Ref{Kind: "StatefulSet", Namespace: pod.Namespace, Name: set[1]}, severity: detector.Warning,
				quotes: message.Few(successors[pod]), what: fmt.Sprintf("had its pod %s replaced %d times while it was watched", pod.Name, count),
			})
		}
	}
	return traces
}
