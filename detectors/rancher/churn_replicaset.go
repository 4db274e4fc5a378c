package rancher

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// fewestCreations is more pods than a drain or a few deletions by hand make a ReplicaSet replace.
const fewestCreations = 8

var podMade = regexp.MustCompile(`Created pod: (\S+)`)

type replicaSet struct{ namespace, deployment, hash string }

// creations are the pods that one ReplicaSet made.
type creations struct {
	count  int
	times  []time.Time
	quotes []evidence.Quote
}

// inOneReplicaSet finds a ReplicaSet that makes pod after pod, where only its own events were kept.
// Scaling and rollouts do that too, but they leave other events, and a scale-up makes its pods at once.
func inOneReplicaSet(f *rule.Facts) []trace {
	made, scaled := map[replicaSet]*creations{}, map[string]bool{}
	var sets []replicaSet
	for i := range f.Events {
		e := &f.Events[i]
		switch e.Reason {
		case "ScalingReplicaSet", "SuccessfulRescale":
			scaled[e.Object.Name] = true
		case "SuccessfulDelete":
			name, _, _ := deploymentOf(e.Message[strings.LastIndex(e.Message, " ")+1:])
			scaled[name] = true
		case "SuccessfulCreate":
			pod := podMade.FindStringSubmatch(e.Message)
			if pod == nil || e.Object.Kind == "Job" {
				continue
			}
			name, hash, found := deploymentOf(pod[1])
			if !found {
				continue
			}
			set := replicaSet{e.Object.Namespace, name, hash}
			if made[set] == nil {
				made[set], sets = &creations{}, append(sets, set)
			}
			c := made[set]
			first, last := eventTimes(e)
			c.count, c.times = c.count+max(1, e.Count), append(c.times, first, last)
			c.quotes = append(c.quotes, evidence.Quote{Source: e.Source, Text: e.Message})
		}
	}
	var traces []trace
	for _, set := range sets {
		c := made[set]
		slices.SortFunc(c.times, time.Time.Compare)
		turns := slices.CompactFunc(c.times, func(a, b time.Time) bool { return b.Sub(a).Abs() < oneTurn })
		interval := period(turns)
		outnumbered := c.count > fewestRecreations*statedReplicas(f)[set.deployment]
		if len(turns) < fewestCreations || !outnumbered || scaled[set.deployment] || interval > young {
			continue
		}
		t := trace{
			workload: evidence.Ref{Kind: "Deployment", Namespace: set.namespace, Name: set.deployment},
			reason:   podsReplaced, severity: detector.Warning, quotes: message.Few(c.quotes),
			what: fmt.Sprintf("has had %d pods made by one ReplicaSet%s, with no sign of scaling", c.count, every(interval)),
		}
		if loopStopped(f.CollectedAt, turns[len(turns)-1], interval) {
			t.severity = detector.Info
		}
		traces = append(traces, t)
	}
	return traces
}
