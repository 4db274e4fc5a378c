package rancher

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// young is the greatest age at which an object is assumed to come from a loop.
const young = 15 * time.Minute

// inTables reads the output of kubectl get --watch, in which a recreated workload's age starts again.
func inTables(f *rule.Facts) (traces []trace) {
	rows := lists.Filter(f.Workloads, func(w evidence.Workload) bool { return w.Age != nil && w.Object.Kind != "ReplicaSet" })
	for _, watch := range lists.GroupBy(rows, func(w evidence.Workload) string { return w.Object.String() + " " + w.Source.Name }) {
		var resets []evidence.Quote
		for i, w := range watch[1:] {
			if previous := *watch[i].Age; *w.Age < previous-oneTurn && *w.Age < young {
				resets = append(resets, say.Quote(w.Source, "the age of %s falls from %s to %s", w.Object.Name, previous, *w.Age))
			}
		}
		// Two resets of the age mean three generations.
		if len(resets) >= fewestRecreations-1 {
			t := newTrace(watch[0].Object, resets, "was deleted and recreated %d times while it was watched", len(resets))
			if len(resets) >= fewestRecreations {
				t.severity = detector.Error
			}
			traces = append(traces, t)
		}
	}
	return traces
}

func ageOf(f *rule.Facts, w evidence.Workload) (time.Duration, bool) {
	if w.Age != nil {
		return *w.Age, true
	}
	return f.CollectedAt.Sub(w.Created), f.Live() && !w.Created.IsZero()
}

// ownerOf returns a ReplicaSet's Deployment, or else the workload itself.
func ownerOf(w evidence.Workload) evidence.Ref {
	if w.Object.Kind != "ReplicaSet" {
		return w.Object
	}
	return deployment(w.Object.Namespace, w.Object.Name[:max(0, strings.LastIndex(w.Object.Name, "-"))])
}

// manyRevisions is more than people roll out at a loop's pace.
const manyRevisions = 20

// inRevisions reads the rollouts that Deployments and ReplicaSets have counted.
func inRevisions(f *rule.Facts) (traces []trace) {
	// Events give more detail, and also show whether the loop has ended.
	if f.HasAll(evidence.EventList) {
		return nil
	}
	var fresh []evidence.Workload
	for _, w := range f.Workloads {
		age, aged := ageOf(f, w)
		rolledOutOften := aged && w.Revision >= manyRevisions && age/time.Duration(w.Revision) < young
		if w.Object.Kind == "Deployment" && rolledOutOften {
			quote := say.Quote(w.Source, "%s is at revision %d", w.Object.Name, w.Revision)
			traces = append(traces,
				newTrace(w.Object, []evidence.Quote{quote}, "has been rolled out %d times in %s", w.Revision, say.Duration(age)))
		}
		if w.Object.Kind != "ReplicaSet" {
			continue
		}
		if w.Desired > 0 && keepsReturning(w) {
			quote := say.Quote(w.Source, "%s was current at revisions %s", w.Object.Name, say.List(w.PastRevisions))
			traces = append(traces, newTrace(ownerOf(w), []evidence.Quote{quote}, "has gone back and forth between its ReplicaSets"))
		}
		if aged && age < 2*young {
			w.Age = &age
			fresh = append(fresh, w)
		}
	}
	for _, rows := range lists.GroupBy(fresh, ownerOf) {
		sets := map[string]evidence.Quote{}
		for _, w := range rows {
			sets[w.Object.Name] = say.Quote(w.Source, "%s is %s old", w.Object.Name, *w.Age)
		}
		if len(sets) >= fewestRewrites {
			traces = append(traces, newTrace(ownerOf(rows[0]), sortedQuotes(sets),
				"has %d ReplicaSets that are under %s old", len(sets), say.Duration(2*young)))
		}
	}
	return traces
}

// keepsReturning is true for a ReplicaSet that was current several times, with only a few others in between.
func keepsReturning(w evidence.Workload) bool {
	const mostTemplates = 3
	past := w.PastRevisions
	return len(past) >= fewestFlips && w.Revision-past[len(past)-fewestFlips] <= mostTemplates*fewestFlips
}

func sortedQuotes(byName map[string]evidence.Quote) []evidence.Quote {
	return slices.SortedFunc(maps.Values(byName), func(a, b evidence.Quote) int { return strings.Compare(a.Text, b.Text) })
}

var deploymentPod = regexp.MustCompile(`^(.+)-([a-z0-9]{8,10})-[a-z0-9]{5}$`)

// deploymentOf returns empty strings for a pod that is not a Deployment's.
func deploymentOf(pod string) (name, hash string) {
	match := deploymentPod.FindStringSubmatch(pod)
	// Where a Deployment's pods have a hash, a CronJob's have a time and a DaemonSet's a word.
	const digits = "0123456789"
	if match == nil || strings.Trim(match[2], digits) == "" || !strings.ContainsAny(match[2], digits) {
		return "", ""
	}
	return match[1], match[2]
}

// usualReplicas are the agents' default replica counts. With them, a count of pods shows a loop even if no Deployment was seen.
var usualReplicas = map[string]int{"fleet-agent": 1, "cattle-cluster-agent": 2}

var statedReplicas = rule.Once(func(f *rule.Facts) map[string]int {
	replicas := map[string]int{}
	for _, w := range f.Workloads {
		name := ownerOf(w).Name
		replicas[name] = max(replicas[name], w.Desired)
	}
	return replicas
})

func agentReplicas(f *rule.Facts, name string) (replicas int, isAgent bool) {
	usual, isAgent := usualReplicas[name]
	return max(usual, statedReplicas(f)[name]), isAgent
}

// inPods reads tables of pods, in which a loop shows as new names. A crash loop keeps its name.
func inPods(f *rule.Facts) (traces []trace) {
	births, watched := firstRows(f, podBorn), map[string]bool{}
	for pod := range births {
		name, _ := deploymentOf(pod)
		watched[name] = true
	}
	owner := func(pod evidence.Pod) evidence.Ref {
		name, _ := deploymentOf(pod.Name)
		return deployment(pod.Namespace, name)
	}
	fresh := lists.Filter(f.Pods, func(pod evidence.Pod) bool {
		failed := pod.Restarts > 0 || !slices.Contains([]string{"Running", "Terminating", "Pending", "ContainerCreating"}, pod.Status)
		return pod.Created.IsZero() && pod.Age < young && !failed && owner(pod).Name != ""
	})
	for _, rows := range lists.GroupBy(fresh, owner) {
		// A list is sorted, and a watched rollout shows its old pods first. Only a loop goes back and forth.
		var order []string
		pods, hashes := map[string]evidence.Quote{}, map[string]bool{}
		for _, pod := range rows {
			name, hash := deploymentOf(pod.Name)
			// An excerpt of a watch may first show an old pod as it is deleted.
			_, born := births[pod.Name]
			if _, seen := pods[pod.Name]; !seen && (born || !watched[name]) {
				order = append(order, hash)
			}
			pods[pod.Name], hashes[hash] = say.Quote(pod.Source, "%s is %s", pod.Name, pod.Status), true
		}
		replicas, isAgent := agentReplicas(f, owner(rows[0]).Name)
		tooMany := isAgent && len(pods) > fewestRecreations*replicas
		if len(hashes) >= fewestFlips || switches(order) >= fewestFlips || tooMany {
			traces = append(traces, newTrace(owner(rows[0]), sortedQuotes(pods),
				"has had %d new pods within %s, none of which crashed", len(pods), say.Duration(young)))
		}
	}
	return traces
}

// A Pod in the evidence has only its last state, so these signs find where it appears and ends in a watch's output.
var (
	podBorn = evidence.Sign{
		ID:      "watched-pod-born",
		Phrases: []string{" Pending 0 0s", " ContainerCreating 0 0s"},
		Details: watchedPod,
	}
	podEnding  = evidence.Sign{ID: "watched-pod-ending", Phrases: []string{" Terminating 0 "}, Details: watchedPod}
	watchedPod = rule.Details(`(?P<pod>[a-z\d][a-z\d.-]*) \d+/\d+ [A-Z]`)
)

// firstRows returns each pod's first row that shows the sign.
func firstRows(f *rule.Facts, sign evidence.Sign) map[string]evidence.Source {
	rows := map[string]evidence.Source{}
	for _, msg := range f.Find(sign).With("pod") {
		rows[msg.Fields["pod"]] = evidence.Source{Name: msg.Quote.Source.Name, Line: msg.FirstLine}
	}
	return rows
}

// inPodWatch finds a Deployment's pods of which each was made after the one before was deleted.
// A rollout of any size and its rollback make two such generations.
func inPodWatch(f *rule.Facts) (traces []trace) {
	births, ends := firstRows(f, podBorn), firstRows(f, podEnding)
	pods := slices.SortedFunc(maps.Keys(births), func(a, b string) int { return cmp.Or(births[a].Line-births[b].Line, cmp.Compare(a, b)) })
	generations := map[string][]string{}
	for _, pod := range pods {
		name, _ := deploymentOf(pod)
		if name == "" {
			continue
		}
		if earlier := generations[name]; len(earlier) > 0 {
			if end := ends[earlier[len(earlier)-1]]; end.Name != births[pod].Name || end.Line > births[pod].Line {
				continue
			}
		}
		generations[name] = append(generations[name], pod)
	}
	for _, name := range slices.Sorted(maps.Keys(generations)) {
		quotes := lists.Map(generations[name], func(pod string) evidence.Quote { return say.Quote(births[pod], "%s is made", pod) })
		if count := len(quotes); count >= fewestRecreations {
			traces = append(traces, newTrace(deployment("", name), quotes,
				"had %d new pods, one after another, while it was watched", count))
		}
	}
	return traces
}

var statefulPod = regexp.MustCompile(`^(.+)-\d{1,3}$`)

// inReusedNames finds a StatefulSet's pod that is listed several times. Readers list a pod again only when its age restarts from zero.
func inReusedNames(f *rule.Facts) (traces []trace) {
	var successors []*evidence.Pod
	known := map[evidence.Ref]bool{}
	for i := range f.Pods {
		if pod := &f.Pods[i]; pod.UID == "" && pod.Created.IsZero() {
			if known[pod.Ref()] && pod.Age < young {
				successors = append(successors, pod)
			}
			known[pod.Ref()] = true
		}
	}
	for _, pods := range lists.GroupBy(successors, (*evidence.Pod).Ref) {
		name := pods[0].Name
		// Two replacements mean three generations.
		if set := statefulPod.FindStringSubmatch(name); set != nil && len(pods) >= fewestRecreations-1 {
			quotes := lists.Map(pods, func(pod *evidence.Pod) evidence.Quote {
				return say.Quote(pod.Source, "%s is a new pod again", name)
			})
			traces = append(traces, newTrace(evidence.Ref{Kind: "StatefulSet", Namespace: pods[0].Namespace, Name: set[1]}, quotes,
				"had its pod %s replaced %d times while it was watched", name, len(pods)))
		}
	}
	return traces
}
