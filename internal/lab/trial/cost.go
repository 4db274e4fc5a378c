package trial

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func (t *trial) cost(before baseline, j judgement) *result.Cost {
	cost := &result.Cost{Gaps: t.monitor.Gaps(before.probes, before.taken)}
	if j.verdict == scenario.Fixed {
		cost.TimeToRecover = new(result.SecondsOf(j.recovered.Sub(before.taken)))
	}
	var downtime time.Duration
	for _, gap := range cost.Gaps {
		if gap.Probe == string(probe.API) {
			downtime += gap.Duration.Duration()
		} else {
			cost.LongestTrafficGap = max(cost.LongestTrafficGap, gap.Duration)
		}
	}
	cost.APIDowntime = result.SecondsOf(downtime)
	cost.PodsLost, cost.PodsRestarted = podsDisrupted(before.view.Pods, t.monitor.View().Pods)
	machines := t.cluster.Machines()
	for node, starts := range before.starts {
		if node.Starts() > starts || !slices.Contains(machines, node) {
			cost.NodesRestarted++
		}
	}
	return cost
}

// podsDisrupted counts among the pods that were ready before.
func podsDisrupted(before, after []corev1.Pod) (lost, restarted int) {
	restartsAfter := map[types.UID]int32{}
	for i, pod := range after {
		if pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed {
			restartsAfter[pod.UID] = restarts(&after[i])
		}
	}
	for i, pod := range before {
		switch now, survived := restartsAfter[pod.UID]; {
		case !probe.PodReady(&before[i]):
		case !survived:
			lost++
		case now > restarts(&before[i]):
			restarted++
		}
	}
	return lost, restarted
}

func restarts(pod *corev1.Pod) (total int32) {
	for _, status := range pod.Status.ContainerStatuses {
		total += status.RestartCount
	}
	return total
}

// overBudget takes the cost of a fix that worked.
func overBudget(cost *result.Cost, budget *scenario.Budget) []string {
	if budget == nil {
		return nil
	}
	var exceeded []string
	checkTime := func(what string, spent result.Seconds, limit *time.Duration) {
		if limit != nil && float64(spent) > limit.Seconds() {
			exceeded = append(exceeded, fmt.Sprintf("%s %.1fs, budget %s", what, spent, limit))
		}
	}
	checkCount := func(what string, spent int, limit *int) {
		if limit != nil && spent > *limit {
			exceeded = append(exceeded, fmt.Sprintf("%s %d, budget %d", what, spent, *limit))
		}
	}
	checkTime("time to recover", *cost.TimeToRecover, budget.TimeToRecover)
	checkTime("longest traffic gap", cost.LongestTrafficGap, budget.TrafficGap)
	checkTime("API downtime", cost.APIDowntime, budget.APIDowntime)
	checkCount("pods lost or restarted", cost.PodsLost+cost.PodsRestarted, budget.PodsDisrupted)
	checkCount("nodes restarted", cost.NodesRestarted, budget.NodesRestarted)
	return exceeded
}
