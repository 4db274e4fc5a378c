package rancher

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// young is the age up to which an object is taken to be a loop's.
const young = 15 * time.Minute

// inTables reads the output of kubectl get --watch, in which a recreated workload's age starts again.
func inTables(f *rule.Facts) []trace {
	type row struct {
		object evidence.Ref
		input  string
	}
	var rows []row
	ages, resets := map[row]time.Duration{}, map[row][]evidence.Quote{}
	for i := range f.Workloads {
		w := &f.Workloads[i]
		if w.Age == nil || w.Object.Kind == "ReplicaSet" {
			continue
		}
		r := row{w.Object, w.Source.Name}
		previous, seen := ages[r]
		if !seen {
			rows = append(rows, r)
		}
		if seen && *w.Age < previous-oneTurn && *w.Age < young {
			resets[r] = append(resets[r], say.Quote(w.Source, "the age of %s falls from %s to %s", w.Object.Name, previous, *w.Age))
		}
		ages[r] = *w.Age
	}
	var traces []trace
	for _, r := range rows {
		// The table shows only the replacements after the first, so two make three lives.
		if n := len(resets[r]); n >= fewestRecreations-1 {
			t := trace{
				workload: r.object, severity: detector.Warning, quotes: message.Few(resets[r]),
				what: fmt.Sprintf("was deleted and recreated %d times while it was watched", n),
			}
			if n >= fewestRecreations {
				t.severity = detector.Error
			}
			traces = append(traces, t)
		}
	}
	return traces
}

func ageOf(ev *evidence.Evidence, w *evidence.Workload) (time.Duration, bool) {
	if w.Age != nil {
		return *w.Age, true
	}
	return ev.CollectedAt.Sub(w.Created), facts.Live(ev) && !w.Created.IsZero()
}

// manyRevisions is more than people roll out at a loop's pace.
const manyRevisions = 20

// inRevisions reads the rollouts that Deployments and ReplicaSets have counted.
func inRevisions(f *rule.Facts) []trace {
	var traces []trace
	var owners []evidence.Ref
	fresh := map[evidence.Ref]map[string]evidence.Quote{}
	for i := range f.Workloads {
		w := &f.Workloads[i]
		age, aged := ageOf(f.Evidence, w)
		rolledOutOften := aged && w.Revision >= manyRevisions && age/time.Duration(w.Revision) < young
		if w.Object.Kind == "Deployment" && rolledOutOften && !facts.Complete(f.Evidence, evidence.EventList) {
			traces = append(traces, trace{
				workload: w.Object, severity: detector.Warning, what: fmt.Sprintf("has been rolled out %d times in %s", w.Revision, say.Duration(age)),
				quotes: []evidence.Quote{say.Quote(w.Source, "%s is at revision %d", w.Object.Name, w.Revision)},
			})
		}
		// Where there are events, they tell more, and also whether the loop has ended.
		if w.Object.Kind != "ReplicaSet" || facts.Complete(f.Evidence, evidence.EventList) {
			continue
		}
		owner := evidence.Ref{Kind: "Deployment", Namespace: w.Object.Namespace, Name: w.Object.Name[:max(0, strings.LastIndex(w.Object.Name, "-"))]}
		if past := w.PastRevisions; w.Desired > 0 && keepsReturning(w) {
			traces = append(traces, trace{
				workload: owner, severity: detector.Warning, what: "has gone back and forth between its ReplicaSets",
				quotes: []evidence.Quote{say.Quote(w.Source, "%s was current at revisions %s", w.Object.Name, say.List(past))},
			})
		}
		if aged && age < 2*young {
			if fresh[owner] == nil {
				fresh[owner], owners = map[string]evidence.Quote{}, append(owners, owner)
			}
			fresh[owner][w.Object.Name] = say.Quote(w.Source, "%s is %s old", w.Object.Name, age)
		}
	}
	for _, owner := range owners {
		if sets := fresh[owner]; len(sets) >= fewestRewrites {
			traces = append(traces, trace{
				workload: owner, severity: detector.Warning, quotes: sortedQuotes(sets),
				what: fmt.Sprintf("has %d ReplicaSets that are under %s old", len(sets), say.Duration(2*young)),
			})
		}
	}
	return traces
}

// keepsReturning holds for a ReplicaSet that was current several times, with only a few others in between.
func keepsReturning(w *evidence.Workload) bool {
	const mostTemplates = 3
	past := w.PastRevisions
	return len(past) >= fewestFlips && w.Revision-past[len(past)-fewestFlips] <= mostTemplates*fewestFlips
}

func sortedQuotes(byName map[string]evidence.Quote) []evidence.Quote {
	var quotes []evidence.Quote
	for _, quote := range byName {
		quotes = append(quotes, quote)
	}
	slices.SortFunc(quotes, func(a, b evidence.Quote) int { return strings.Compare(a.Text, b.Text) })
	return message.Few(quotes)
}

var deploymentPod = regexp.MustCompile(`^(.+)-([a-z0-9]{8,10})-[a-z0-9]{5}$`)

func deploymentOf(pod string) (name, hash string, found bool) {
	match := deploymentPod.FindStringSubmatch(pod)
	// Where a Deployment's pods have a hash, a CronJob's have a time and a DaemonSet's a word.
	const digits = "0123456789"
	if match == nil || strings.Trim(match[2], digits) == "" || !strings.ContainsAny(match[2], digits) {
		return "", "", false
	}
	return match[1], match[2], true
}

// usualReplicas are those of the agents, for which a count of pods tells of a loop even where no Deployment was seen.
var usualReplicas = map[string]int{"fleet-agent": 1, "cattle-cluster-agent": 2}

var statedReplicas = rule.Once(func(f *rule.Facts) map[string]int {
	replicas := map[string]int{}
	for i := range f.Workloads {
		w := &f.Workloads[i]
		name := w.Object.Name
		if w.Object.Kind == "ReplicaSet" {
			name = name[:max(0, strings.LastIndex(name, "-"))]
		}
		replicas[name] = max(replicas[name], w.Desired)
	}
	return replicas
})

func agentReplicas(f *rule.Facts, name string) (replicas int, isAgent bool) {
	usual, isAgent := usualReplicas[name]
	return max(usual, statedReplicas(f)[name]), isAgent
}

// inPods reads tables of pods, in which a loop shows as new names. A crash loop keeps its name.
func inPods(f *rule.Facts) []trace {
	var deployments []evidence.Ref
	pods, hashes := map[evidence.Ref]map[string]evidence.Quote{}, map[evidence.Ref]map[string]bool{}
	// A list is sorted, and a watched rollout shows its old pods first. Only a loop goes back and forth.
	lastHash, switches := map[evidence.Ref]string{}, map[evidence.Ref]int{}
	births, watched := firstRows(f.Evidence, podBorn), map[string]bool{}
	for pod := range births {
		name, _, _ := deploymentOf(pod)
		watched[name] = true
	}
	for i := range f.Pods {
		pod := &f.Pods[i]
		failed := pod.Restarts > 0 || !slices.Contains([]string{"Running", "Terminating", "Pending", "ContainerCreating"}, pod.Status)
		if !pod.Created.IsZero() || pod.Age >= young || failed {
			continue
		}
		name, hash, found := deploymentOf(pod.Name)
		if !found {
			continue
		}
		deployment := evidence.Ref{Kind: "Deployment", Namespace: pod.Namespace, Name: name}
		if pods[deployment] == nil {
			pods[deployment], hashes[deployment], deployments = map[string]evidence.Quote{}, map[string]bool{}, append(deployments, deployment)
		}
		// An excerpt of a watch may first show an old pod as it is deleted.
		_, born := births[pod.Name]
		if _, seen := pods[deployment][pod.Name]; !seen && (born || !watched[name]) {
			if last := lastHash[deployment]; last != "" && last != hash {
				switches[deployment]++
			}
			lastHash[deployment] = hash
		}
		pods[deployment][pod.Name], hashes[deployment][hash] = say.Quote(pod.Source, "%s is %s", pod.Name, pod.Status), true
	}
	var traces []trace
	for _, d := range deployments {
		replicas, isAgent := agentReplicas(f, d.Name)
		tooMany := isAgent && len(pods[d]) > fewestRecreations*replicas
		if len(hashes[d]) >= fewestFlips || switches[d] >= fewestFlips || tooMany {
			traces = append(traces, trace{
				workload: d, severity: detector.Warning, quotes: sortedQuotes(pods[d]),
				what: fmt.Sprintf("has had %d new pods within %s, none of which crashed", len(pods[d]), say.Duration(young)),
			})
		}
	}
	return traces
}
