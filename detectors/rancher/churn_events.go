package rancher

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// scaled matches all three wordings: "to 1", "to 1 from 0" and "from 0 to 1".
var scaled = regexp.MustCompile(`Scaled (up|down) replica set (\S+)-([^\s-]+) (?:from (\d+) )?to (\d+)(?: from (\d+))?`)

// start is a time at which a ReplicaSet was scaled up from 0 replicas.
type start struct {
	time time.Time
	hash string
}

// eventTimes places ages before the zero time, since only their order and distance matter.
func eventTimes(e *evidence.Event) (first, last time.Time) {
	first, last = e.First, e.Last
	if last.IsZero() && e.LastAge != nil {
		last = time.Time{}.Add(-*e.LastAge)
	}
	if e.First.IsZero() {
		first = last
		if e.FirstAge != nil {
			first = time.Time{}.Add(-*e.FirstAge)
		}
	}
	return first, last
}

func quoteEvent(e *evidence.Event) evidence.Quote {
	return evidence.Quote{Source: e.Source, Text: e.Message}
}

func inEvents(f *rule.Facts) (traces []trace) {
	scalings := lists.Filter(f.Events, func(e evidence.Event) bool {
		return strings.Contains(e.Message, "replica set") && scaled.MatchString(e.Message)
	})
	for _, events := range lists.GroupBy(scalings, scaledDeployment) {
		traces = append(traces, inScalings(events, f.CollectedAt)...)
	}
	return traces
}

func scaledDeployment(e evidence.Event) evidence.Ref {
	return deployment(e.Object.Namespace, scaled.FindStringSubmatch(e.Message)[2])
}

// inScalings reads the events of one Deployment.
func inScalings(events []evidence.Event, now time.Time) []trace {
	var starts []start
	var quotes []evidence.Quote
	counts, uids, seen := map[string]int{}, map[string]bool{}, map[string]bool{}
	// A deletion scales no ReplicaSet down.
	total, scaledDown := 0, false
	for _, e := range events {
		match := scaled.FindStringSubmatch(e.Message)
		hash, from := match[3], match[4]+match[6]
		first, last := eventTimes(&e)
		// A watch prints an event more than once.
		key := fmt.Sprint(hash, last, e.UID)
		isFirstReplica := from == "" && match[5] == "1"
		isFromZero := from == "0" || isFirstReplica
		switch {
		case match[1] == "down":
			scaledDown = true
		case isFromZero && !seen[key]:
			seen[key], uids[e.UID] = true, true
			starts, quotes = append(starts, start{last, hash}), append(quotes, quoteEvent(&e))
			count := 1
			// Events that were merged count other messages too.
			if e.Count > 1 && !strings.HasPrefix(e.Message, "(combined") {
				count, starts = e.Count, append(starts, start{first, hash})
			}
			counts[hash] += count
			total += count
		}
	}
	if total < fewestRecreations {
		return nil
	}
	slices.SortStableFunc(starts, func(a, b start) int { return a.time.Compare(b.time) })
	last := starts[len(starts)-1].time
	interval := last.Sub(starts[0].time) / time.Duration(total-1)
	repeated := len(lists.Filter(slices.Collect(maps.Values(counts)), func(count int) bool { return count > 1 }))

	t, pace := newTrace(scaledDeployment(events[0]), quotes, ""), every(interval)
	switch {
	case interval > longestPeriod:
		return nil
	case repeated > 1 && switches(lists.Map(starts, func(s start) string { return s.hash })) > 1:
		t.severity, t.what = detector.Error, fmt.Sprintf("was replaced %d times%s, and %d ReplicaSets alternate", total, pace, repeated)
	case len(uids) > fewestRecreations, len(uids) == fewestRecreations && total > fewestRecreations:
		t.severity, t.what = detector.Error, fmt.Sprintf("was deleted and recreated %d times%s", len(uids)-1, pace)
	case len(uids) == 1 && uids[""] && len(counts) == 1 && !scaledDown && len(starts) > fewestRecreations:
		t.what = fmt.Sprintf("was scaled up from 0 replicas %d times%s, and was never scaled down", total, pace)
	case len(counts) >= fewestRewrites:
		t.what = fmt.Sprintf("was rolled out %d times%s", total, pace)
	default:
		return nil
	}
	return []trace{t.orStopped(now, last, interval)}
}

// switches counts the hashes that differ from the one before.
func switches(hashes []string) int { return len(slices.Compact(hashes)) - 1 }

var podMadeOrDeleted = regexp.MustCompile(`^(?:Created|Deleted) pod: (\S+)`)

// lifespan is what events show of one pod.
type lifespan struct {
	workload          evidence.Ref
	born, ended       time.Time
	wasBorn, hasEnded bool
	quote             evidence.Quote
}

// inPodEvents finds loops in the events of pods, for DaemonSets and for excerpts that lack the Deployment's.
func inPodEvents(f *rule.Facts) (traces []trace) {
	var all []*lifespan
	byPod, isScaled := map[string]*lifespan{}, map[evidence.Ref]bool{}
	for i := range f.Events {
		e := &f.Events[i]
		if e.Reason == "ScalingReplicaSet" || e.Reason == "SuccessfulRescale" {
			isScaled[deployment(e.Object.Namespace, e.Object.Name)] = true
		}
		workload, pod := podOf(e)
		if pod == "" {
			continue
		}
		key := workload.String() + " " + pod
		l := byPod[key]
		if l == nil {
			l = &lifespan{workload: workload, quote: quoteEvent(e)}
			byPod[key], all = l, append(all, l)
		}
		if _, last := eventTimes(e); e.Reason == "SuccessfulCreate" || e.Reason == "Scheduled" {
			l.born, l.wasBorn = last, true
		} else {
			l.ended, l.hasEnded = last, true
		}
	}

	for _, lives := range lists.GroupBy(all, func(l *lifespan) evidence.Ref { return l.workload }) {
		workload := lives[0].workload
		generations, fewest := successive(byBirth(lives)), fewestFlips
		if replicas, isAgent := agentReplicas(f, workload.Name); isAgent {
			generations, fewest = byBirth(lives), fewestRecreations*replicas+1
		}
		count := len(generations)
		// Scaling also makes pods come and go, and the Deployment's own events tell the two apart.
		if count < fewest || isScaled[workload] {
			continue
		}
		last := generations[count-1].born
		if interval := last.Sub(generations[0].born) / time.Duration(count-1); interval <= longestPeriod {
			quotes := lists.Map(generations, func(l *lifespan) evidence.Quote { return l.quote })
			t := newTrace(workload, quotes, "has had %d new pods, one after another%s", count, every(interval))
			traces = append(traces, t.orStopped(f.CollectedAt, last, interval))
		}
	}
	return traces
}

// podOf returns the pod whose start or end an event reports, and its workload. The pod is "" for other events.
func podOf(e *evidence.Event) (workload evidence.Ref, pod string) {
	switch {
	case e.Reason == "SuccessfulCreate" || e.Reason == "SuccessfulDelete":
		match := podMadeOrDeleted.FindStringSubmatch(e.Message)
		if match == nil || e.Object.Kind == "Job" {
			return workload, ""
		}
		if e.Object.Kind == "DaemonSet" {
			return e.Object, match[1]
		}
		pod = match[1]
	// A container that fails its probe is killed too, but in other words.
	case e.Reason == "Scheduled", e.Reason == "Killing" && strings.HasPrefix(e.Message, "Stopping container"):
		pod = e.Object.Name
	}
	if name, _ := deploymentOf(pod); name != "" {
		return deployment(e.Object.Namespace, name), pod
	}
	return workload, ""
}

func byBirth(lives []*lifespan) []*lifespan {
	born := lists.Filter(lives, func(l *lifespan) bool { return l.wasBorn })
	slices.SortFunc(born, func(a, b *lifespan) int {
		return cmp.Or(a.born.Compare(b.born), cmp.Compare(a.quote.Source.Line, b.quote.Source.Line),
			cmp.Compare(a.quote.Text, b.quote.Text))
	})
	return born
}

func (l *lifespan) follows(earlier *lifespan) bool {
	return !l.born.Before(earlier.ended) && l.born.After(earlier.born)
}

// successive returns pods of which each was born after the one before had ended. A rollout of any size has two.
func successive(born []*lifespan) (generations []*lifespan) {
	for _, l := range born {
		if l.hasEnded && (len(generations) == 0 || l.follows(generations[len(generations)-1])) {
			generations = append(generations, l)
		}
	}
	return generations
}

// After a drain or a few deletions by hand, a ReplicaSet makes fewer than fewestCreations pods.
const fewestCreations = 8

var podMade = regexp.MustCompile(`Created pod: (\S+)`)

// creation is an Event that reports a ReplicaSet's new pod.
type creation struct {
	*evidence.Event
	deployment, hash string
}

// inOneReplicaSet finds a ReplicaSet that makes pod after pod, where only its own events were kept.
// Scaling and rollouts do that too, but they leave other events, and a scale-up makes its pods at once.
func inOneReplicaSet(f *rule.Facts) (traces []trace) {
	var all []creation
	isScaled := map[string]bool{}
	for i := range f.Events {
		switch e := &f.Events[i]; e.Reason {
		case "ScalingReplicaSet", "SuccessfulRescale":
			isScaled[e.Object.Name] = true
		case "SuccessfulDelete":
			name, _ := deploymentOf(e.Message[strings.LastIndex(e.Message, " ")+1:])
			isScaled[name] = true
		case "SuccessfulCreate":
			if pod := podMade.FindStringSubmatch(e.Message); pod != nil && e.Object.Kind != "Job" {
				if name, hash := deploymentOf(pod[1]); name != "" {
					all = append(all, creation{e, name, hash})
				}
			}
		}
	}
	for _, made := range lists.GroupBy(all, func(c creation) [3]string { return [3]string{c.Object.Namespace, c.deployment, c.hash} }) {
		var times []time.Time
		var quotes []evidence.Quote
		name, count := made[0].deployment, 0
		for _, c := range made {
			first, last := eventTimes(c.Event)
			count, times, quotes = count+max(1, c.Count), append(times, first, last), append(quotes, quoteEvent(c.Event))
		}
		slices.SortFunc(times, time.Time.Compare)
		turns := separateTurns(times)
		interval, outnumbered := period(turns), count > fewestRecreations*statedReplicas(f)[name]
		if len(turns) >= fewestCreations && outnumbered && !isScaled[name] && interval <= young {
			t := newTrace(deployment(made[0].Object.Namespace, name), quotes,
				"has had %d pods created by one ReplicaSet%s, with no sign of scaling", count, every(interval))
			t.reason = podsReplaced
			traces = append(traces, t.orStopped(f.CollectedAt, turns[len(turns)-1], interval))
		}
	}
	return traces
}
